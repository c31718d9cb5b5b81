"""Training settings. A field's stored name is its key in a recipe file."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from dronedet.models.metadata import Framing, Sensor, ZoomMethod
from dronedet.tiling.scales import MIN_GSD_CM
from dronedet.utils.validation import stored_as

MAX_BATCH_SIZE = 4096
MAX_CROP_SIZE = 4096
MIN_FRAME_SIDE = 64
DEFAULT_CROP_BATCH_SIZE = 16
DEFAULT_FRAME_BATCH_SIZE = 2


def _check_positive(values: dict[str, float | None]) -> None:
    for key, value in values.items():
        if value is not None and not value > 0:
            raise ValueError(f"{key} must be above 0, got {value}")


def _check_fractions(values: dict[str, float]) -> None:
    for key, value in values.items():
        if not 0 <= value <= 1:
            raise ValueError(f"{key} must be in [0, 1], got {value}")


@dataclass(frozen=True, kw_only=True)
class DatasetRecipe:
    """One entry of a recipe's `sets`: a dataset, or the files of it that match a pattern.

    docs/training.md describes each key.
    """

    path: str
    filename_pattern: str = field(default="*", metadata=stored_as("images"))
    gsd: float | None = None  # centimetres per pixel
    object_size_range_px: tuple[float, float] | None = field(
        default=None, metadata=stored_as("pixels")
    )
    scale_range: tuple[float, float] | None = field(default=None, metadata=stored_as("zooms"))
    included_classes: tuple[str, ...] = field(default=(), metadata=stored_as("only"))
    rename: dict[str, str] = field(default_factory=dict)  # class name to label
    absent_labels: tuple[str, ...] = field(default=(), metadata=stored_as("absent"))
    sampling_weight: float | None = field(default=None, metadata=stored_as("share"))
    object_crop_probability: float = field(default=0.7, metadata=stored_as("near_objects"))
    rotation_probability: float = field(default=0.5, metadata=stored_as("rotate"))
    upright_probability: float = field(default=0.0, metadata=stored_as("upright"))
    provides_cutouts: bool = field(default=False, metadata=stored_as("cutouts"))
    credit: str = ""
    imagery: str | None = None
    label: str | None = None
    object_size: float | None = None  # metres
    labelled_area: str | None = None
    typical_lengths_m: dict[str, float] = field(default_factory=dict, metadata=stored_as("lengths"))
    is_background: bool = field(default=False, metadata=stored_as("background"))
    is_oversized: bool = field(default=False, metadata=stored_as("oversized"))

    def __post_init__(self) -> None:
        if self.gsd is not None and not MIN_GSD_CM <= self.gsd < math.inf:
            raise ValueError(
                f"gsd must be at least {MIN_GSD_CM} centimetres per pixel, got {self.gsd}"
            )
        _check_positive({"share": self.sampling_weight})
        _check_positive({f"lengths.{name}": m for name, m in self.typical_lengths_m.items()})
        _check_fractions(
            {
                "near_objects": self.object_crop_probability,
                "rotate": self.rotation_probability,
                "upright": self.upright_probability,
            }
        )
        for key, bounds in (("pixels", self.object_size_range_px), ("zooms", self.scale_range)):
            if bounds and not 0 < bounds[0] <= bounds[1]:
                raise ValueError(f"{key} must be [minimum, maximum] above 0, got {list(bounds)}")
        if self.is_oversized and not self.object_size_range_px:
            raise ValueError(f"an oversized set needs pixels, and {self.path} has none")

    @property
    def provides_positives(self) -> bool:
        """Whether the dataset's boxes are learnt as objects."""
        return not (self.is_background or self.is_oversized)


@dataclass(frozen=True, kw_only=True)
class FrameRecipe:
    """Settings for training on whole, resized frames instead of crops. Sides are in pixels."""

    short_sides: tuple[int, ...] = (448, 512, 576)  # detection uses the largest
    long_side: int = 1024
    window: int | None = None  # images are first cut into frames of this side
    crop_sides: tuple[int, ...] = (192, 256, 320)  # short sides of zoom crops in training
    crop_long_side: int = 512
    detection_crop_side: int = 320
    balance: bool = True  # zoom crops get at most half of the samples
    augment: Literal["flip", "colour", "ssd"] = "colour"

    def __post_init__(self) -> None:
        smallest_sides = {
            "short_sides": min(self.short_sides, default=0),
            "long_side": self.long_side,
            "window": self.window or MIN_FRAME_SIDE,
            "crop_sides": min(self.crop_sides, default=0),
            "crop_long_side": self.crop_long_side,
            "detection_crop_side": self.detection_crop_side,
        }
        for key, side in smallest_sides.items():
            if side < MIN_FRAME_SIDE:
                raise ValueError(f"frames.{key} must be at least {MIN_FRAME_SIDE}, got {side}")

    @property
    def framing(self) -> Framing:
        return Framing(
            short_side=max(self.short_sides),
            long_side=self.long_side,
            crop_side=self.detection_crop_side,
            window=self.window,
        )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The datasets and settings of one training run. docs/training.md describes each key."""

    datasets: tuple[DatasetRecipe, ...] = field(metadata=stored_as("sets"))
    model: str | None = None
    architecture: dict[str, Any] = field(default_factory=dict)  # overrides of the preset
    weights: str | None = None  # the initial model, or a recipe that trains it
    initial_weights_fraction: float = field(default=0.5, metadata=stored_as("keep"))
    # The AP50 that averaging with the initial weights may cost a label.
    averaging_tolerance: float = field(default=0.02, metadata=stored_as("keep_tolerance"))
    inherits_labels: bool = field(default=True, metadata=stored_as("inherit_labels"))
    # Fine-tuning freezes BatchNorm, as one site's statistics would spoil it for every other site.
    updates_batch_norm: bool = field(default=False, metadata=stored_as("update_batch_norm"))
    prune: dict[str, Any] = field(default_factory=dict)  # narrower backbone widths
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    batch: int | None = None
    crop_size: int | None = field(default=None, metadata=stored_as("crop"))
    final_phase_fraction: float = field(default=0.2, metadata=stored_as("finish"))
    paste_probability: float = field(default=0.0, metadata=stored_as("paste"))
    rock_probability: float = field(default=0.0, metadata=stored_as("rocks"))
    sensor: Sensor | None = None
    frames: FrameRecipe | None = None
    zoom: ZoomMethod | None = None  # implies frames
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: float | None = None
    weight_decay: float = 0.02
    warm_up_fraction: float = field(default=0.03, metadata=stored_as("warm_up"))
    decay_milestones: tuple[float, ...] = field(default=(), metadata=stored_as("drops"))
    max_gradient_norm: float = field(default=10.0, metadata=stored_as("gradient_limit"))
    protocol: Literal["full", "coco"] | None = None
    licence: str | None = None
    hard_negative_probability: float = field(default=0.0, metadata=stored_as("hard_negatives"))
    int8_tolerance: float = 0.005  # the AP50 that int8 quantisation may cost
    echoes_batches: bool = field(default=False, metadata=stored_as("echo"))
    cache_gb: float = 2.0  # of decoded images
    worker_count: int | None = field(default=None, metadata=stored_as("workers"))

    def __post_init__(self) -> None:
        if not self.datasets:
            raise ValueError("sets must name at least one labelled dataset")
        if self.model and self.weights:
            raise ValueError(f"give model ({self.model}) or weights ({self.weights}), not both")
        if self.architecture and self.weights:
            raise ValueError(f"architecture cannot change that of the weights {self.weights}")
        if unknown_keys := self.prune.keys() - {"widths", "inner_widths"}:
            raise ValueError(f"prune takes widths and inner_widths, got {min(unknown_keys)}")
        if self.steps is not None and self.minutes is not None:
            raise ValueError(f"give steps ({self.steps}) or minutes ({self.minutes}), not both")
        if self.zoom not in (None, *get_args(ZoomMethod)):
            choices = ", ".join(get_args(ZoomMethod))
            raise ValueError(f"zoom must be one of {choices}, got {self.zoom!r}")
        self._check_ranges()
        if self.zoom and not self.frames:
            object.__setattr__(self, "frames", FrameRecipe())

    def _check_ranges(self) -> None:
        _check_positive(
            {
                "steps": self.steps,
                "minutes": self.minutes,
                "batch": self.batch,
                "crop": self.crop_size,
                "learning_rate": self.learning_rate,
                "gradient_limit": self.max_gradient_norm,
                "cache_gb": self.cache_gb,
            }
        )
        _check_fractions(
            {
                "keep": self.initial_weights_fraction,
                "keep_tolerance": self.averaging_tolerance,
                "finish": self.final_phase_fraction,
                "paste": self.paste_probability,
                "rocks": self.rock_probability,
                "warm_up": self.warm_up_fraction,
                "hard_negatives": self.hard_negative_probability,
                "int8_tolerance": self.int8_tolerance,
            }
        )
        for milestone in self.decay_milestones:
            _check_fractions({"drops": milestone})
        if self.batch and self.batch > MAX_BATCH_SIZE:
            raise ValueError(f"batch must be at most {MAX_BATCH_SIZE}, got {self.batch}")
        if self.crop_size and self.crop_size > MAX_CROP_SIZE:
            raise ValueError(f"crop must be at most {MAX_CROP_SIZE}, got {self.crop_size}")
        for key, value in (("seed", self.seed), ("workers", self.worker_count or 0)):
            if value < 0:
                raise ValueError(f"{key} must be 0 or more, got {value}")

    @property
    def evaluation_zoom(self) -> str:
        """The `zoom` of detection that matches this way of training."""
        return self.zoom or ("whole" if self.frames else "uniform")

    @property
    def batch_size(self) -> int:
        return self.batch or (DEFAULT_FRAME_BATCH_SIZE if self.frames else DEFAULT_CROP_BATCH_SIZE)

    @property
    def is_fine_tuning(self) -> bool:
        """Whether training continues from weights whose architecture it leaves unchanged."""
        return bool(self.weights) and not self.prune
