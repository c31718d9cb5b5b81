import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from dronedet.models.build import build_network
from dronedet.models.heads.decoding import BoxWeights, decode_boxes
from dronedet.models.presets import get_preset
from dronedet.training.cuda_graphs import GraphCache
from dronedet.training.data.batches import collate_samples, echo_batches, mirror_batch, split_batch
from dronedet.training.data.samples import Sample
from dronedet.training.losses.module import LossModule
from dronedet.training.losses.rcnn import limit_roi_counts
from dronedet.training.losses.targets import Targets, assign_targets, sample_candidates
from dronedet.training.losses.terms import compute_partial_cross_entropy, encode_boxes

RCNN = "slpa-rcnn-compact"
SSD = "enhanced-ssd-compact"
BOXES = np.array([[10.0, 12, 34, 30], [40, 30, 52, 42]])
NO_BOXES = np.empty((0, 4))


def create_batch(boxes_by_image, loss_mask=(True, True), ignored_boxes=NO_BOXES, shape=(64, 96)):
    rng = np.random.default_rng(0)
    samples = [
        Sample(
            pixels=rng.integers(0, 255, (*shape, 3), np.uint8),
            boxes=boxes,
            labels=np.zeros(len(boxes), int),
            ignored_boxes=ignored_boxes,
            annotated_mask=np.array(loss_mask),
            loss_mask=np.array(loss_mask),
        )
        for boxes in boxes_by_image
    ]
    return collate_samples(samples)


def run_backward(network, batch):
    torch.manual_seed(0)
    loss = LossModule(network)(batch.tiles, batch.targets).loss
    loss.backward()
    return loss


def draw_boxes(rng, count):
    corners = rng.uniform(0, 60, (count, 2))
    return np.c_[corners, corners + rng.uniform(8, 30, (count, 2))].astype(np.float32)


@given(st.integers(0, 10**6))
def test_assignment_equals_torchvision_matcher_for_each_image(seed):
    rng = np.random.default_rng(seed)
    boxes_by_image = [draw_boxes(rng, count) for count in (3, 0, 5)]
    anchors = torch.from_numpy(draw_boxes(rng, 400))
    assignment = assign_targets(
        anchors,
        create_batch(boxes_by_image).targets,
        negative_iou=0.3,
        positive_iou=0.6,
        force_best_match=True,
    )
    assert assignment.is_negative[1].all()
    for index in (0, 2):
        boxes = torch.from_numpy(boxes_by_image[index])
        expected = Matcher(0.6, 0.3, allow_low_quality_matches=True)(box_iou(boxes, anchors))
        is_positive = expected >= 0
        assert torch.equal(assignment.is_positive[index], is_positive)
        assert torch.equal(assignment.is_negative[index], expected == Matcher.BELOW_LOW_THRESHOLD)
        assert torch.equal(assignment.boxes[index, is_positive], boxes[expected[is_positive]])


def test_sampling_limits_positives_and_fills_up_with_negatives():
    candidates = torch.tensor([BOXES[0].tolist()] * 20 + [[70, 0, 90, 20]] * 20)
    assignment = assign_targets(
        candidates,
        create_batch([BOXES, NO_BOXES]).targets,
        negative_iou=0.5,
        positive_iou=0.5,
        force_best_match=False,
    )
    _, sampled = sample_candidates(assignment, 16, 0.25)
    assert sampled.is_positive.sum(1).tolist() == [4, 0]
    assert sampled.is_negative.sum(1).tolist() == [12, 16]


@pytest.mark.parametrize("preset", [SSD, "enhanced-ssd-vgg16"])
def test_12_pixel_object_matches_a_default_box_at_any_offset(preset):
    settings = get_preset(preset)
    network = build_network(settings, 2).eval()
    shape = settings.get_input_shape(64, 64)
    with torch.no_grad():
        outputs = network.forward_dense(torch.zeros(1, *shape, 3, dtype=torch.uint8))
    offsets = np.mgrid[20:22:0.5, 20:22:0.5].reshape(2, -1).T
    assignment = assign_targets(
        network.flatten_outputs(outputs).default_boxes,
        create_batch(np.c_[offsets, offsets + 12][:, None]).targets,
        negative_iou=settings.match_iou,
        positive_iou=settings.match_iou,
        force_best_match=False,
    )
    assert assignment.is_positive.any(1).all()


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        (RCNN, {}),
        (RCNN, {"attention": "none", "msfem": False, "align": False, "anchor_samples": 32}),
        (RCNN, {"attention": "cbam", "msfem_rates": [1, 3, 5, 7], "msfem_groups": 2}),
        (RCNN, {"levels": [2, 3, 4, 5], "align_kernel": 3, "align_groups": 2}),
        (SSD, {}),
        (SSD, {"fusion": "sum", "deconvolution": False}),
        (SSD, {"fusion": "none"}),
        (SSD, {"super_resolution": False}),
        (SSD, {"fusion": "none", "deconvolution": False, "super_resolution": False}),
    ],
)
def test_every_trainable_parameter_gets_a_gradient(preset, overrides):
    network = build_network(get_preset(preset, overrides), 2).train()
    assert run_backward(network, create_batch([BOXES, BOXES])).isfinite()
    unused_names = [name for name, p in network.named_parameters() if p.grad is None]
    assert [name for name in unused_names if not re.search(r"resnet\.(conv1|bn1)", name)] == []
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.grad is not None)


@pytest.mark.parametrize("preset", [RCNN, SSD])
def test_background_trains_only_the_classes_in_the_loss_mask(preset):
    network = build_network(get_preset(preset), 2)
    run_backward(network, create_batch([NO_BOXES, NO_BOXES], loss_mask=(True, False)))
    bias_gradients = sum(
        parameter.grad.view(-1, 2).sum(0)
        for name, parameter in network.named_parameters()
        if re.search(r"classif.*bias$", name)
    )
    assert bias_gradients[0] > 0
    assert bias_gradients[1] == 0


@pytest.mark.parametrize("preset", [RCNN, SSD])
def test_ignored_region_contributes_no_loss(preset):
    batch = create_batch([NO_BOXES] * 2, ignored_boxes=np.array([[-900.0, -900, 900, 900]]))
    assert run_backward(build_network(get_preset(preset), 2), batch) == 0


@pytest.mark.parametrize(
    ("crop_size", "expected_counts"),
    [(64, (96, 36, 24)), (128, (112, 42, 28)), (192, (256, 96, 64)), (512, (256, 96, 64))],
)
def test_small_crops_get_fewer_rois(crop_size, expected_counts):
    settings = limit_roi_counts(get_preset("slpa-rcnn-compact"), 4 * (crop_size // 8) ** 2)
    counts = (settings.training_candidates, settings.training_proposals, settings.roi_samples)
    assert counts == expected_counts


def test_partial_cross_entropy_over_all_classes_is_cross_entropy():
    logits = torch.randn(20, 3)
    labels = torch.randint(-1, 3, (20,))
    class_mask = labels[:, None] == torch.arange(3)
    actual = compute_partial_cross_entropy(logits, class_mask, torch.ones_like(class_mask))
    expected = F.cross_entropy(F.pad(logits, (1, 0)), labels + 1, reduction="none")
    torch.testing.assert_close(actual, expected)


def test_decoding_inverts_encoding():
    boxes = torch.from_numpy(BOXES)
    anchors = boxes.flip(0)
    weights = BoxWeights(centre=10, size=5)
    deltas = encode_boxes(boxes, anchors, weights)
    torch.testing.assert_close(decode_boxes(deltas, anchors, weights), boxes)


def test_micro_batches_keep_each_box_with_its_image():
    _, second = split_batch(create_batch([BOXES[:1], NO_BOXES, NO_BOXES, BOXES[1:]]), 2)
    has_area = second.targets.boxes[:, 2] > 0
    assert second.targets.boxes[has_area].tolist() == BOXES[1:].tolist()
    assert second.targets.image_indices[has_area].tolist() == [1]


def test_echo_repeats_an_earlier_batch_mirrored():
    batches = [create_batch([BOXES]), create_batch([NO_BOXES])]
    first, echo, second, _ = echo_batches(batches)
    assert [first.needs_mirroring, echo.needs_mirroring, second.needs_mirroring] == [0, 1, 0]
    tiles, targets = mirror_batch(echo.tiles, echo.targets)
    assert torch.equal(tiles[:, :, 0], first.tiles[:, :, 95])
    assert targets.boxes.tolist() == [[62, 12, 86, 30], [44, 30, 56, 42], [0] * 4, [0] * 4]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("preset", [RCNN, SSD])
def test_cuda_graph_replay_gives_the_eager_gradients(preset):
    network = build_network(get_preset(preset), 2).move_to(torch.device("cuda")).eval()

    def compute_gradients(inputs):
        network.zero_grad(set_to_none=False)
        LossModule(network)(inputs[0], Targets(*inputs[1:])).loss.backward()
        return torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])

    graphs = GraphCache(compute_gradients)
    for shift in range(6):
        batch = create_batch([BOXES + shift, BOXES])
        inputs = [tensor.cuda() for tensor in (batch.tiles, *batch.targets)]
        torch.manual_seed(0)
        actual = graphs(inputs, None).clone()
        torch.manual_seed(0)
        expected = compute_gradients(inputs)
        assert (actual - expected).norm() < 0.01 * expected.norm()
