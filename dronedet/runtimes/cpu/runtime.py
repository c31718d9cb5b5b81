"""The CPU runtime for dronedet's networks. It never imports torch."""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from dronedet.models.metadata import ModelInfo
from dronedet.models.weights import read_tensors
from dronedet.runtimes.base import CandidateArrays, HostRuntime
from dronedet.runtimes.cpu import rewrites, templates
from dronedet.runtimes.cpu.compiled import (
    CompiledGraphs,
    CpuDevice,
    InferRequests,
    read_cache_file,
    write_cache_file,
)
from dronedet.utils.errors import FileError, translate_errors
from dronedet.utils.files import get_cache_directory, read_bytes

logger = logging.getLogger(__name__)

_PRECISION_NAMES = {"bf16": "bfloat16", "f32": "float32"}
_TRIAL_TILE_SIDE = 64


class OpenVinoRuntime(HostRuntime):
    """Executes a weights file as OpenVINO graphs, in int8 if the file has ranges for it."""

    def __init__(self, path: Path, info: ModelInfo, *, allow_int8: bool = True) -> None:
        super().__init__(path.stem, info)
        self._path = path
        cpu = CpuDevice()
        self._ranges = info.ranges if allow_int8 and cpu.has_int8 else {}
        precision_name = "int8" if self._ranges else _PRECISION_NAMES[cpu.float_type]
        self.device = f"cpu (OpenVINO, {precision_name})"
        self.thread_count = cpu.thread_count
        self._is_joined = can_join_graphs(cpu)
        float_types = {"dense": cpu.float_type, "decode": "f32"}
        if self._is_joined:
            float_types = {"joined": "f32"}
        if info.architecture.has_prefilter:
            float_types["prefilter"] = cpu.float_type
        self._graphs = CompiledGraphs(
            cpu,
            float_types=float_types,
            compute_cache_key=self._compute_cache_key,
            build_graphs=self._build_graphs,
            run_trial=self._run_trial,
        )

    def warm_up(self) -> None:
        self._graphs.ensure_compiled()

    def forward(self, batch: np.ndarray) -> CandidateArrays:
        results = []
        for index, tile in enumerate(batch):
            with self._graphs.acquire_requests() as requests:
                candidates = _infer_tile(requests, tile)
            results.append(candidates._replace(tile_indices=candidates.tile_indices + index))
        return CandidateArrays(*(np.concatenate(arrays) for arrays in zip(*results, strict=True)))

    def forward_prefilter(self, batch: np.ndarray) -> np.ndarray:
        with self._graphs.acquire_requests() as requests:
            return requests["prefilter"].infer([batch], share_inputs=True)[0]

    def _compute_cache_key(self) -> bytes:
        return (self.device + templates.compute_source_digest()).encode() + read_bytes(self._path)

    def _build_graphs(self) -> dict[str, Any]:
        tensors = read_tensors(self._path)
        template = templates.decode_template(_load_template(self._path, self.info))
        with translate_errors(self._path, "damaged", ValueError):
            graphs = templates.bind_template(template, tensors, self._ranges)
        if self._is_joined:
            graphs["joined"] = rewrites.join_graphs(graphs.pop("dense"), graphs.pop("decode"))
        return graphs

    def _run_trial(self, requests: InferRequests) -> None:
        height, width = self.info.architecture.get_input_shape(_TRIAL_TILE_SIDE, _TRIAL_TILE_SIDE)
        _infer_tile(requests, np.zeros((height, width, 3), np.uint8))


def can_join_graphs(cpu: CpuDevice) -> bool:
    """Return whether both halves run in float32, so that one graph can avoid copying the maps."""
    return cpu.float_type == "f32"


def _infer_tile(requests: InferRequests, tile: np.ndarray) -> CandidateArrays:
    if "joined" in requests:
        results = requests["joined"].infer([tile[None]], share_inputs=True)
        return CandidateArrays(*results.to_tuple())
    dense_outputs = requests["dense"].infer([tile[None]], share_inputs=True, share_outputs=True)
    results = requests["decode"].infer(list(dense_outputs.to_tuple()), share_inputs=True)
    return CandidateArrays(*results.to_tuple())


def _load_template(weights_path: Path, info: ModelInfo) -> bytes:
    """Return the encoded template of an architecture: shipped, cached or newly converted."""
    filename = templates.get_template_filename(info)
    shipped_path = templates.SHIPPED_TEMPLATE_DIRECTORY / filename
    if shipped_path.is_file():
        return shipped_path.read_bytes()
    cache_path = get_cache_directory() / "graphs" / filename
    content = read_cache_file(cache_path)
    if content is None:
        logger.info("Converting %s for the CPU; later runs skip this step", weights_path.stem)
        content = _convert_in_subprocess(weights_path)
        write_cache_file(cache_path, content)
    return content


def _convert_in_subprocess(weights_path: Path) -> bytes:
    """Convert in another process, which returns torch's memory when it exits."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "template.zip")
        module_name = "dronedet.runtimes.cpu.convert"
        result = subprocess.run(
            [sys.executable, "-P", "-m", module_name, weights_path, output_path],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
            raise FileError(weights_path, f"conversion to OpenVINO failed: {lines[-1]}")
        return output_path.read_bytes()
