"""Copy-paste augmentation: flocks, herds and rocks on any crop, so no label has one background."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from dronedet.imagery.pixels import resize_pixels
from dronedet.structures import boxes as box_ops
from dronedet.structures.window import Window
from dronedet.training.data.augment import is_greyscale
from dronedet.training.data.cutouts import DISTRACTOR_LABEL, Cutout
from dronedet.training.data.samples import Sample

_MAX_OCCLUDED_FRACTION = 0.12
_MIN_CONTRAST = 30  # RGB levels; an invisible object would teach false alarms
_PLACEMENT_ATTEMPTS = 6
_OPAQUE = 127  # the alpha above which a pixel belongs to a sprite's body
_SPRITE_SIZE_PER_LENGTH = 1.4  # an extracted cutout includes ground around its object
_ROCK_SIZE_PER_LENGTH = 64 / 56
_MIN_PALE_COAT_LEVEL = 90
_REPAINT_PROBABILITY = 0.5  # of a dark coat
_COAT_COLOURS = ((235, 232, 225), (215, 195, 160), (170, 115, 65), (125, 65, 40))  # white first


@dataclass(frozen=True, kw_only=True)
class CutoutGroup:
    """Cutouts that are pasted near each other, and their typical length in crop pixels."""

    cutouts: Sequence[Cutout]
    length_px: float


def paste_groups(rng: np.random.Generator, sample: Sample, groups: Sequence[CutoutGroup]) -> Sample:
    """Return the square `sample` with each group on its free ground, lit from one direction."""
    canvas = _Canvas(sample)
    for group in groups:
        _paste_group(rng, canvas, group)
    alpha = canvas.layer[..., 3]
    ground = _cast_shadows(rng, sample.pixels, alpha, max(group.length_px for group in groups))
    foreground = cv2.cvtColor(canvas.layer, cv2.COLOR_RGBA2RGB)
    if is_greyscale(sample.pixels):
        foreground = cv2.merge([cv2.extractChannel(foreground, 1)] * 3)
    opacity = alpha.astype(np.float32) / 255
    labels = np.array(canvas.labels, np.int64)
    annotated_mask = sample.annotated_mask.copy()
    annotated_mask[labels] = True
    return replace(
        sample,
        pixels=cv2.blendLinear(foreground, ground, opacity, 1 - opacity),
        boxes=np.reshape(canvas.boxes, (-1, 4)),
        labels=labels,
        annotated_mask=annotated_mask,
    )


class _Canvas:
    """An RGBA layer of sprites over a sample, with the boxes of both."""

    def __init__(self, sample: Sample) -> None:
        self.size = len(sample.pixels)
        self.layer = np.zeros((self.size, self.size, 4), np.uint8)
        self.boxes = list(sample.boxes)
        self.labels = sample.labels.tolist()
        self._ground = sample.pixels
        self._is_occupied = sample.pixels[..., 1] == 0  # black padding is not ground
        for box in np.concatenate([sample.boxes, sample.ignored_boxes]).clip(0, self.size):
            self._is_occupied[Window.from_box(box).slices] = True

    def try_paste(self, sprite: np.ndarray, x: int, y: int) -> bool:
        """Draw a square sprite with its corner at (x, y), if it is visible and on free ground."""
        window = Window(x, y, x + len(sprite), y + len(sprite))
        window = window.intersect(Window.from_size((self.size, self.size)))
        if window.is_empty:
            return False
        visible_part = sprite[window.translate(-x, -y).slices]
        body_mask = visible_part[..., 3] > _OPAQUE
        free_area = np.count_nonzero(body_mask & ~self._is_occupied[window.slices])
        if free_area <= (1 - _MAX_OCCLUDED_FRACTION) * np.count_nonzero(sprite[..., 3] > _OPAQUE):
            return False
        body_level = sum(cv2.mean(visible_part, body_mask.view(np.uint8))[:3]) / 3
        ground_level = sum(cv2.mean(self._ground[window.slices])[:3]) / 3
        if abs(body_level - ground_level) < _MIN_CONTRAST:
            return False
        target = self.layer[window.slices]
        np.copyto(target, visible_part, where=visible_part[..., 3:] > target[..., 3:])
        self._is_occupied[window.slices] |= body_mask
        return True


def _paste_group(rng: np.random.Generator, canvas: _Canvas, group: CutoutGroup) -> None:
    """Paste each cutout beside one that is already there, in a tight or a loose group."""
    max_spacing = 1 if rng.random() < 0.55 else 4  # object lengths
    mean_angle_deg = rng.uniform(0, 360)
    angle_std_deg = (12, 30, 180)[rng.integers(3)]
    centres = [rng.uniform(0.15, 0.85, 2) * canvas.size]
    for cutout in group.cutouts:
        length_px = group.length_px * rng.uniform(0.8, 1.2)
        angle_deg = rng.normal(mean_angle_deg, angle_std_deg)
        sprite, box = _render_sprite(rng, cutout, length_px, angle_deg)
        for _ in range(_PLACEMENT_ATTEMPTS):
            offset = rng.uniform(0.35, max_spacing) * length_px * _draw_direction(rng)
            centre = centres[rng.integers(len(centres))] + offset
            corner = (centre - len(sprite) / 2).astype(int)
            if canvas.try_paste(sprite, *corner.tolist()):
                centres.append(centre)
                if cutout.label != DISTRACTOR_LABEL:
                    canvas.boxes.append(box_ops.translate_boxes(box, corner).clip(0, canvas.size))
                    canvas.labels.append(cutout.label)
                break


def _draw_direction(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * math.pi)
    return np.array([math.cos(angle), math.sin(angle)])


def _render_sprite(
    rng: np.random.Generator, cutout: Cutout, length_px: float, angle_deg: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a square RGBA image of the rotated and recoloured cutout, and its box in it."""
    is_rock = cutout.label == DISTRACTOR_LABEL
    size_per_length = _ROCK_SIZE_PER_LENGTH if is_rock else _SPRITE_SIZE_PER_LENGTH
    scale_factor = size_per_length * length_px / max(cutout.pixels.shape[:2])
    height, width = (max(2, round(side * scale_factor)) for side in cutout.pixels.shape[:2])
    patch = resize_pixels(cutout.pixels if is_rock else _jitter_coat(rng, cutout), (width, height))
    source_angle_deg = cutout.angle_deg
    if rng.random() < 0.5:
        patch = cv2.flip(patch, 1)
        source_angle_deg = -source_angle_deg
    size = round(_SPRITE_SIZE_PER_LENGTH * length_px) + 4
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), source_angle_deg - angle_deg, 1)
    matrix[:, 2] = matrix[:, 2] + ((size - width) / 2, (size - height) / 2)
    sprite = cv2.warpAffine(patch, matrix, (size, size))
    x, y, box_width, box_height = cv2.boundingRect((sprite[..., 3] > _OPAQUE).view(np.uint8))
    box = np.array([x, y, x + box_width, y + box_height], float)
    return sprite, box_ops.expand_boxes(box, cutout.box_margin_px * scale_factor)


def _jitter_coat(rng: np.random.Generator, cutout: Cutout) -> np.ndarray:
    """Change the brightness and warmth of the coat. A pale one may also become dull."""
    body_mask = (cutout.pixels[..., 3] > _OPAQUE).view(np.uint8)
    is_pale = sum(cv2.mean(cutout.pixels, body_mask)[:3]) / 3 > _MIN_PALE_COAT_LEVEL
    if not is_pale and rng.random() < _REPAINT_PROBABILITY:
        return repaint_coat(rng, cutout.pixels)
    gain = rng.uniform(0.55, 1.15) if is_pale else rng.uniform(0.7, 1.5)
    warmth = rng.normal(0.03, 0.07)
    channel_gains = (gain * (1 + warmth), gain, gain * (1 - 1.3 * warmth), 1.0)
    return cv2.transform(cutout.pixels, np.diag(channel_gains))


def repaint_coat(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Return a dark RGBA sprite with white patches or a lighter colour, and the same shading."""
    height, width = pixels.shape[:2]
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGBA2GRAY).astype(np.float32)
    body_level = np.median(grey[pixels[..., 3] > _OPAQUE])
    shading = 1 + 0.2 * np.tanh((grey - body_level) / 25)
    shading *= 0.7 + 0.3 * cv2.GaussianBlur(pixels[..., 3], (0, 0), max(height, width) / 20) / 255
    coat = shading[..., None] * rng.uniform(0.75, 1.1)
    if rng.random() < 0.6:
        cell_count = int(rng.integers(5, 12))
        noise = rng.normal(rng.uniform(-0.5, 0.8), 1, (cell_count, cell_count))
        patches = cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)
        opacity = (4 * patches).clip(0, 1)[..., None]
        coat = opacity * coat * _COAT_COLOURS[0] + (1 - opacity) * pixels[..., :3]
    else:
        coat = coat * _COAT_COLOURS[rng.integers(len(_COAT_COLOURS))]
    return np.dstack([coat.clip(0, 255).astype(np.uint8), pixels[..., 3]])


def _cast_shadows(
    rng: np.random.Generator, ground: np.ndarray, alpha: np.ndarray, length_px: float
) -> np.ndarray:
    """Darken `ground` along a random direction from the sprites in the `alpha` channel."""
    offset = length_px * rng.uniform(0.15, 1.1) ** 2 * _draw_direction(rng)
    alpha = np.ascontiguousarray(alpha)
    shadow = np.zeros_like(alpha)
    for fraction in (0.2, 0.4, 0.6, 0.8, 1):
        matrix = np.column_stack([np.eye(2), fraction * offset])
        shifted = cv2.warpAffine(alpha, matrix, alpha.shape, flags=cv2.INTER_NEAREST)
        shadow = np.maximum(shadow, shifted)
    darkness = rng.uniform(0.35, 0.85) if rng.random() < 0.7 else rng.uniform(0.05, 0.3)
    light = 255 - cv2.convertScaleAbs(cv2.GaussianBlur(shadow, (0, 0), 1), alpha=darkness)
    return np.asarray(cv2.multiply(ground, cv2.merge([light] * 3), scale=1 / 255))
