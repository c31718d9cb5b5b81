"""Time dronedet's command line beside SAHI with YOLO11n, and beside an earlier release.

Every time is that of a whole process, unless its column says otherwise. Linux and macOS only.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import inputs
import numpy as np
from common import (
    BENCHMARK_DIRECTORY,
    DRONEDET_COMMAND,
    WORK_DIRECTORY,
    Measurement,
    get_data_directory,
    measure_command,
    print_header,
    print_row,
)

import dronedet
from dronedet.datasets.dataset import LabelledImage
from dronedet.evaluation.metrics import match_label
from dronedet.models.weights import (
    read_model_info,
    read_tensors,
    resolve_weights_path,
    write_weights,
)
from dronedet.structures.boxes import get_box_sizes
from dronedet.structures.detections import Detections
from dronedet.tiling.scales import plan_scales

RUN_DIRECTORY = WORK_DIRECTORY / "run"
PEER_MODEL_DIRECTORY = WORK_DIRECTORY / "peer_int8_openvino_model"
DENSE = 1.0
SPARSE = 0.05
PREFILTER_THRESHOLD = -2.0  # the lowest logit that training accepts for livestock
SHEEP_LENGTH_CM = 110
THERMAL_FRAME_COUNT = 20
THERMAL_GSD_CM = 7.5
_CALIBRATION_CONFIG = "path: {directory}\ntrain: val/images\nval: val/images\nnames: [sheep]\n"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The command line's options. `baseline` is a checkout of an earlier release, or None."""

    repeats: int
    baseline: Path | None
    peer_python: str
    large_megapixels: float

    def measure_detect(self, *arguments: object, is_baseline: bool = False) -> Measurement:
        """Time `dronedet detect` on the CPU, writing to the run directory."""
        shutil.rmtree(RUN_DIRECTORY, ignore_errors=True)
        command = [*DRONEDET_COMMAND, "detect", *arguments, "--device", "cpu"]
        command += ["-o", RUN_DIRECTORY, "--overwrite"]
        return measure_command(command, self.repeats, **self.get_environment(is_baseline))

    def get_environment(self, is_baseline: bool) -> dict[str, str]:
        return {"PYTHONPATH": str(self.baseline)} if is_baseline else {}

    def list_versions(self) -> list[tuple[str, bool]]:
        """Return the name of each version to time, and whether it is the baseline."""
        return [("dronedet", False), *([("baseline", True)] if self.baseline else [])]


def read_sheep_sightings(image_count: int) -> list[Detections]:
    """Return the last run's sheep in each image, without merging across images."""
    sightings = dronedet.open_run(RUN_DIRECTORY).sightings
    sightings = sightings[sightings.detections.labels == 0]
    return [sightings.detections[sightings.source_indices == i] for i in range(image_count)]


def score_sheep(images: Sequence[LabelledImage], sheep: Sequence[Detections]) -> dict[str, float]:
    return match_label(list(zip(images, sheep, strict=True)), 0).compute_metrics(0)


def get_native_gsd_cm(reduction: int) -> float:
    """Return the --gsd at which `farm` receives sheep at 1 / `reduction` of the source's scale."""
    labels = read_model_info(resolve_weights_path("farm")).labels
    (scale,) = plan_scales(labels, [0], (1e-4, 1e-4))
    return 100 * scale.metres_per_pixel / reduction


def compare_with_peer(
    setup: Setup, title: str, data: inputs.BenchmarkInput, reduction: int
) -> None:
    """Print one table, in which both tools infer at 1 / `reduction` of the input's resolution."""
    title = f"{title}: {data.megapixels:,.0f} MP"
    print_header(title, "Seconds", "Speed-up", "Peak GB", "F1, sheep")
    peer_seconds = None
    if PEER_MODEL_DIRECTORY.exists():
        command = [setup.peer_python, BENCHMARK_DIRECTORY / "peer.py", "search"]
        command += [PEER_MODEL_DIRECTORY, data.path, reduction, "peer.json"]
        peer = measure_command(command, setup.repeats)
        peer_seconds = peer.seconds
        print_row("SAHI", f"{peer.seconds:.1f}", "", f"{peer.peak_gb:.2f}", "")

    def print_measurement(name: str, measurement: Measurement, f1: str = "") -> None:
        speed_up = f"{peer_seconds / measurement.seconds:.1f}" if peer_seconds else ""
        print_row(name, f"{measurement.seconds:.1f}", speed_up, f"{measurement.peak_gb:.2f}", f1)

    same_resolution = ["--gsd", get_native_gsd_cm(reduction)]
    if setup.baseline:
        print_measurement(
            "baseline", setup.measure_detect(data.path, *same_resolution, is_baseline=True)
        )
    for name, options in (("dronedet", same_resolution), ("dronedet, at its own scale", [])):
        measurement = setup.measure_detect(data.path, *options)
        sheep = read_sheep_sightings(len(data.images))
        print_measurement(name, measurement, f"{score_sheep(data.images, sheep)['f1']:.3f}")
    print()


def time_mosaics(setup: Setup) -> None:
    compare_with_peer(setup, "Dense mosaic", inputs.create_mosaic(200, DENSE), 1)
    compare_with_peer(setup, "Sparse mosaic", inputs.create_mosaic(200, SPARSE), 1)


def time_prefilter(setup: Setup) -> None:
    """Compare `farm`, which has no prefilter thresholds, with a copy that has them."""
    farm_path = resolve_weights_path("farm")
    info = read_model_info(farm_path)
    labels = tuple(replace(label, prefilter_threshold=PREFILTER_THRESHOLD) for label in info.labels)
    copy_path = WORK_DIRECTORY / "farm-prefilter.safetensors"
    write_weights(copy_path, replace(info, labels=labels), read_tensors(farm_path))
    mosaic_path = inputs.create_mosaic(200, SPARSE).path
    print_header("Sparse mosaic", "Seconds", "Objects")
    for name, weights_path in (("Without the prefilter", farm_path), ("With it", copy_path)):
        measurement = setup.measure_detect(mosaic_path, "--weights", weights_path)
        print_row(name, f"{measurement.seconds:.1f}", len(dronedet.open_run(RUN_DIRECTORY).objects))
    print()


def time_large_mosaic(setup: Setup) -> None:
    data = inputs.create_mosaic(setup.large_megapixels, DENSE)
    measurement = setup.measure_detect(data.path)
    print_header("Dense mosaic", "Seconds", "Peak GB")
    print_row(
        f"{data.megapixels:,.0f} MP", f"{measurement.seconds:.1f}", f"{measurement.peak_gb:.2f}"
    )
    print()


def time_photos(setup: Setup) -> None:
    data = inputs.create_flight(4, 6, SPARSE)
    compare_with_peer(setup, "24 tagged photos", data, inputs.PHOTO_MAGNIFICATION)


def time_unknown_resolution(setup: Setup) -> None:
    """Compare untagged photos with and without --gsd, and with the same photos and their tags."""
    print_header("24 photos of 20 MP", "With --gsd", "Without", "Ratio", "F1 with", "F1 without")
    for name, stocked_fraction in (("Dense", DENSE), ("Sparse", SPARSE)):
        data = inputs.create_flight(4, 6, stocked_fraction, has_tags=False)
        # The frames state no GSD, so it is estimated from the labelled sheep.
        boxes = np.concatenate([image.boxes for image in data.images])
        gsd_option = ["--gsd", SHEEP_LENGTH_CM / np.median(get_box_sizes(boxes).max(1))]
        times = []
        scores = []
        for options in (gsd_option, []):
            times.append(setup.measure_detect(data.path, *options).seconds)
            sheep = read_sheep_sightings(len(data.images))
            scores.append(f"{score_sheep(data.images, sheep)['f1']:.3f}")
        print_row(name, *(f"{time:.1f}" for time in times), f"{times[1] / times[0]:.2f}", *scores)
    tagged_seconds = setup.measure_detect(inputs.create_flight(4, 6, SPARSE).path).seconds
    print(
        f"\nThe sparse photos take {tagged_seconds:.1f} s with their tags, and so with alignment.\n"
    )


def time_people(setup: Setup) -> None:
    """Print the search time for each image, which excludes start-up and the report."""
    photos = [image.path for image in inputs.create_flight(4, 6, SPARSE, has_tags=False).images[:4]]
    frames = inputs.list_thermal_frames(THERMAL_FRAME_COUNT)
    tagged_frames = inputs.list_thermal_frames(THERMAL_FRAME_COUNT, has_palette_tag=True)
    colour_options = ["--colour", "red,orange,blue", "--anomalies"]
    thermal_gsd = ["--gsd", THERMAL_GSD_CM]
    cases = {
        "20 MP photo at 2 cm": (photos, ["--gsd", 2], colour_options),
        "Thermal frame, palette in its tags": (tagged_frames, thermal_gsd, ["--anomalies"]),
        "Thermal frame, no tags": (frames, thermal_gsd, ["--anomalies"]),
    }
    print_header("Seconds an image", "Version", "--classes person", "With colours and anomalies")
    for name, (paths, gsd_option, extra_options) in cases.items():
        arguments = [*paths, "--classes", "person", *gsd_option]
        for version, is_baseline in setup.list_versions():
            cells = ["", ""]
            for column, options in enumerate([[]] if is_baseline else [[], extra_options]):
                setup.measure_detect(*arguments, *options, is_baseline=is_baseline)
                timings = json.loads((RUN_DIRECTORY / "run.json").read_text())["timings"]
                cells[column] = f"{timings['search_s'] / len(paths):.3f}"
            print_row(name, version, *cells)
    print()


def time_start_up(setup: Setup) -> None:
    photo = min(get_data_directory().glob("sheep/val/images/*"))
    print_header("Version", "--help, s", "One 960 x 540 photo, s", "With an empty cache, CPU s")
    for version, is_baseline in setup.list_versions():
        environment = setup.get_environment(is_baseline)
        shutil.rmtree(RUN_DIRECTORY, ignore_errors=True)
        command = [*DRONEDET_COMMAND, "detect", photo, "-o", RUN_DIRECTORY, "--overwrite"]
        help_seconds = measure_command([*DRONEDET_COMMAND, "--help"], 5, **environment).seconds
        warm_seconds = measure_command(command, 5, **environment).seconds
        with tempfile.TemporaryDirectory() as cache_directory:
            cold = measure_command(command, DRONEDET_CACHE=cache_directory, **environment)
        print_row(version, f"{help_seconds:.2f}", f"{warm_seconds:.2f}", f"{cold.cpu_seconds:.1f}")
    print()


def time_training(setup: Setup) -> None:
    """Time the shortest training of the largest preset, which is nearly all validation."""
    with tempfile.TemporaryDirectory() as directory:
        command = [*DRONEDET_COMMAND, "train", get_data_directory() / "sheep", "--steps", 2]
        command += ["--model", "slpa-rcnn-r50", "--device", "cpu"]
        measurement = measure_command([*command, "-o", Path(directory) / "model.safetensors"])
    print_header("train --model slpa-rcnn-r50 --steps 2", "Seconds", "CPU seconds")
    print_row("dronedet", f"{measurement.seconds:.0f}", f"{measurement.cpu_seconds:.0f}")
    print()


def prepare_benchmarks(setup: Setup, peer_weights: Path | None) -> None:
    """Export the peer's model, and fill each version's cache of compiled models."""
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    if peer_weights and not PEER_MODEL_DIRECTORY.exists():
        weights_path = shutil.copy(peer_weights, WORK_DIRECTORY / "peer.pt")
        # Ultralytics writes a label cache beside its data, so it gets a copy.
        directory = WORK_DIRECTORY / "peer-calibration"
        shutil.copytree(get_data_directory() / "sheep/val", directory / "val", dirs_exist_ok=True)
        config_path = directory / "data.yaml"
        config_path.write_text(_CALIBRATION_CONFIG.format(directory=directory))
        command = [setup.peer_python, BENCHMARK_DIRECTORY / "peer.py", "export"]
        measure_command([*command, weights_path, config_path])
    photo = min(get_data_directory().glob("sheep/val/images/*"))
    for _, is_baseline in setup.list_versions():
        arguments = [photo, *inputs.list_thermal_frames(1), "--classes", "sheep,person", "--gsd", 4]
        setup.measure_detect(*arguments, is_baseline=is_baseline)


SECTIONS = {
    "mosaics": time_mosaics,
    "prefilter": time_prefilter,
    "photos": time_photos,
    "resolution": time_unknown_resolution,
    "people": time_people,
    "start": time_start_up,
    "large": time_large_mosaic,
    "training": time_training,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="default: all")
    parser.add_argument("--repeats", type=int, default=1, help="runs of each command")
    parser.add_argument("--baseline", type=os.path.abspath, help="a checkout of an earlier release")
    parser.add_argument("--peer-weights", type=Path, help="a YOLO11n .pt file, needed once")
    parser.add_argument("--peer-python", default=sys.executable, help="one with requirements.txt")
    parser.add_argument("--large-megapixels", type=float, default=800, help="of section large")
    arguments = parser.parse_args()
    setup = Setup(
        repeats=arguments.repeats,
        baseline=arguments.baseline and Path(arguments.baseline),
        peer_python=arguments.peer_python,
        large_megapixels=arguments.large_megapixels,
    )
    prepare_benchmarks(setup, arguments.peer_weights)
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](setup)


if __name__ == "__main__":
    main()
