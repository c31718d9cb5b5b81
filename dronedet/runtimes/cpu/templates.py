"""Graph templates: a network's OpenVINO graphs, with its tensors as inputs instead of constants.

Conversion from PyTorch takes tens of seconds, but a template depends only on the architecture.
The templates of the bundled models are shipped in `graphs/`, and others are cached on first use.
`bind_template` turns a template and a weights file into executable graphs, without torch.
"""

from __future__ import annotations

import hashlib
import json
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from dronedet.models.int8_scheme import compute_activation_grid, quantise_kernel
from dronedet.models.metadata import ActivationRanges, ModelInfo
from dronedet.models.weights import TENSOR_MISMATCH_CAUSE
from dronedet.runtimes.cpu.openvino_import import openvino
from dronedet.utils.validation import serialise

SHIPPED_TEMPLATE_DIRECTORY = Path(__file__).parent / "graphs"
# The input of each quantisable layer is multiplied by a graph input of this name, which marks
# where `bind_template` inserts the rounding.
INT8_MARKER_NAME = "int8_marker"
_MANIFEST_FILENAME = "manifest.json"
# Settings that affect only training or tiling, and so not the graphs.
_NON_GRAPH_SETTINGS = (
    "anchor_ious",
    "anchor_samples",
    "fewest_negatives",
    "freeze",
    "match_iou",
    "roi_positive_share",
    "roi_samples",
    "tile",
    "train_stem",
    "training_candidates",
    "training_proposals",
)


@dataclass(frozen=True, kw_only=True)
class GraphTemplate:
    """The weight-free graphs of one architecture.

    Attributes:
        graphs: OpenVINO models by name: "dense", "decode" and, optionally, "prefilter". Inputs
            that stand for a tensor or an int8 marker have its stored name.
        tensor_shapes: The shape of every tensor of a weights file, by stored name.
        int8_layers: The layers whose input can be quantised.
        int8_kernels: The tensors that are quantised with them.
    """

    graphs: dict[str, Any]
    tensor_shapes: dict[str, list[int]]
    int8_layers: list[str]
    int8_kernels: list[str]


@cache
def compute_source_digest() -> str:
    """Return a digest of the source code that defines the graphs."""
    package_directory = Path(__file__).parents[2]
    source_paths = [
        *package_directory.glob("models/**/*.py"),
        Path(__file__),
        Path(__file__).with_name("convert.py"),
        Path(__file__).with_name("rewrites.py"),
    ]
    digest = hashlib.sha256()
    for path in sorted(source_paths, key=Path.as_posix):
        digest.update(path.read_text(encoding="utf-8").encode())  # independent of line endings
    return digest.hexdigest()


def get_template_filename(info: ModelInfo) -> str:
    """Return a filename that is specific to the graph structure of `info` and to the source."""
    settings = serialise(info.architecture)
    graph_settings = {key: settings[key] for key in settings.keys() - _NON_GRAPH_SETTINGS}
    structure = [graph_settings, len(info.labels), info.zoom, compute_source_digest()]
    digest = hashlib.sha256(json.dumps(structure, sort_keys=True).encode())
    return f"{digest.hexdigest()[:16]}.zip"


def encode_template(template: GraphTemplate) -> bytes:
    """Return a ZIP archive of a manifest and each graph's OpenVINO IR."""
    manifest = {
        "graph_names": list(template.graphs),
        "tensor_shapes": template.tensor_shapes,
        "int8_layers": template.int8_layers,
        "int8_kernels": template.int8_kernels,
    }
    members = {_MANIFEST_FILENAME: json.dumps(manifest).encode()}
    with tempfile.TemporaryDirectory() as directory:
        for name, graph in template.graphs.items():
            openvino.save_model(graph, Path(directory, f"{name}.xml"), compress_to_fp16=False)
        members |= {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for filename, member in members.items():
            # A bare ZipInfo has a fixed timestamp, so unchanged graphs give an unchanged file.
            archive.writestr(zipfile.ZipInfo(filename), member, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def decode_template(content: bytes) -> GraphTemplate:
    """Invert `encode_template`."""
    core = openvino.Core()
    with zipfile.ZipFile(BytesIO(content)) as archive:
        manifest = json.loads(archive.read(_MANIFEST_FILENAME))
        graphs = {
            name: core.read_model(archive.read(f"{name}.xml"), archive.read(f"{name}.bin"))
            for name in manifest.pop("graph_names")
        }
    return GraphTemplate(graphs=graphs, **manifest)


def bind_template(
    template: GraphTemplate, tensors: Mapping[str, np.ndarray], ranges: ActivationRanges
) -> dict[str, Any]:
    """Return the graphs of `template` with `tensors` as constants. The template is consumed.

    Args:
        template: The graphs of the architecture.
        tensors: The content of a weights file.
        ranges: The int8 ranges of that file, or nothing for floating-point graphs.

    Raises:
        ValueError: The tensors or ranges do not match the template.
    """
    if {name: list(tensor.shape) for name, tensor in tensors.items()} != template.tensor_shapes:
        raise ValueError(TENSOR_MISMATCH_CAUSE)
    if unknown_names := ranges.keys() - template.int8_layers:
        raise ValueError(f"the int8 range {min(unknown_names)!r} matches no layer")
    for graph in template.graphs.values():
        for parameter in graph.get_parameters():
            name = parameter.get_friendly_name()
            layer_name, _, attribute = name.rpartition(".")
            if attribute == INT8_MARKER_NAME:
                _replace_marker(parameter, ranges.get(layer_name))
            elif ranges and name in template.int8_kernels:
                parameter.output(0).replace(_build_int8_kernel(tensors[name]).output(0))
            elif name in tensors:
                parameter.output(0).replace(_build_constant(tensors[name]).output(0))
            else:
                continue
            graph.remove_parameter(parameter)
        graph.validate_nodes_and_infer_types()
    return template.graphs


def _build_constant(values: Any) -> Any:
    return openvino.opset13.constant(np.asarray(values, np.float32))


def _build_int8_kernel(kernel: np.ndarray) -> Any:
    """Return int8 levels times a scale for each output channel, which OpenVINO runs in int8."""
    levels, scales = quantise_kernel(kernel)
    float_levels = openvino.opset13.convert(openvino.opset13.constant(levels), np.float32)
    return openvino.opset13.multiply(float_levels, _build_constant(scales))


def _replace_marker(marker: Any, value_range: tuple[float, float] | None) -> None:
    """Replace each multiplication by `marker` with rounding to `value_range`, or with nothing."""
    for marker_input in marker.output(0).get_target_inputs():
        product = marker_input.get_node()
        values = product.input_value(1 - marker_input.get_index())
        if value_range is not None:
            grid = compute_activation_grid(*value_range)
            if grid.min_level == 0:  # the ReLU lets OpenVINO fuse the rounding into a convolution
                values = openvino.opset13.relu(values)
            low = _build_constant(grid.scale * grid.min_level)
            high = _build_constant(grid.scale * grid.max_level)
            level_count = grid.max_level - grid.min_level + 1
            rounding = openvino.opset13.fake_quantize(values, low, high, low, high, level_count)
            values = rounding.output(0)
        product.output(0).replace(values)
