from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dronedet.datasets.dataset import LabelledImage
from dronedet.models.presets import PRESETS
from dronedet.structures import boxes as box_ops
from dronedet.training.data import augment
from dronedet.training.data.batches import load_batches
from dronedet.training.data.copy_paste import CutoutGroup, paste_groups, repaint_coat
from dronedet.training.data.crop_sampler import CropSampler, measure_contrasts
from dronedet.training.data.cutouts import extract_cutouts, render_rock
from dronedet.training.data.frame_sampler import FrameSampler
from dronedet.training.data.hard_negatives import HardNegativeMiner
from dronedet.training.data.loading import load_training_data
from dronedet.training.data.samples import BatchRequest, Sample
from dronedet.training.recipe import DatasetRecipe, FrameRecipe, Recipe
from tests.scenes import FakeDetector, render_scene, write_yolo_dataset

COMPACT_RCNN = PRESETS["slpa-rcnn-compact"]


def create_sampler(*datasets, architecture=COMPACT_RCNN, **settings):
    recipe = Recipe(datasets=datasets, **settings)
    sampler_class = FrameSampler if recipe.frames else CropSampler
    return sampler_class(load_training_data(datasets), recipe, architecture)


def draw_samples(sampler, step=0, **request_fields):
    return sampler.draw_batch(BatchRequest(step=step, **request_fields))


@given(st.integers(0, 10**6), st.floats(0.4, 2.5), st.sampled_from([0, 1]))
def test_affine_crop_moves_boxes_with_their_pixels(seed, scale_factor, rotation_probability):
    rng = np.random.default_rng(seed)
    box = np.array([[130, 100, 170, 116.0]])
    crop = augment.draw_affine_crop(
        rng,
        centre=rng.uniform(-8, 8, 2) + np.array([150, 108]),
        scale_factor=scale_factor,
        size=192,
        rotation_probability=rotation_probability,
    )
    pixels = crop.render_pixels(render_scene((300, 200), box))
    rendered_box = FakeDetector().detect_tile(pixels).detections.boxes
    transformed_box = crop.transform_boxes(box)
    centre = box_ops.get_box_centres(transformed_box)
    np.testing.assert_allclose(box_ops.get_box_centres(rendered_box), centre, atol=1.01)
    min_iou = 0.55 if rotation_probability else 0.75
    assert box_ops.compute_iou(rendered_box, transformed_box) > min_iou
    np.testing.assert_allclose(crop.map_to_image(centre[0]), [150, 108])


def test_batch_depends_only_on_seed_and_step(yolo_dataset):
    def draw_pixels(seed, step):
        sampler = create_sampler(DatasetRecipe(path=str(yolo_dataset)), seed=seed, batch=3)
        return np.stack([sample.pixels for sample in draw_samples(sampler, step)]).tobytes()

    assert draw_pixels(1, 5) == draw_pixels(1, 5)
    assert len({draw_pixels(1, 5), draw_pixels(1, 6), draw_pixels(2, 5)}) == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_worker_processes_give_the_batches_of_a_thread(yolo_dataset):
    def load_tiles(worker_count):
        dataset = DatasetRecipe(path=str(yolo_dataset))
        sampler = create_sampler(dataset, batch=2, worker_count=worker_count)
        requests = (BatchRequest(step=step) for step in range(3))
        with closing(load_batches(sampler, requests, torch.device("cpu"))) as batches:
            return torch.cat([batch.tiles for batch in batches])

    assert torch.equal(load_tiles(2), load_tiles(0))


def test_datasets_keep_their_labels_and_get_one_resolution(yolo_dataset, tmp_path):
    goat_directory = write_yolo_dataset(tmp_path, "goat", [("train", 7)])
    sampler = create_sampler(
        DatasetRecipe(path=str(yolo_dataset), gsd=5),
        DatasetRecipe(path=str(goat_directory), gsd=10, absent_labels=("Disc",)),
    )
    discs, goats = sampler.data.datasets
    assert sampler.data.label_names == ("disc", "goat")
    assert discs.loss_mask.tolist() == [True, False]
    assert goats.loss_mask.tolist() == [True, True]
    assert goats.annotated_mask.tolist() == [False, True]
    assert goats.scale_ranges[0] / discs.scale_ranges[0] == pytest.approx([2, 2])
    assert [image.path.name for image in goats.validation_images] == ["6.png"]
    assert sampler.object_sizes[1].metres.typical == pytest.approx(2.3, abs=0.15)


def test_lengths_give_each_image_a_resolution(yolo_dataset):
    dataset = DatasetRecipe(
        path=str(yolo_dataset), typical_lengths_m={"disc": 2.0}, object_size_range_px=(40, 40)
    )
    sizes = create_sampler(dataset).object_sizes[0]
    assert sizes.metres.typical == pytest.approx(2.0, rel=0.05)
    assert sizes.pixels.typical == pytest.approx(40, rel=0.05)


@pytest.mark.parametrize(
    "settings", [{"is_background": True}, {"is_oversized": True, "object_size_range_px": (36, 50)}]
)
def test_background_and_oversized_datasets_give_no_positives(yolo_dataset, settings):
    positives = DatasetRecipe(path=str(yolo_dataset), sampling_weight=1e-9)
    negatives = replace(positives, sampling_weight=1, absent_labels=("disc",), **settings)
    samples = draw_samples(create_sampler(positives, negatives))
    assert all(len(sample.boxes) == 0 and sample.loss_mask.all() for sample in samples)


def test_pasted_objects_get_boxes_and_rocks_do_not():
    rng = np.random.default_rng(0)
    pixels = cv2.ellipse(render_scene((192, 192), []), (40, 40), (15, 9), 0, 0, 360, (250,) * 3, -1)
    image = LabelledImage.from_boxes(Path("a.png"), (192, 192), [[25, 31, 56, 50]], [0])
    (cutout,) = extract_cutouts(image, pixels, max_count=5)
    background = Sample(
        pixels=render_scene((192, 192), []),
        boxes=np.empty((0, 4)),
        labels=np.empty(0, int),
        ignored_boxes=np.empty((0, 4)),
        annotated_mask=np.array([False]),
        loss_mask=np.array([True]),
    )
    flock = paste_groups(rng, background, [CutoutGroup(cutouts=[cutout] * 4, length_px=30)])
    x, y = box_ops.get_box_centres(flock.boxes).astype(int).T
    assert len(flock.boxes) >= 2
    assert flock.pixels[y, x, 2].min() > 100
    assert flock.annotated_mask.all()
    rocks = [render_rock(rng) for _ in range(8)]
    scree = paste_groups(rng, background, [CutoutGroup(cutouts=rocks, length_px=30)])
    assert len(scree.boxes) == 0
    assert scree.pixels[..., 2].max() > 100


def test_mined_false_positive_is_cropped_again_but_not_mined_again(yolo_dataset):
    sampler = create_sampler(DatasetRecipe(path=str(yolo_dataset)), hard_negative_probability=1)
    miner = HardNegativeMiner(sampler.recipe)
    origins = [sample.origin for sample in draw_samples(sampler)]
    miner.record_results(origins, np.tile([0.1, 96, 96], (16, 1)))
    assert miner.draw_locations(1) == ()
    miner.record_results([origins[0]] * 16, np.tile([0.9, 96, 96], (16, 1)))
    (location,) = miner.draw_locations(1)
    assert location.image_index == origins[0].image_index
    np.testing.assert_allclose(location.centre, origins[0].crop.centre)
    samples = draw_samples(sampler, 1, hard_negatives=(location,))
    assert [sample.origin is None for sample in samples] == [True] + [False] * 15


@pytest.mark.parametrize("zoom", ["cascade", "cluster", "density"])
def test_frames_have_the_zoom_target_and_crops_are_samples_too(tmp_path, zoom):
    frames = FrameRecipe(short_sides=(1024,), crop_sides=(128,), crop_long_side=256, augment="flip")
    directory = write_yolo_dataset(tmp_path, split_counts=[("train", 1)], size=(900, 900))
    sampler = create_sampler(DatasetRecipe(path=str(directory)), frames=frames, zoom=zoom, batch=1)
    samples = [draw_samples(sampler, step)[0] for step in range(8)]
    assert {len(sample.pixels) == 1024 for sample in samples} == {True, False}
    for sample in samples:
        is_frame = len(sample.pixels) == 1024
        object_boxes = sample.boxes[sample.labels == 0]
        assert (1 in sample.labels) == (is_frame and zoom != "density")
        if zoom == "density":
            assert sample.density.sum() == pytest.approx(len(object_boxes))
        x, y = box_ops.get_box_centres(object_boxes).astype(int).T
        assert sample.pixels[y, x, 2].min() > 150


def test_ssd_patches_fill_the_input(yolo_dataset):
    sampler = create_sampler(
        DatasetRecipe(path=str(yolo_dataset)),
        architecture=PRESETS["enhanced-ssd-vgg16"],
        frames=FrameRecipe(window=100, short_sides=(300,), augment="ssd"),
        batch=12,
    )
    samples = draw_samples(sampler)
    assert {sample.pixels.shape for sample in samples} == {(300, 300, 3)}
    assert max(box_ops.get_box_sizes(s.boxes).max(initial=0) for s in samples) > 3 * 26


def test_contrast_is_high_on_a_blob_and_low_on_texture_and_straight_edges():
    pixels = np.random.default_rng(0).integers(60, 140, (60, 240, 3), np.uint8)
    cv2.circle(pixels, (30, 30), 9, (250, 250, 250), -1)
    pixels[:, 210:] = 250
    blob, texture, edge = measure_contrasts(pixels, np.array([[30, 30], [120, 30], [210, 30]]), 28)
    assert blob > 5 * max(texture, edge)


@given(st.integers(0, 10**6))
def test_repainted_coat_keeps_its_outline_and_is_no_darker(seed):
    pixels = np.full((30, 50, 4), (30, 30, 30, 0), np.uint8)
    cv2.ellipse(pixels, (25, 15), (20, 9), 0, 0, 360, (30, 30, 30, 255), -1)
    repainted = repaint_coat(np.random.default_rng(seed), pixels)
    np.testing.assert_array_equal(repainted[..., 3], pixels[..., 3])
    assert repainted[pixels[..., 3] > 0, 0].min() >= 29
    assert repainted[pixels[..., 3] > 0, 0].max() > 60
