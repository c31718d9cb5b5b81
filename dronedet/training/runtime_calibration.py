"""Calibrating what makes detection faster: int8 ranges and prefilter thresholds."""

import copy
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from dronedet.inference.executor import ImageInference
from dronedet.models.metadata import ModelInfo
from dronedet.models.network import Network
from dronedet.models.presets import PREFILTER_STRIDE
from dronedet.models.quantise import apply_fake_quantisation, measure_activation_ranges
from dronedet.runtimes.detector import Detector
from dronedet.structures import boxes as box_ops
from dronedet.structures.class_names import get_livestock_indices
from dronedet.structures.detections import Detections
from dronedet.tiling.grid import get_scaled_size
from dronedet.training.calibration import MIN_USABLE_AP50
from dronedet.training.data.batches import collate_samples
from dronedet.training.data.samples import BatchRequest, Sampler
from dronedet.training.validation import Validation

log = logging.getLogger(__name__)
_RANGE_BATCH_COUNT = 8
_RANGE_BATCH_SIZE = 32
_MIN_PREFILTER_OBJECTS = 30
_PREFILTER_MARGIN = 2.0  # logits below the faintest validation object, for unseen ground
# Below these, the prefilter saves no time on pasture, where much resembles an animal.
_MIN_PREFILTER_THRESHOLD = -3.5
_MIN_LIVESTOCK_PREFILTER_THRESHOLD = -2.0


def calibrate_int8(
    info: ModelInfo,
    network: Network,
    sampler: Sampler,
    validation: Validation,
    validate_network: Callable[[Network], Validation],
) -> ModelInfo:
    """Return `info` with int8 activation ranges, unless they cost over `int8_tolerance` AP50."""
    all_matches = validation.matches_by_label.values()
    if not any(matches.compute_ap50() >= MIN_USABLE_AP50 for matches in all_matches):
        return info  # so weak a model cannot show what quantisation costs
    device = next(network.parameters()).device
    requests = (BatchRequest(step=step) for step in range(min(_RANGE_BATCH_COUNT, info.steps)))
    batches = (
        collate_samples(sampler.draw_batch(request)[:_RANGE_BATCH_SIZE]).tiles.to(device)
        for request in requests
    )
    ranges = measure_activation_ranges(network.eval(), batches)
    quantised_network = copy.deepcopy(network)
    apply_fake_quantisation(quantised_network, ranges)
    ap50_loss = np.average(
        validation.measure_ap50_losses(validate_network(quantised_network)),
        weights=[matches.ground_truth_counts.sum() for matches in all_matches],
    )
    if ap50_loss > sampler.recipe.int8_tolerance:
        log.info("int8 would lose %.3f AP50, so this model runs in floating point", ap50_loss)
        return info
    log.info("int8 changes AP50 by %+.3f, so a CPU will use it", -ap50_loss)
    return replace(info, ranges=ranges)


def calibrate_prefilter(detector: Detector, validation: Validation) -> ModelInfo:
    """Return the detector's info with prefilter thresholds below every counted object's logit."""
    info = detector.info
    if not info.architecture.has_prefilter:
        return info
    thresholds = np.array([label.threshold for label in info.labels])
    logits_by_label = defaultdict[int, list[float]](list)
    for dataset, inference, detections in validation.iter_results():
        is_counted = detections.scores >= thresholds[detections.labels]
        counted = detections[is_counted & dataset.annotated_mask[detections.labels]]
        for label_index, logit in _measure_prefilter_logits(detector, inference, counted):
            logits_by_label[label_index].append(logit)
        inference.source.close()
    # An animal is detected before its species is named, so the species get one threshold.
    livestock_indices = get_livestock_indices(info.label_names)
    livestock_logits = [logit for index in livestock_indices for logit in logits_by_label[index]]
    logits_by_label.update(dict.fromkeys(livestock_indices, livestock_logits))
    labels = []
    for index, label in enumerate(info.labels):
        is_livestock = index in livestock_indices
        minimum = _MIN_LIVESTOCK_PREFILTER_THRESHOLD if is_livestock else _MIN_PREFILTER_THRESHOLD
        threshold = _choose_prefilter_threshold(logits_by_label[index], minimum)
        labels.append(replace(label, prefilter_threshold=threshold))
    return replace(info, labels=tuple(labels))


def _measure_prefilter_logits(
    detector: Detector, inference: ImageInference, detections: Detections
) -> list[tuple[int, float]]:
    """Return the label and the highest prefilter logit around each detection, in each tile."""
    results: list[tuple[int, float]] = []
    for batch in inference.batches:
        scale = batch.scale
        for window in batch.windows:
            is_inside = box_ops.intersection_over_area(detections.boxes, np.array(window)) > 0.999
            inside = detections[is_inside & np.isin(detections.labels, scale.label_indices)]
            if not len(inside):
                continue
            tile = inference.source.read(window, get_scaled_size(window, scale.scale_factor)).pixels
            planes = detector.predict_prefilter_logits(tile)
            local_maxima = np.array([cv2.dilate(plane, np.ones((3, 3))) for plane in planes])
            if livestock_indices := get_livestock_indices(detector.info.label_names):
                local_maxima[livestock_indices] = local_maxima[livestock_indices].max(0)
            centres = (box_ops.get_box_centres(inside.boxes) - window.origin) * scale.scale_factor
            columns, rows = (centres // PREFILTER_STRIDE).astype(int).T
            logits = local_maxima[inside.labels, rows, columns]
            results += zip(inside.labels.tolist(), logits.tolist(), strict=True)
    return results


def _choose_prefilter_threshold(logits: list[float], minimum: float) -> float | None:
    if len(logits) < _MIN_PREFILTER_OBJECTS:
        return None
    threshold = round(min(logits) - _PREFILTER_MARGIN, 2)
    return threshold if threshold >= minimum else None
