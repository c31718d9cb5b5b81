"""Select the models that search each kind of input."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache

from dronedet.models.format_v1 import format_v1_model_info
from dronedet.models.weights import (
    DEFAULT_WEIGHTS,
    list_bundled_models,
    read_model_info,
    resolve_weights_path,
)
from dronedet.runtimes import resolve_detector
from dronedet.runtimes.detector import Detector
from dronedet.structures.class_names import normalise_class_name, parse_class_names
from dronedet.tiling.planner import TilePlanner
from dronedet.utils.errors import InputError
from dronedet.utils.files import StrPath

_COLOUR_MODELS = (DEFAULT_WEIGHTS, "rescue-wild")
_THERMAL_MODELS = ("thermal",)
_DIGEST_LENGTH = 16
_PIXEL_LABEL_OPTIONS = {
    "colour_match": "--colour",
    "anomaly": "--anomalies",
    "hot_spot": "--anomalies",
}


class InputSensor(Enum):
    """The kind of camera that took an image."""

    UNKNOWN = "unknown"
    COLOUR = "colour"
    THERMAL = "thermal"


@dataclass(frozen=True, kw_only=True)
class InferenceOptions:
    """The options that apply to every model of a run. See `TilePlanner` and `load_model`."""

    gsd: float | None = None
    zoom: str = "uniform"
    every_pixel: bool = False
    device: str = "auto"
    precision: str = "auto"
    model_gsd: float | None = None

    def create_planner(
        self, weights: StrPath | Detector, classes: str | Sequence[str] | None
    ) -> TilePlanner:
        """Load `weights` if necessary, and return a planner that searches for `classes`."""
        return TilePlanner(
            resolve_detector(weights, self.device, self.precision, model_gsd=self.model_gsd),
            classes=classes,
            gsd=self.gsd,
            zoom=self.zoom,
            every_pixel=self.every_pixel,
        )


class ModelRouter:
    """The models of one run, by sensor.

    Thermal frames go to a thermal model and colour images to a colour model. A weights file of
    the user's is the exception: it searches all inputs if they come from one kind of sensor.

    Args:
        weights: The requested model, or None for the bundled models that have `classes`.
        classes: The requested labels, or None for all labels of the selected models.
        options: Applied to every model.
        sensors: The sensors among the inputs.
        colours: Colours to search for as well, as `parse_colour_names` accepts them.
        anomalies: Whether to search for rare colours and for hot spots as well. With this or
            `colours`, no network runs unless `weights` or `classes` asks for one.

    Attributes:
        planners: One for each model that some input needs.
        labels: The names of the labels that are searched for or were requested.
    """

    def __init__(
        self,
        *,
        weights: StrPath | Detector | None,
        classes: str | Sequence[str] | None,
        options: InferenceOptions,
        sensors: set[InputSensor],
        colours: str | Sequence[str] | None = None,
        anomalies: bool = False,
    ) -> None:
        self._options = options
        self._sensors = sensors
        self._get_bundled_labels = cache(_read_label_names)
        self._planners_by_sensor: dict[InputSensor, list[TilePlanner]] = {
            sensor: [] for sensor in InputSensor
        }
        pixel_detectors = _create_pixel_detectors(colours, anomalies)
        classes = _remove_pixel_labels(classes, pixel_detectors)
        requested_labels = None
        if weights is not None:
            requested_labels = self._route_requested_model(weights, classes)
        elif classes is not None or not pixel_detectors:
            requested_labels = self._route_bundled_models(classes)
        for detector in pixel_detectors:
            self._route_pixel_detector(detector)

        planners = [
            planner
            for sensor in InputSensor
            if sensor in sensors
            for planner in self._planners_by_sensor[sensor]
        ]
        self.planners = list(dict.fromkeys(planners))
        searched_labels = [name for planner in self.planners for name in planner.label_names]
        if not searched_labels and not requested_labels:
            searched_labels = [detector.info.label_names[0] for detector in pixel_detectors]
        self.labels = tuple(dict.fromkeys([*searched_labels, *(requested_labels or ())]))

    def get_planners(self, sensor: InputSensor) -> list[TilePlanner]:
        """Return the planners that search an image from `sensor`."""
        return self._planners_by_sensor[sensor]

    def get_model_digests(self) -> list[str]:
        """Return a digest of each model's weights and labels, as run format version 1 has it."""
        digests = []
        for planner in self.planners:
            info_text = format_v1_model_info(planner.info)
            text = f"({planner.detector.name!r}, {info_text}, {planner.label_indices!r})"
            digest = hashlib.sha256(text.encode() + read_weights_bytes(planner.detector))
            digests.append(digest.hexdigest()[:_DIGEST_LENGTH])
        return digests

    def _route_bundled_models(self, classes: str | Sequence[str] | None) -> tuple[str, ...] | None:
        """Assign bundled models to each sensor, and return the requested label names."""
        known_labels = list(
            dict.fromkeys(
                label for name in _COLOUR_MODELS for label in self._get_bundled_labels(name)
            )
        )
        requested_labels = None if classes is None else parse_class_names(classes, known_labels)
        for name in requested_labels or ():
            if name not in known_labels:
                raise InputError(
                    f"no bundled model has the label {name!r}; they have {', '.join(known_labels)}"
                )
        colour_planners = []
        thermal_planners = []
        if self._sensors - {InputSensor.THERMAL}:
            colour_planners = self._select_bundled_models(_COLOUR_MODELS, requested_labels)
        if InputSensor.THERMAL in self._sensors:
            thermal_planners = self._select_bundled_models(_THERMAL_MODELS, requested_labels)
        self._planners_by_sensor = {
            InputSensor.UNKNOWN: colour_planners,
            InputSensor.COLOUR: colour_planners,
            InputSensor.THERMAL: thermal_planners,
        }
        return requested_labels

    def _route_requested_model(
        self, weights: StrPath | Detector, classes: str | Sequence[str] | None
    ) -> tuple[str, ...] | None:
        """Assign `weights` to the sensors that it suits, and return the requested label names."""
        planner = self._options.create_planner(weights, classes)
        self._options = replace(self._options, model_gsd=None)  # It describes only `weights`.
        requested_labels = None if classes is None else planner.label_names
        self._planners_by_sensor = {sensor: [planner] for sensor in InputSensor}

        is_thermal_model = planner.info.sensor == "thermal"
        other_sensor = InputSensor.COLOUR if is_thermal_model else InputSensor.THERMAL
        is_bundled = planner.detector.name in list_bundled_models()
        if other_sensor in self._sensors and (len(self._sensors) > 1 or is_bundled):
            if is_thermal_model:
                model_names = tuple(reversed(_COLOUR_MODELS))
                other_planners = self._select_bundled_models(model_names, planner.label_names)
            else:
                other_planners = self._select_bundled_models(_THERMAL_MODELS, requested_labels)
            self._planners_by_sensor[other_sensor] = other_planners
        return requested_labels

    def _route_pixel_detector(self, detector: Detector) -> None:
        # At an unknown resolution, "whole" reduces a large photo to about the detector's scale.
        planner = TilePlanner(detector, gsd=self._options.gsd, zoom="whole")
        for sensor, planners in self._planners_by_sensor.items():
            # An image from an unknown sensor is thermal if a thermal network searches it.
            is_thermal = sensor is InputSensor.THERMAL or (
                sensor is InputSensor.UNKNOWN
                and any(other.info.sensor == "thermal" for other in planners)
            )
            if is_thermal == (detector.info.sensor == "thermal"):
                self._planners_by_sensor[sensor] = [*planners, planner]

    def _select_bundled_models(
        self, model_names: Sequence[str], requested_labels: Sequence[str] | None
    ) -> list[TilePlanner]:
        """Cover `requested_labels` with as few of `model_names` as possible; None is the first."""
        if requested_labels is None:
            return [self._options.create_planner(model_names[0], None)]

        def count_requested_labels(model_name: str) -> int:
            return len(set(requested_labels) & set(self._get_bundled_labels(model_name)))

        remaining_labels = list(requested_labels)
        planners = []
        for model_name in sorted(model_names, key=count_requested_labels, reverse=True):
            model_labels = self._get_bundled_labels(model_name)
            assigned_labels = [name for name in remaining_labels if name in model_labels]
            if assigned_labels:
                planners.append(self._options.create_planner(model_name, assigned_labels))
                remaining_labels = [name for name in remaining_labels if name not in model_labels]
        return planners


def read_weights_bytes(detector: Detector) -> bytes:
    """Return the content of the detector's weights file, or nothing if it has none."""
    return detector.weights_path.read_bytes() if detector.weights_path else b""


def _create_pixel_detectors(colours: str | Sequence[str] | None, anomalies: bool) -> list[Detector]:
    detectors: list[Detector] = []
    if colours or colours == "":
        from dronedet.inference.pixel_detectors.colour import ColourDetector

        detectors.append(ColourDetector(colours))
    if anomalies:
        from dronedet.inference.pixel_detectors.anomaly import AnomalyDetector
        from dronedet.inference.pixel_detectors.hot_spot import HotSpotDetector

        detectors += [AnomalyDetector(), HotSpotDetector()]
    return detectors


def _remove_pixel_labels(
    classes: str | Sequence[str] | None, pixel_detectors: list[Detector]
) -> str | Sequence[str] | None:
    """Return `classes` without the labels of `pixel_detectors`, or None if it has no other."""
    if classes is None:
        return None
    names = classes.split(",") if isinstance(classes, str) else classes
    active_labels = {detector.info.label_names[0] for detector in pixel_detectors}
    other_names = []
    for name in names:
        label = normalise_class_name(name)
        if label in _PIXEL_LABEL_OPTIONS and label not in active_labels:
            raise InputError(f"the label {label!r} needs the option {_PIXEL_LABEL_OPTIONS[label]}")
        if label not in active_labels:
            other_names.append(name)
    if len(other_names) == len(names):
        return classes
    return other_names or None


def _read_label_names(model_name: str) -> tuple[str, ...]:
    return read_model_info(resolve_weights_path(model_name)).label_names
