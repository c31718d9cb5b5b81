"""Sampling small augmented crops, most of them centred near an object."""

import math
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from dronedet.models.presets import Architecture
from dronedet.structures import boxes as box_ops
from dronedet.training.data import augment
from dronedet.training.data.copy_paste import CutoutGroup, paste_groups
from dronedet.training.data.cutouts import Cutout, extract_cutouts, render_rock
from dronedet.training.data.loading import TrainingData
from dronedet.training.data.samples import (
    BatchRequest,
    CropLocation,
    ObjectSizes,
    Sample,
    SampleOrigin,
    Sampler,
    draw_index,
    measure_object_sizes,
    normalise_weights,
)
from dronedet.training.data.scale_ranges import get_box_lengths
from dronedet.training.recipe import Recipe

_MIN_CROP_SIZE_PX = 64
_DEFAULT_CROP_SIZE_RANGE_PX = (192, 768)
_OBJECT_LENGTHS_PER_CROP = 3
_MAX_CENTRE_OFFSET = 0.8  # of a crop's radius, between its centre and its object
_OVERHANG_PROBABILITY = 0.1  # of a crop reaching past the image, as a mosaic's last tile does
_MEASURED_SCALE_COUNT = 8
# A crop that is not on an object takes the highest contrast among up to this many points.
_MAX_CONTRAST_CANDIDATES = 12
_CONTRAST_RADIUS_PX = 28
# Where the images do not fit in the cache, a subset is sampled that advances by one this often.
_STEPS_PER_CACHE_ADVANCE = 4
_CACHE_OCCUPANCY = 0.8
_MAX_CUTOUTS_PER_DATASET = 1500
_MAX_CUTOUTS_PER_IMAGE = 12
_MAX_GROUP_SIZE = 10
_ROCK_COUNT = 2000
_ROCK_LENGTH_RANGE_PX = (14, 50)
# In an oversized dataset, objects below this fraction of its minimum size are ignored.
_MIN_OVERSIZED_FRACTION = 0.85


def measure_contrasts(pixels: np.ndarray, points: np.ndarray, radius_px: int) -> np.ndarray:
    """Return the contrast around each (x, y) point at the scale of an object, ignoring texture."""
    contrasts = []
    for x, y in points.astype(int).tolist():
        rows = slice(max(0, y - radius_px), y + radius_px)
        columns = slice(max(0, x - radius_px), x + radius_px)
        cells = cv2.resize(pixels[rows, columns], (5, 5), interpolation=cv2.INTER_AREA)
        # A median filter keeps gradients and straight edges, so the difference shows blobs.
        contrasts.append(cv2.norm(cells, cv2.medianBlur(cells, 3), cv2.NORM_L2))
    return np.array(contrasts)


class CropSampler(Sampler):
    def __init__(self, data: TrainingData, recipe: Recipe, architecture: Architecture) -> None:
        super().__init__(data, recipe)
        self._dataset_weights = normalise_weights([d.sampling_weight for d in data.datasets])
        # The square root keeps one frame of a large flock from dominating its dataset.
        self._object_weights = [
            normalise_weights([math.sqrt(len(image.boxes)) for image in dataset.train_images])
            for dataset in data.datasets
        ]
        self.object_sizes = self._measure_sizes()
        typical_px = max(sizes.pixels.typical for sizes in self.object_sizes.values())
        default_size = np.clip(_OBJECT_LENGTHS_PER_CROP * typical_px, *_DEFAULT_CROP_SIZE_RANGE_PX)
        size = max(_MIN_CROP_SIZE_PX, recipe.crop_size or int(default_size))
        self.crop_size = architecture.get_input_shape(size, size)[0]
        self._wide_size = architecture.get_input_shape(2 * self.crop_size, 2 * self.crop_size)[0]
        self._cutouts_by_label = self._collect_cutouts() if recipe.paste_probability else []
        rng = np.random.default_rng(recipe.seed)
        rock_count = _ROCK_COUNT if recipe.rock_probability else 0
        self._rocks = [render_rock(rng) for _ in range(rock_count)]

    def _draw_samples(self, rng: np.random.Generator, request: BatchRequest) -> list[Sample]:
        sample_count = self.recipe.batch_size
        size = self.crop_size
        hard_negatives = request.hard_negatives
        # All of a small crop is near its edge. A model that saw nothing else would score objects
        # higher near a seam than in the middle of a tile.
        if request.is_final_phase and self._wide_size > size:
            sample_count = max(2, sample_count // 4)
            size = self._wide_size
            hard_negatives = hard_negatives[::4]
        # A mined crop has no origin: mining it again would amplify a missing annotation.
        samples = [
            replace(self._render_sample(rng, location, size), origin=None)
            for location in hard_negatives
        ]
        image_weights = self._get_image_weights(request.step)
        cumulative_dataset_weights = self._dataset_weights.cumsum()
        while len(samples) < sample_count:
            dataset_index = draw_index(rng, cumulative_dataset_weights)
            location = self._draw_location(rng, dataset_index, image_weights[dataset_index])
            samples.append(self._render_sample(rng, location, size))
        return samples

    def _get_image_weights(self, step: int) -> list[np.ndarray]:
        """Return each dataset's (2, N) cumulative image weights: uniform, and by object count."""
        cumulative_weights = []
        for object_weights in self._object_weights:
            image_count = len(object_weights)
            is_available = np.ones(image_count, bool)
            if self.cached_fraction < 1:
                order = np.random.default_rng(self.recipe.seed).permutation(image_count)
                ages = (order - step // _STEPS_PER_CACHE_ADVANCE) % image_count
                is_available = ages < max(1, _CACHE_OCCUPANCY * self.cached_fraction * image_count)
            weights = np.stack([is_available, is_available * (object_weights + 1e-12)])
            cumulative_weights.append(weights.cumsum(1))
        return cumulative_weights

    def _draw_location(
        self, rng: np.random.Generator, dataset_index: int, image_weights: np.ndarray
    ) -> CropLocation:
        dataset = self.data.datasets[dataset_index]
        uniform_weights, object_weights = image_weights
        is_on_object = rng.random() < dataset.recipe.object_crop_probability
        image_index = draw_index(rng, object_weights if is_on_object else uniform_weights)
        image = dataset.train_images[image_index]
        min_scale, max_scale = dataset.scale_ranges[image_index]
        scale_factor = min_scale * (max_scale / min_scale) ** rng.random()
        if is_on_object and len(image.boxes):
            centre = box_ops.get_box_centres(image.boxes[rng.integers(len(image.boxes))])
        else:
            points = rng.random((rng.integers(_MAX_CONTRAST_CANDIDATES) + 1, 2)) * image.size
            radius_px = math.ceil(_CONTRAST_RADIUS_PX / scale_factor)
            centre = points[measure_contrasts(self.get_pixels(image), points, radius_px).argmax()]
        return CropLocation(
            dataset_index=dataset_index,
            image_index=image_index,
            centre=centre,
            scale_factor=scale_factor,
        )

    def _draw_crop(
        self, rng: np.random.Generator, location: CropLocation, size: int
    ) -> augment.AffineCrop:
        dataset = self.data.datasets[location.dataset_index]
        image = dataset.train_images[location.image_index]
        radius = size / location.scale_factor / 2
        centre = location.centre + (2 * rng.random(2) - 1) * _MAX_CENTRE_OFFSET * radius
        if rng.random() >= _OVERHANG_PROBABILITY:
            margin = np.minimum(radius, np.divide(image.size, 2))
            centre = np.minimum(np.maximum(centre, margin), image.size - margin)
        is_nearby = (np.abs(box_ops.get_box_centres(image.boxes) - centre) < radius).all(1)
        can_rotate = augment.can_rotate_freely(image.boxes[is_nearby])
        return augment.draw_affine_crop(
            rng,
            centre=centre,
            scale_factor=location.scale_factor,
            size=size,
            rotation_probability=dataset.recipe.rotation_probability if can_rotate else 0,
            upright_probability=dataset.recipe.upright_probability,
        )

    def _render_sample(self, rng: np.random.Generator, location: CropLocation, size: int) -> Sample:
        dataset = self.data.datasets[location.dataset_index]
        image = dataset.train_images[location.image_index]
        crop = self._draw_crop(rng, location, size)
        is_thermal = self.recipe.sensor == "thermal"
        adjust_colours = augment.jitter_thermal_gain if is_thermal else augment.jitter_colours
        pixels = crop.render_pixels(self.get_pixels(image), partial(adjust_colours, rng))
        boxes = crop.transform_boxes(image.boxes)
        labels = image.labels
        ignored_boxes = crop.transform_boxes(image.ignored_boxes)
        if dataset.recipe.is_oversized and dataset.recipe.object_size_range_px:
            # Heads, legs and patches of coat become background, so that they are not counted.
            min_length_px = _MIN_OVERSIZED_FRACTION * dataset.recipe.object_size_range_px[0]
            boxes = np.concatenate([boxes, ignored_boxes])
            ignored_boxes = boxes[box_ops.get_box_sizes(boxes).max(1) < min_length_px]
            boxes = boxes[:0]
            labels = labels[:0]
        sample = Sample.from_boxes(pixels, boxes, labels, ignored_boxes, dataset)
        origin = None
        groups = [] if dataset.recipe.is_oversized else self._draw_groups(rng, size)
        if groups:
            sample = paste_groups(rng, sample, groups)
        else:
            origin = SampleOrigin(
                dataset_index=location.dataset_index, image_index=location.image_index, crop=crop
            )
        pixels = augment.degrade_quality(rng, sample.pixels, location.scale_factor)
        return replace(sample, pixels=pixels, origin=origin)

    def _draw_groups(self, rng: np.random.Generator, size: int) -> list[CutoutGroup]:
        """Choose the flocks and rocks to paste onto a crop of this size."""

        def draw_group(cutouts: list[Cutout], length_px: float) -> CutoutGroup:
            indices = rng.integers(len(cutouts), size=rng.integers(1, _MAX_GROUP_SIZE + 1))
            return CutoutGroup(cutouts=[cutouts[index] for index in indices], length_px=length_px)

        groups = []
        for _ in range(size // self.crop_size):
            if self._cutouts_by_label and rng.random() < self.recipe.paste_probability:
                cutouts = self._cutouts_by_label[rng.integers(len(self._cutouts_by_label))]
                sizes = self.object_sizes[cutouts[0].label].pixels
                groups.append(draw_group(cutouts, rng.uniform(0.85 * sizes.p25, 1.15 * sizes.p75)))
            if self._rocks and rng.random() < self.recipe.rock_probability:
                length_px = math.exp(rng.uniform(*np.log(_ROCK_LENGTH_RANGE_PX)))
                groups.append(draw_group(self._rocks, length_px))
        return groups

    def _collect_cutouts(self) -> list[list[Cutout]]:
        """Return the cutouts of each label that has any."""
        rng = np.random.default_rng(self.recipe.seed)
        cutouts: list[Cutout] = []
        for dataset in self.data.datasets:
            if not dataset.recipe.provides_cutouts:
                continue
            max_count = len(cutouts) + _MAX_CUTOUTS_PER_DATASET
            for index in rng.permutation(len(dataset.train_images)):
                image = dataset.train_images[index]
                if len(image.boxes) and len(cutouts) < max_count:
                    cutouts += extract_cutouts(
                        image, self.get_pixels(image), _MAX_CUTOUTS_PER_IMAGE
                    )
        labels = sorted({cutout.label for cutout in cutouts})
        return [[cutout for cutout in cutouts if cutout.label == label] for label in labels]

    def _measure_sizes(self) -> dict[int, ObjectSizes]:
        tables = []
        quantiles = (np.arange(_MEASURED_SCALE_COUNT) + 0.5) / _MEASURED_SCALE_COUNT
        for index, dataset in enumerate(self.data.datasets):
            if not dataset.recipe.provides_positives:
                continue
            images = dataset.train_images
            box_counts = np.array([len(image.boxes) for image in images])
            labels = np.concatenate([image.labels for image in images])
            lengths_px = get_box_lengths(images)
            resolutions = np.repeat([i.metres_per_pixel or np.nan for i in images], box_counts)
            image_weights = self._dataset_weights[index] * self._object_weights[index]
            weights = np.repeat(image_weights / box_counts.clip(min=1), box_counts)
            min_scales, max_scales = dataset.scale_ranges.repeat(box_counts, 0).T
            for quantile in quantiles:
                scaled_px = lengths_px * min_scales * (max_scales / min_scales) ** quantile
                tables.append(np.c_[labels, scaled_px, lengths_px * resolutions, weights])
        return measure_object_sizes(np.concatenate(tables))
