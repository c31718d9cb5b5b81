"""Conversion of a network's forward pass to a graph template.

`python -m dronedet.runtimes.cpu.convert` rebuilds the shipped templates. With a weights file and
an output file as arguments, it converts that one architecture.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dronedet.models.build import build_network
from dronedet.models.metadata import ModelInfo
from dronedet.models.network import Network
from dronedet.models.quantise import list_quantised_convs, list_quantised_inputs
from dronedet.models.stored_names import get_stored_name
from dronedet.models.weights import list_bundled_models, read_model_info
from dronedet.runtimes.cpu import rewrites
from dronedet.runtimes.cpu.openvino_import import openvino
from dronedet.runtimes.cpu.templates import (
    INT8_MARKER_NAME,
    SHIPPED_TEMPLATE_DIRECTORY,
    GraphTemplate,
    encode_template,
    get_template_filename,
)

# In a smaller example the SSD's coarsest maps have a side of 1, which export makes a constant.
_EXAMPLE_TILE_SHAPE = (1024, 768)

_NetworkFunction = Callable[..., Iterable[Tensor]]


class _FunctionModule(nn.Module):
    """A module whose forward pass is `function(network, *inputs)`."""

    def __init__(self, network: Network, function: _NetworkFunction) -> None:
        super().__init__()
        self.network = network
        self._function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._function(self.network, *inputs))


class _StatelessModule(nn.Module):
    """A `_FunctionModule` that takes the network's tensors as arguments."""

    def __init__(self, module: _FunctionModule, tensor_names: Sequence[str]) -> None:
        super().__init__()
        self._get_module = lambda: module  # as a submodule, its tensors would be exported
        self._tensor_paths = [f"network.{name}" for name in tensor_names]

    def forward(self, inputs: tuple[Tensor, ...], tensors: tuple[Tensor, ...]) -> Any:
        state = dict(zip(self._tensor_paths, tensors, strict=True))
        return torch.func.functional_call(self._get_module(), state, inputs)


# Both graphs hold feature maps channels last, so they exchange them in that layout.
def _forward_dense(network: Network, tiles: Tensor) -> list[Tensor]:
    outputs = network.forward_dense(tiles)
    return [output.permute(0, 2, 3, 1) if output.ndim == 4 else output for output in outputs]


def _decode_outputs(network: Network, *outputs: Tensor) -> tuple[Tensor, ...]:
    return network.decode_outputs(
        *(output.permute(0, 3, 1, 2) if output.ndim == 4 else output for output in outputs)
    )


def _forward_prefilter(network: Network, tiles: Tensor) -> list[Tensor]:
    assert network.prefilter is not None
    return [network.prefilter(tiles)]


def _mark_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0] * getattr(module, INT8_MARKER_NAME)


def convert_architecture(info: ModelInfo) -> GraphTemplate:
    """Return the template of the architecture of `info`, for one tile of any size."""
    network = build_network(info.architecture, len(info.labels), info.zoom).eval()
    tensor_shapes = {
        name: list(tensor.shape) for name, tensor in network.get_stored_state_dict().items()
    }
    int8_layers = list_quantised_inputs(network)
    for module in int8_layers.values():
        module.register_buffer(INT8_MARKER_NAME, torch.ones(1, 1, 1, 1))
        module.register_forward_pre_hook(_mark_input)

    height, width = info.architecture.get_input_shape(*_EXAMPLE_TILE_SHAPE)
    tile = torch.zeros((1, height, width, 3), dtype=torch.uint8)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graphs = {
            "dense": _export_graph(network, _forward_dense, [tile]),
            "decode": _export_graph(network, _decode_outputs, _forward_dense(network, tile)),
        }
        if network.prefilter is not None:
            graphs["prefilter"] = _export_graph(network, _forward_prefilter, [tile])
    rewrites.split_concatenated_convolutions(graphs["dense"])
    rewrites.force_channels_last_pooling(graphs["decode"])
    return GraphTemplate(
        graphs=graphs,
        tensor_shapes=tensor_shapes,
        int8_layers=list(int8_layers),
        int8_kernels=[f"{name}.weight" for name in list_quantised_convs(network)],
    )


def _export_graph(
    network: Network, function: _NetworkFunction, example_inputs: list[Tensor]
) -> Any:
    """Convert `function`. The axes of its inputs are dynamic, except the first and the last."""
    inputs = tuple(tensor.contiguous() for tensor in example_inputs)
    tensors = {
        name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()
    }
    dynamic_axes = tuple(
        dict.fromkeys(range(1, tensor.ndim - 1), torch.export.Dim.AUTO) for tensor in inputs
    )
    program = torch.export.export(
        _StatelessModule(_FunctionModule(network, function), list(tensors)),
        (inputs, tuple(tensors.values())),
        dynamic_shapes=(dynamic_axes, (None,) * len(tensors)),
    )
    shapes = [[1, *[-1] * (tensor.ndim - 2), tensor.shape[-1]] for tensor in inputs]
    shapes += [list(tensor.shape) for tensor in tensors.values()]
    graph = openvino.convert_model(program, input=list(map(openvino.PartialShape, shapes)))
    tensor_parameters = graph.get_parameters()[len(inputs) :]
    for name, parameter in zip(tensors, tensor_parameters, strict=True):
        if parameter.output(0).get_target_inputs():
            parameter.set_friendly_name(get_stored_name(name))
        else:
            graph.remove_parameter(parameter)
    return graph


def rebuild_shipped_templates() -> None:
    """Convert each bundled architecture that has no current template, and delete stale ones."""
    infos = map(read_model_info, list_bundled_models().values())
    infos_by_path = {
        SHIPPED_TEMPLATE_DIRECTORY / get_template_filename(info): info for info in infos
    }
    SHIPPED_TEMPLATE_DIRECTORY.mkdir(exist_ok=True)
    for path in set(SHIPPED_TEMPLATE_DIRECTORY.iterdir()) - infos_by_path.keys():
        path.unlink()
    for path, info in infos_by_path.items():
        if not path.exists():
            path.write_bytes(encode_template(convert_architecture(info)))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        rebuild_shipped_templates()
    else:
        weights_path, output_path = map(Path, sys.argv[1:])
        output_path.write_bytes(
            encode_template(convert_architecture(read_model_info(weights_path)))
        )
