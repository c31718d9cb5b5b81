"""From a trained network to its metadata: thresholds, runtime calibration, and the comparison."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from dronedet.evaluation.metrics import LabelMatches
from dronedet.models.metadata import Label, ModelInfo, get_crop_class_names
from dronedet.models.network import Network
from dronedet.runtimes.detector import Detector
from dronedet.runtimes.pytorch import TorchRuntime
from dronedet.training.averaging import average_with_initial_weights
from dronedet.training.calibration import (
    calibrate_label,
    choose_zoom_crop_threshold,
    summarise_matches,
)
from dronedet.training.data.samples import BatchRequest, Sampler
from dronedet.training.runtime_calibration import calibrate_int8, calibrate_prefilter
from dronedet.training.validation import Validation, select_validation_images

log = logging.getLogger(__name__)
_MIN_SIGNIFICANT_CHANGE = 0.01  # of AP50 or of the count error
_MIN_COMPARISON_BOXES = 30


@dataclass(frozen=True, kw_only=True)
class FinalisedModel:
    info: ModelInfo
    matches_by_caption: dict[str, LabelMatches]  # for the precision-recall plot


def finalise_model(
    network: Network,
    info: ModelInfo,
    sampler: Sampler,
    *,
    step_count: int,
    initial_detector: Detector | None,
    initial_state: dict[str, Tensor] | None,
    device: str,
    progress: bool,
) -> FinalisedModel:
    """Validate and calibrate a trained network.

    Args:
        network: Changed in place if it is averaged with `initial_state`.
        info: Its metadata, without thresholds and scores.
        sampler: The sampler that it was trained with.
        step_count: The steps of this run, which bound the size of the validation.
        initial_detector: The model that training started from, to score on the same images.
        initial_state: The network's state before training, if the two are to be averaged.
        device: Where to run the validation.
        progress: Show progress bars.
    """
    batch_pixel_count = sum(s.pixels[..., 0].size for s in sampler.draw_batch(BatchRequest(step=0)))
    images = select_validation_images(sampler.data, step_count * batch_pixel_count)
    log.info("Choosing thresholds on %d validation images", len(images))

    def run_validation() -> Validation:
        # A runtime may hold a converted copy of the weights, so each validation gets a new one.
        return Validation(TorchRuntime("trained", info, network, device), images, progress=progress)

    if initial_state:
        recipe = sampler.recipe
        validation = average_with_initial_weights(
            network,
            initial_state,
            recipe.initial_weights_fraction,
            recipe.averaging_tolerance,
            run_validation,
        )
    else:
        validation = run_validation()
    is_annotated = np.any([dataset.annotated_mask for dataset in sampler.data.datasets], 0)
    info = replace(info, labels=_calibrate_labels(info, validation, is_annotated))
    runtime = TorchRuntime("trained", info, network, device)
    info = calibrate_prefilter(runtime, validation)
    if info.framing and get_crop_class_names(info.zoom):
        threshold = choose_zoom_crop_threshold(runtime, images, progress=progress)
        info = replace(info, framing=replace(info.framing, crop_threshold=threshold))

    def validate_quantised(quantised_network: Network) -> Validation:
        detector = TorchRuntime("quantised", info, quantised_network, device)
        return Validation(detector, images, progress=progress, reuse_scales_of=validation)

    info = calibrate_int8(info, network, sampler, validation, validate_quantised)
    matches_by_caption = {info.label_names[i]: m for i, m in validation.matches_by_label.items()}
    if not initial_detector:
        return FinalisedModel(info=info, matches_by_caption=matches_by_caption)

    labels = list(info.labels)
    initial_validation = Validation(initial_detector, images, progress=progress)
    for index, matches in initial_validation.matches_by_label.items():
        initial_scores = summarise_matches(matches, initial_detector.info.labels[index].threshold)
        labels[index] = _compare_scores(labels[index], initial_scores, initial_detector.name)
        matches_by_caption[f"{labels[index].name}, before"] = matches
    if untrained_names := [label.name for i, label in enumerate(labels) if not is_annotated[i]]:
        log.warning(
            "Your labels have no %s, so this model may find fewer of them than %s does",
            " or ".join(untrained_names),
            initial_detector.name,
        )
    info = replace(info, labels=tuple(labels))
    return FinalisedModel(info=info, matches_by_caption=matches_by_caption)


def _calibrate_labels(
    info: ModelInfo, validation: Validation, is_annotated: np.ndarray
) -> tuple[Label, ...]:
    labels = list(info.labels)
    for index, label in enumerate(labels):
        if index in validation.matches_by_label:
            labels[index] = calibrate_label(label, validation.matches_by_label[index])
        elif is_annotated[index]:
            log.warning(
                "No validation box is a %s: its threshold stays %s", label.name, label.threshold
            )
    return tuple(labels)


def _compare_scores(label: Label, initial_scores: dict[str, float], initial_name: str) -> Label:
    """Warn of a loss, and return `label` with `initial_scores` if they are enough to compare."""
    scores = label.scores
    ap50_loss = initial_scores["ap50"] - scores["ap50"]
    count_error_gain = scores["count_error"] - initial_scores["count_error"]
    if max(ap50_loss, count_error_gain) > _MIN_SIGNIFICANT_CHANGE:
        log.warning(
            "%s is WORSE than with %s: AP50 %.3f to %.3f, count error %.1f%% to %.1f%%. Keep the "
            "old weights, or label more images",
            label.name,
            initial_name,
            initial_scores["ap50"],
            scores["ap50"],
            100 * initial_scores["count_error"],
            100 * scores["count_error"],
        )
    if scores["true"] < _MIN_COMPARISON_BOXES:
        log.warning(
            "%d validation boxes of %s are too few to show a gain over %s; that takes %d",
            scores["true"],
            label.name,
            initial_name,
            _MIN_COMPARISON_BOXES,
        )
        return label
    return replace(label, initial_scores=initial_scores)
