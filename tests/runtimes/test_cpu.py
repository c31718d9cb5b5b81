import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import dronedet
from dronedet.models.weights import (
    list_bundled_models,
    read_model_info,
    read_tensors,
    resolve_weights_path,
    write_weights,
)
from dronedet.runtimes.cpu import runtime as cpu_runtime
from dronedet.runtimes.cpu import templates
from dronedet.runtimes.cpu.compiled import CpuDevice
from dronedet.structures.boxes import compute_iou
from dronedet.structures.detections import Detections
from tests.runtimes.helpers import assert_confident_boxes_match, load_torch_runtime
from tests.scenes import write_raster

FARM_PATH = resolve_weights_path("farm")


def test_shipped_templates_are_exactly_those_of_the_bundled_models():
    infos = map(read_model_info, list_bundled_models().values())
    expected = {templates.get_template_filename(info) for info in infos}
    actual = {path.name for path in templates.SHIPPED_TEMPLATE_DIRECTORY.iterdir()}
    assert actual == expected, "run: python -m dronedet.runtimes.cpu.convert"


def test_template_filename_depends_on_the_graph_but_not_on_training_settings():
    info = read_model_info(FARM_PATH)

    def get_filename(**settings):
        architecture = replace(info.architecture, **settings)
        return templates.get_template_filename(replace(info, architecture=architecture))

    assert get_filename(train_stem=True, roi_samples=7) == get_filename()
    assert get_filename(anchor_sizes=(10, 20)) != get_filename()
    assert templates.get_template_filename(replace(info, labels=info.labels[:1])) != get_filename()


@pytest.mark.parametrize("name", list_bundled_models())
def test_float_graphs_with_varying_tile_sizes_match_pytorch(scene, name, monkeypatch):
    initialise_device = CpuDevice.__init__

    def initialise_without_bfloat16(device):
        initialise_device(device)
        device.float_type = "f32"

    monkeypatch.setattr(CpuDevice, "__init__", initialise_without_bfloat16)
    runtime = dronedet.load_model(name, "cpu", "float")
    reference = load_torch_runtime(name)
    for tile in (scene[200:330, 300:500], scene[200:456, 250:634], scene[:40, :33]):
        actual = runtime([tile])[0].detections
        expected = reference([tile])[0].detections
        np.testing.assert_allclose(actual.scores, expected.scores, atol=2e-3)
        assert_confident_boxes_match(actual, expected)


@pytest.mark.parametrize("name", ["farm", "farm-ssd"])
def test_separate_graphs_give_the_detections_of_the_joined_graph(scene, name, monkeypatch):
    tile = scene[160:416, 200:584]
    expected = dronedet.load_model(name, "cpu", "float")([tile])[0].detections
    monkeypatch.setattr(cpu_runtime, "can_join_graphs", lambda _: False)
    actual = dronedet.load_model(name, "cpu", "float")([tile])[0].detections
    assert (expected.scores > 0.8).sum() > 3
    assert_confident_boxes_match(actual, expected)


@pytest.mark.parametrize("name", ["farm", "farm-ssd"])
def test_default_precision_matches_float32(scene, name):
    tile = scene[160:544, 200:840]
    actual = dronedet.load_model(name, "cpu")([tile])[0].detections
    assert (actual.scores > 0.8).sum() > 10
    assert_confident_boxes_match(actual, load_torch_runtime(name)([tile])[0].detections)


def test_int8_without_vnni_does_not_saturate(tmp_path, scene):
    tile = scene[160:544, 200:840]
    np.save(tmp_path / "tile.npy", tile)
    script = """
import numpy, dronedet
detections = dronedet.load_model("farm", "cpu")([numpy.load("tile.npy")])[0].detections
numpy.savez("result", boxes=detections.boxes, scores=detections.scores, labels=detections.labels)
"""
    environment = os.environ | {
        "DRONEDET_CACHE": str(tmp_path),
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    actual = Detections(**np.load(tmp_path / "result.npz"))
    assert_confident_boxes_match(actual, load_torch_runtime("farm")([tile])[0].detections)


def test_reduced_precision_on_a_wide_tile_keeps_distant_boxes_accurate(scene, farm_model):
    tile = np.tile(scene[224:416, 200:712], (1, 6, 1))
    actual = farm_model([tile])[0].detections
    expected = load_torch_runtime("farm")([tile])[0].detections
    distant = expected[(expected.scores > 0.8) & (expected.boxes[:, 0] > 2048)]
    assert np.median(compute_iou(distant.boxes[:, None], actual.boxes).max(1)) > 0.97


def test_first_run_imports_neither_torch_nor_telemetry_and_opens_no_socket(
    tmp_path, scene, farm_model
):
    path = write_raster(tmp_path / "map.tif", scene[:400, :600], gsd=0.04)
    expected = dronedet.detect(path, weights=farm_model).counts
    script = """
import sys
events = []
watched = ("socket.", "subprocess.")
sys.addaudithook(lambda event, _: event.startswith(watched) and events.append(event))
import dronedet
print(dronedet.detect(sys.argv[1], device="cpu").counts, events)
print([name for name in ("torch", "openvino_telemetry", "pandas") if sys.modules.get(name)])
"""
    environment = os.environ | {"DRONEDET_CACHE": str(tmp_path / "empty")}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    assert output.decode().splitlines() == [f"{expected} []", "[]"]


def test_damaged_cache_is_rebuilt(tmp_path, scene, monkeypatch):
    monkeypatch.setenv("DRONEDET_CACHE", str(tmp_path))

    def compute_scores():
        return dronedet.load_model(device="cpu")([scene[200:400, 300:600]])[0].detections.scores

    expected = compute_scores()
    blob_path = max(tmp_path.glob("*/*"), key=lambda path: path.stat().st_size)
    content = blob_path.read_bytes()
    blob_path.write_bytes(content[:100_000].ljust(len(content), b"\0"))
    np.testing.assert_array_equal(compute_scores(), expected)


def test_unwritable_cache_gives_a_warning_and_a_result(tmp_path, scene, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DRONEDET_CACHE", str(tmp_path / "file/cache"))
    assert len(dronedet.load_model(device="cpu")([scene[200:400, 300:600]])[0].detections)
    assert "set DRONEDET_CACHE" in caplog.text


@pytest.mark.parametrize(
    ("tensor", "expected_message"),
    [(np.zeros(5), "do not fit"), (np.full(5, np.nan), "not finite")],
)
def test_damaged_tensors_are_refused(tmp_path, tensor, expected_message):
    tensors = read_tensors(FARM_PATH) | {"head.classify.bias": tensor}
    write_weights(tmp_path / "model", read_model_info(FARM_PATH), tensors)
    with pytest.raises(dronedet.InputError, match=expected_message):
        dronedet.load_model(tmp_path / "model", "cpu").warm_up()


def test_int8_range_that_matches_no_layer_is_refused():
    filename = templates.get_template_filename(read_model_info(FARM_PATH))
    content = (templates.SHIPPED_TEMPLATE_DIRECTORY / filename).read_bytes()
    template = templates.decode_template(content)
    with pytest.raises(ValueError, match=r"'rpn\.hidden' matches no layer"):
        templates.bind_template(template, read_tensors(FARM_PATH), {"rpn.hidden": (0, 1)})


def test_failed_conversion_reports_its_last_error_line_once(tmp_path, monkeypatch):
    monkeypatch.setenv("DRONEDET_CACHE", str(tmp_path))
    monkeypatch.setattr(templates, "SHIPPED_TEMPLATE_DIRECTORY", tmp_path)
    commands = []

    def fail_conversion(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 1, "", "Traceback\nMemoryError: no memory\n")

    monkeypatch.setattr(subprocess, "run", fail_conversion)
    runtime = dronedet.load_model("farm", "cpu")
    for _ in range(2):
        with pytest.raises(dronedet.InputError, match=r"failed: MemoryError: no memory$"):
            runtime.warm_up()
    assert len(commands) == 1
