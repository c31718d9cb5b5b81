import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import dronedet
from dronedet.inference.model_router import InferenceOptions, InputSensor, ModelRouter
from tests.scenes import write_image


def get_model_names(router, sensor):
    return [planner.detector.name for planner in router.get_planners(sensor)]


@pytest.mark.parametrize(
    ("weights", "classes", "colour_models", "thermal_models"),
    [
        (None, None, ["farm"], ["thermal"]),
        (None, "People", ["rescue-wild"], ["thermal"]),
        (None, "vehicle,person", ["rescue-wild"], ["thermal"]),
        (None, "sheep,person", ["farm", "rescue-wild"], ["thermal"]),
        (None, "sheep", ["farm"], []),
        ("farm-ssd", "vehicle", ["farm-ssd"], ["thermal"]),
        ("thermal", None, ["rescue-wild"], ["thermal"]),
    ],
)
def test_router_mixed_sensors_get_matching_models(weights, classes, colour_models, thermal_models):
    router = ModelRouter(
        weights=weights,
        classes=classes,
        options=InferenceOptions(),
        sensors={InputSensor.COLOUR, InputSensor.THERMAL},
    )
    assert get_model_names(router, InputSensor.COLOUR) == colour_models
    assert get_model_names(router, InputSensor.THERMAL) == thermal_models


def test_router_real_thermal_frames_are_recognised_by_tags(data_directory, caplog):
    filenames = (
        "m30t_thermal_horizon.JPG",
        "m4t_thermal_roll180.JPG",
        "xt2_thermal_uint16.tiff",
        "xt2_xmp_elements.jpg",
    )
    run = dronedet.detect([data_directory / "photos" / name for name in filenames])
    assert [source.model_name for source in run.sources] == ["thermal"] * 3 + ["farm"]
    false_colour, grey, sixteen_bit, colour = (source.thermal_palette for source in run.sources)
    assert false_colour.endswith("false colour")
    assert (grey, sixteen_bit, colour) == ("grey", "16-bit", None)
    assert "NOT searching for people in xt2_xmp_elements.jpg" in caplog.text
    assert "person" in run.sources[3].unsearched_labels


@pytest.mark.parametrize(
    ("weights", "is_false_colour"), [(None, False), ("thermal", False), ("thermal", True)]
)
def test_router_unlisted_thermal_camera_gets_thermal_model(tmp_path, weights, is_false_colour):
    noise = np.random.default_rng(0).normal(110, 60, (480, 640))
    pixels = cv2.GaussianBlur(noise, (0, 0), 2).astype(np.uint8)
    if is_false_colour:
        pixels = cv2.cvtColor(cv2.applyColorMap(pixels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: "DJI", ExifTags.Base.Model: "FC2403"})
    path = write_image(tmp_path / "frame.jpg", pixels, exif=exif)
    run = dronedet.detect(path, weights=weights, classes="person", gsd=3)
    assert run.sources[0].model_name == "thermal"
