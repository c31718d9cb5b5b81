"""Run tile batches for a stream of images on a thread pool, overlapping reading and inference."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from dronedet.imagery.source import ImageSource
from dronedet.inference.tile_batch import BatchResult, TileBatch, infer_batch
from dronedet.structures.window import Window
from dronedet.tiling.grid import ScaledWindow, build_tile_grid
from dronedet.tiling.planner import TilePlanner
from dronedet.tiling.scales import Scale
from dronedet.tiling.tile_detections import TileDetections
from dronedet.utils.errors import FileError
from dronedet.utils.parallel import map_in_threads

MAX_TILE_COUNT = 500_000
# A larger image does not fit in the decoder's cache, so its coarse tiles are kept small enough to
# be read from the blocks that its fine tiles have just decoded.
_MAX_CACHED_IMAGE_PIXELS = 50_000_000
_MAX_COARSE_SOURCE_SIDE = 3200
_MIN_COARSE_TILE_SIZE = 640


@dataclass(kw_only=True, eq=False)
class ImageInference:
    """The batches of one image for one model, and their results so far.

    Attributes:
        tiles_by_scale: The results of the finished batches.
        is_empty: Whether every tile so far was black or masked.
        error: The error that stopped the image from being read, if any.
    """

    source: ImageSource
    planner: TilePlanner
    batches: Sequence[TileBatch]
    tiles_by_scale: dict[Scale, list[TileDetections]] = field(default_factory=dict)
    is_empty: bool = True
    error: FileError | None = None

    def infer_batch(self, batch_index: int) -> BatchResult:
        """Infer one batch without storing its result. This method is thread-safe."""
        return infer_batch(self.source, self.batches[batch_index], self.planner)

    def is_cached(self, batch_index: int) -> bool:
        """Return whether probing the image has already inferred every window of a batch."""
        batch = self.batches[batch_index]
        predictions = self.planner.prediction_cache.get(self.source, {})
        return all(
            ScaledWindow(window=window, scale_factor=batch.scale.scale_factor) in predictions
            for window in batch.windows
        )

    def add_result(self, batch_index: int, result: BatchResult) -> None:
        """Store the result of one batch."""
        scale = self.batches[batch_index].scale
        self.tiles_by_scale.setdefault(scale, []).extend(result.tiles)
        self.is_empty &= result.is_empty


def plan_batches(
    source: ImageSource, planner: TilePlanner, scales: Sequence[Scale]
) -> list[TileBatch]:
    """Return the batches of all `scales`, ordered so that each part of `source` is decoded once.

    Raises:
        FileError: If the scales need more than `MAX_TILE_COUNT` tiles.
    """
    detector = planner.detector
    model_pixel_count = sum(
        (scale.region or source.bounds).area * math.prod(scale.scale_factor) for scale in scales
    )
    tile_count = model_pixel_count / detector.tile_size**2
    if tile_count > MAX_TILE_COUNT:
        raise FileError(
            source.path,
            f"at its scale it needs {tile_count:,.0f} tiles, over the limit of {MAX_TILE_COUNT:,}",
        )
    grids = [
        build_tile_grid(
            scale.region or source.bounds,
            scale_factor=scale.scale_factor,
            tile_size=_get_tile_size(source, scale, scales, detector.tile_size),
            overlap=scale.overlap,
            anchor=scale.anchor,
        )
        for scale in scales
    ]
    block_side = max((max(grid[0].size) for grid in grids if grid), default=1)

    def get_read_order(window: Window) -> tuple[int, ...]:
        """Sort by row for a striped file, else by the block of the coarsest grid."""
        if source.is_striped:
            return (window.bottom,)
        block_row = (window.top + window.bottom) // (2 * block_side)
        block_column = (window.left + window.right) // (2 * block_side)
        return block_row, block_column

    batches = [
        TileBatch(scale=scale, windows=windows)
        for scale, grid in zip(scales, grids, strict=True)
        for windows in itertools.batched(sorted(grid, key=get_read_order), detector.batch_size)
    ]
    return sorted(batches, key=lambda batch: get_read_order(batch.windows[0]))


def _get_tile_size(
    source: ImageSource, scale: Scale, scales: Sequence[Scale], max_tile_size: int
) -> int:
    """Return the longest side of a tile of `scale`, which is one of `scales`, in model pixels."""
    is_finest = scale.scale_factor == max(other.scale_factor for other in scales)
    if is_finest or source.is_striped or source.bounds.area <= _MAX_CACHED_IMAGE_PIXELS:
        return max_tile_size
    tile_size = round(_MAX_COARSE_SOURCE_SIDE * min(scale.scale_factor))
    return min(max_tile_size, max(_MIN_COARSE_TILE_SIZE, tile_size))


def run_inference(
    inferences: Iterable[ImageInference],
    *,
    thread_count: int,
    on_result: Callable[[ImageInference, int, BatchResult], object],
    worker: Callable[[ImageInference, int], BatchResult] = ImageInference.infer_batch,
) -> Generator[ImageInference]:
    """Yield each inference, in order, once it has all its results or an error.

    Args:
        inferences: The images. Each source is closed before it is yielded.
        thread_count: The number of batches in progress at once.
        on_result: Called on the caller's thread, in order, with each batch's index and result.
        worker: Infers one batch, on a pool thread.
    """
    # An image with no batch still gets one task, so that it is yielded in order.
    tasks = (
        (inference, batch_index)
        for inference in inferences
        for batch_index in range(max(1, len(inference.batches)))
    )

    def run_task(
        task: tuple[ImageInference, int],
    ) -> tuple[ImageInference, int, BatchResult | None]:
        inference, batch_index = task
        result = None
        if inference.batches and inference.error is None:
            try:
                result = worker(inference, batch_index)
            except FileError as error:
                if error.path.absolute() != inference.source.path.absolute():
                    raise
                inference.error = error
        return inference, batch_index, result

    outcomes = map_in_threads(
        run_task, tasks, thread_count=thread_count, buffer_size=2 * thread_count
    )
    with closing(outcomes):
        for inference, batch_index, result in outcomes:
            if result is not None:
                inference.add_result(batch_index, result)
                on_result(inference, batch_index, result)
            if batch_index + 1 >= len(inference.batches):
                inference.source.close()
                yield inference
