"""int8 quantisation of the wide convolutions: range calibration and fake quantisation.

A fake-quantised network computes in floating point, with the rounding of the int8 CPU runtime.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from dronedet.models.int8_scheme import ActivationGrid, compute_activation_grid, quantise_kernel
from dronedet.models.layers.attention import SLPA
from dronedet.models.layers.backbones import ResNetBackbone
from dronedet.models.layers.deformable import DeformableAlign
from dronedet.models.metadata import ActivationRanges
from dronedet.models.network import Network
from dronedet.models.stored_names import get_stored_name

_MIN_QUANTISED_CHANNELS = 16  # output layers are narrower, and the most sensitive to rounding
_CLIPPED_FRACTION = 1e-5  # of a batch's activations, at each end of a range
_SAMPLING_STEP = 7  # coprime with the channel counts, so every channel is sampled
_OUTLIER_BATCH_FRACTION = 0.1
_MIN_RANGE_MAXIMUM = 1e-3
_OUTPUT_LAYER_ATTRIBUTES = {"classifier", "classifiers", "box_regressor", "box_regressors"}


def _list_quantisable_modules(network: Network) -> dict[str, nn.Module]:
    return {
        name: module
        for name, module in network.named_modules()
        if not name.startswith("density_head")
    }


def list_quantised_convs(network: Network) -> dict[str, nn.Conv2d]:
    """Return the convolutions whose weights are quantised, by stored name."""
    modules = _list_quantisable_modules(network)
    deformable_convs = {
        module.projection for module in modules.values() if isinstance(module, DeformableAlign)
    }
    return {
        get_stored_name(name): module
        for name, module in modules.items()
        if isinstance(module, nn.Conv2d)
        and module.out_channels >= _MIN_QUANTISED_CHANNELS
        and module not in deformable_convs
        and _OUTPUT_LAYER_ATTRIBUTES.isdisjoint(name.split("."))
    }


def list_quantised_inputs(network: Network) -> dict[str, nn.Module]:
    """Return the modules whose input is quantised, by stored name."""
    modules = _list_quantisable_modules(network)
    selected: set[nn.Module] = set(list_quantised_convs(network).values())
    for module in modules.values():
        if isinstance(module, BasicBlock | Bottleneck):
            # Both branches of a residual block read one quantised input.
            selected.discard(module.conv1)
            if module.downsample is not None:
                selected.difference_update(module.downsample.children())
            selected.add(module)
        elif isinstance(module, SLPA):
            selected.add(module)
    for module in modules.values():
        if isinstance(module, ResNetBackbone):
            # Quantising before the max pooling reduces its memory traffic.
            selected.remove(module.resnet.layer1[0])
            selected.add(module.resnet.maxpool)
    return {get_stored_name(name): module for name, module in modules.items() if module in selected}


@torch.no_grad()
def measure_activation_ranges(network: Network, batches: Iterable[Tensor]) -> ActivationRanges:
    """Return the input range of each quantised layer over (N, H, W, 3) uint8 `batches`."""
    batch_ranges = defaultdict[str, list[Tensor]](list)

    def record_range(name: str, module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].permute(0, 2, 3, 1).flatten()[::_SAMPLING_STEP].float()
        if isinstance(module, nn.MaxPool2d):  # the backbone applies its ReLU after the pooling
            values = values.relu()
        clipped_count = max(1, round(_CLIPPED_FRACTION * len(values)))
        minimum = values.topk(clipped_count, largest=False).values[-1]
        maximum = values.topk(clipped_count).values[-1]
        batch_ranges[name].append(torch.stack([minimum, maximum]))

    hooks = [
        module.register_forward_pre_hook(partial(record_range, name))
        for name, module in list_quantised_inputs(network).items()
    ]
    try:
        for batch in batches:
            network.forward_dense(batch)
            if network.prefilter is not None:
                network.prefilter(batch)
    finally:
        for hook in hooks:
            hook.remove()
    return {name: _combine_ranges(torch.stack(ranges)) for name, ranges in batch_ranges.items()}


def _combine_ranges(batch_ranges: Tensor) -> tuple[float, float]:
    """Reduce (batches, 2) ranges to one that includes zero, to four significant digits."""
    minima, maxima = batch_ranges.unbind(1)
    minimum = min(0, float(minima.quantile(_OUTLIER_BATCH_FRACTION)))
    maximum = max(_MIN_RANGE_MAXIMUM, float(maxima.quantile(1 - _OUTLIER_BATCH_FRACTION)))
    return float(f"{minimum:.4g}"), float(f"{maximum:.4g}")


def _quantise_input(grid: ActivationGrid, _: Any, inputs: tuple[Tensor, ...]) -> Tensor:
    """Forward pre-hook that rounds a module's input to `grid`."""
    # On a CPU, this is several times as fast as `torch.fake_quantize_per_tensor_affine`.
    levels = (inputs[0].float() / grid.scale).round_().clamp_(grid.min_level, grid.max_level)
    return levels.mul_(grid.scale).to(inputs[0].dtype)


def apply_fake_quantisation(network: Network, ranges: ActivationRanges) -> None:
    """Round the weights of `network` in place, and make it round activations, as int8 does.

    Raises:
        ValueError: A key of `ranges` is not the stored name of a quantised layer.
    """
    input_modules = list_quantised_inputs(network)
    if unknown_names := ranges.keys() - input_modules.keys():
        raise ValueError(f"the int8 range {min(unknown_names)!r} matches no layer")
    for name, (minimum, maximum) in ranges.items():
        grid = compute_activation_grid(minimum, maximum)
        input_modules[name].register_forward_pre_hook(partial(_quantise_input, grid))
    for conv in list_quantised_convs(network).values():
        levels, scales = quantise_kernel(conv.weight.detach().cpu().numpy())
        conv.weight.data.copy_(torch.from_numpy(levels * scales))
