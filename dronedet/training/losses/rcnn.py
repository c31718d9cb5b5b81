"""The losses of Faster R-CNN's two stages."""

from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import box_area

from dronedet.models.heads.decoding import BoxWeights, decode_boxes
from dronedet.models.heads.roi_head import ROI_BOX_WEIGHTS
from dronedet.models.heads.rpn import RPN_BOX_WEIGHTS, RPN_NMS_IOU
from dronedet.models.presets import RcnnSettings
from dronedet.models.rcnn import FasterRcnn, RcnnOutputs
from dronedet.training.losses.targets import (
    Targets,
    assign_targets,
    compute_iou,
    gather_rows,
    sample_candidates,
)
from dronedet.training.losses.terms import (
    LossOutput,
    compute_partial_cross_entropy,
    encode_boxes,
    find_hardest_negatives,
)

# The RPN loss is a sum over anchors, divided by at least this many for each image.
_MIN_RPN_NORMALISER = 256
_ANCHORS_PER_NORMALISER_UNIT = 16
_RPN_POSITIVE_FRACTION = 0.5
_ROI_MATCH_IOU = 0.5
_MAX_NMS_CANDIDATES = 4096  # matrix NMS needs memory for the square of this
# A small crop gets fewer RoIs, which would otherwise cost as much as its convolutions.
_MIN_ANCHORS_PER_ROI = 36
_MIN_ROI_COUNT = 24
_SUPPRESSION_PENALTY = 1e3  # logits
_GROUND_TRUTH_JITTER = 0.08  # standard deviation, as a fraction of the box's size


def compute_rcnn_loss(
    network: FasterRcnn, outputs: RcnnOutputs, targets: Targets, autocast_dtype: torch.dtype | None
) -> LossOutput:
    """Return the summed losses of the RPN and the RoI head."""
    anchors = torch.cat(network.rpn.generate_anchors(outputs.feature_maps))
    settings = limit_roi_counts(network.settings, len(anchors))
    proposals = _select_proposals(outputs, anchors, settings)
    positive_count = max(1, int(settings.roi_samples * settings.roi_positive_fraction))
    candidates = torch.cat([proposals, _draw_ground_truth(targets, proposals, positive_count)], 1)
    assignment = assign_targets(
        candidates,
        targets,
        negative_iou=_ROI_MATCH_IOU,
        positive_iou=_ROI_MATCH_IOU,
        force_best_match=False,
    )
    indices, assignment = sample_candidates(
        assignment, settings.roi_samples, settings.roi_positive_fraction
    )
    rois = gather_rows(candidates, indices)
    image_indices = torch.arange(len(rois), device=rois.device)[:, None].expand_as(indices)
    pooled = network.roi_head.pool_features(
        outputs.feature_maps, rois.flatten(0, 1), image_indices.flatten()
    )
    logits, deltas = network.roi_head.predict_from_pooled(pooled, autocast_dtype)
    logits = logits.unflatten(0, indices.shape)
    deltas = deltas.unflatten(0, indices.shape)

    is_sampled = assignment.is_positive | assignment.is_negative
    entropy = compute_partial_cross_entropy(logits, assignment.class_mask, assignment.loss_mask)
    expected_deltas = encode_boxes(assignment.boxes, rois, ROI_BOX_WEIGHTS)[:, :, None]
    box_error = ((deltas - expected_deltas).abs().sum(-1) * assignment.class_mask).sum(-1)
    roi_loss = ((entropy + box_error) * is_sampled).sum() / is_sampled.sum().clamp(min=1)
    return LossOutput(
        loss=_compute_rpn_loss(outputs, anchors, targets, settings) + roi_loss,
        hardest_negatives=find_hardest_negatives(logits, rois, assignment),
    )


def limit_roi_counts(settings: RcnnSettings, anchor_count: int) -> RcnnSettings:
    """Return `settings` with its candidate, proposal and RoI counts scaled to `anchor_count`."""
    roi_count = max(_MIN_ROI_COUNT, anchor_count // _MIN_ANCHORS_PER_ROI)
    if roi_count >= settings.roi_samples:
        return settings
    return replace(
        settings,
        training_candidates=settings.training_candidates * roi_count // settings.roi_samples,
        training_proposals=settings.training_proposals * roi_count // settings.roi_samples,
        roi_samples=roi_count,
    )


def _compute_rpn_loss(
    outputs: RcnnOutputs, anchors: Tensor, targets: Targets, settings: RcnnSettings
) -> Tensor:
    negative_iou, positive_iou = settings.anchor_ious
    assignment = assign_targets(
        anchors,
        targets,
        negative_iou=negative_iou,
        positive_iou=positive_iou,
        force_best_match=True,
    )
    logits = outputs.logits
    deltas = outputs.deltas
    if settings.anchor_samples < len(anchors):
        indices, assignment = sample_candidates(
            assignment, settings.anchor_samples, _RPN_POSITIVE_FRACTION
        )
        logits = logits.take_along_dim(indices[..., None], 1)
        deltas = deltas.take_along_dim(indices[..., None], 1)
        anchors = anchors[indices]
    # Objectness is the total probability of the annotated classes, so any of them is correct.
    class_mask = assignment.is_positive[..., None] & targets.annotated_mask[:, None]
    entropy = compute_partial_cross_entropy(logits, class_mask, assignment.loss_mask)
    is_sampled = assignment.is_positive | assignment.is_negative
    box_error = (deltas - encode_boxes(assignment.boxes, anchors, RPN_BOX_WEIGHTS)).abs().sum(-1)
    total = (entropy * is_sampled).sum() + (box_error * assignment.is_positive).sum()
    normaliser = is_sampled.sum() / _ANCHORS_PER_NORMALISER_UNIT
    return total / normaliser.clamp(min=_MIN_RPN_NORMALISER * len(logits))


@torch.no_grad()
def _select_proposals(outputs: RcnnOutputs, anchors: Tensor, settings: RcnnSettings) -> Tensor:
    """Return each image's best (B, N, 4) proposals.

    NMS is done in one matrix step: a box is suppressed by any better one, even a suppressed one.
    """
    candidate_count = settings.training_candidates * len(settings.levels)
    candidate_count = min(candidate_count, _MAX_NMS_CANDIDATES, len(anchors))
    scores, indices = outputs.logits.logsumexp(-1).topk(candidate_count)
    boxes = decode_boxes(gather_rows(outputs.deltas, indices), anchors[indices], RPN_BOX_WEIGHTS)
    is_suppressed = compute_iou(boxes[:, :, None], boxes[:, None]).triu_(1).amax(1) > RPN_NMS_IOU
    ranking = scores - _SUPPRESSION_PENALTY * is_suppressed
    proposal_count = min(settings.training_proposals, candidate_count)
    return gather_rows(boxes, ranking.topk(proposal_count).indices)


@torch.no_grad()
def _draw_ground_truth(targets: Targets, proposals: Tensor, count: int) -> Tensor:
    """Return (B, at most `count`, 4) jittered ground-truth boxes, filled up with proposals."""
    count = min(count, len(targets.boxes), proposals.shape[1])
    batch_indices = torch.arange(len(proposals), device=proposals.device)[:, None]
    is_in_image = (targets.image_indices == batch_indices) & (box_area(targets.boxes) > 0)
    random_keys = torch.rand(is_in_image.shape, device=proposals.device)
    indices = (is_in_image + random_keys).topk(count).indices
    is_box = is_in_image.gather(1, indices)[..., None]
    boxes = torch.where(is_box, targets.boxes[indices], proposals[:, :count])
    jitter = torch.randn_like(boxes) * _GROUND_TRUTH_JITTER
    return decode_boxes(jitter, boxes, BoxWeights(centre=1.0, size=1.0))
