from dronedet.imagery import open_source
from dronedet.inference import executor
from dronedet.tiling.grid import get_scaled_size
from dronedet.tiling.planner import TilePlanner
from dronedet.tiling.scales import Scale
from tests.scenes import FakeDetector, render_scene, write_image


def test_only_coarse_tiles_of_an_uncached_image_are_smaller(tmp_path, monkeypatch):
    path = tmp_path / "a.png"
    write_image(path, render_scene((3000, 64), []))
    planner = TilePlanner(FakeDetector(tile_size=1536))
    scales = [
        Scale(label_indices=(0,), scale_factor=(factor, factor), overlap=64) for factor in (1, 0.5)
    ]

    def measure_tile_widths():
        with open_source(path) as source:
            batches = executor.plan_batches(source, planner, scales)
        return [
            max(
                get_scaled_size(window, scale.scale_factor)[0]
                for batch in batches
                for window in batch.windows
                if batch.scale == scale
            )
            for scale in scales
        ]

    fine_width, coarse_width = measure_tile_widths()
    monkeypatch.setattr(executor, "_MAX_CACHED_IMAGE_PIXELS", 1000)
    monkeypatch.setattr(executor, "_MAX_COARSE_SOURCE_SIDE", 1600)
    uncached_fine_width, uncached_coarse_width = measure_tile_widths()
    assert uncached_fine_width == fine_width
    assert uncached_coarse_width <= 800 < coarse_width
