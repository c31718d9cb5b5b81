import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from dronedet import InputError, load_model
from dronedet.models.build import build_network, load_network, save_network, transfer_weights
from dronedet.models.format_v1 import format_v1_architecture, format_v1_model_info
from dronedet.models.weights import list_bundled_models, read_model_info, resolve_weights_path
from dronedet.utils.validation import serialise

V1_WEIGHTS_PATH = Path(__file__).parents[1] / "fixtures/format_v1/model.safetensors"


def test_bundled_models_are_small_and_have_cards_and_recipes():
    bundled_models = list_bundled_models()
    assert list(bundled_models) == [
        "farm",
        "farm-ssd",
        "rescue",
        "rescue-open",
        "rescue-wild",
        "thermal",
    ]
    for name, path in bundled_models.items():
        expected_labels = {"sheep", "cattle"} if "farm" in name else {"person"}
        assert set(read_model_info(path).label_names) == {"vehicle", *expected_labels}
        assert path.stat().st_size < 14e6
        assert path.with_suffix(".md").is_file()
        assert path.with_suffix(".yaml").is_file()


def test_saved_network_keeps_metadata_stored_names_and_large_statistics(tmp_path):
    info = read_model_info(V1_WEIGHTS_PATH)
    network = load_network(V1_WEIGHTS_PATH)
    network.backbone.resnet.bn1.running_var.fill_(1e6)
    path = tmp_path / "model.safetensors"
    save_network(path, info, network)
    assert read_model_info(path) == info
    assert load_file(path).keys() == load_file(V1_WEIGHTS_PATH).keys()
    torch.testing.assert_close(load_network(path).state_dict(), network.state_dict())


def test_v1_digest_text_equals_that_of_the_release():
    text = format_v1_model_info(read_model_info(V1_WEIGHTS_PATH))
    assert hashlib.md5(text.encode()).hexdigest().startswith("496d9360")


def test_v1_digest_text_with_train_stem_differs():
    architecture = read_model_info(V1_WEIGHTS_PATH).architecture
    assert "train_stem" not in format_v1_architecture(architecture)
    assert "train_stem=True" in format_v1_architecture(replace(architecture, train_stem=True))


@pytest.mark.parametrize("name", ["farm", "farm-ssd"])
def test_transfer_weights_with_reordered_classes_moves_each_output(name):
    path = resolve_weights_path(name)
    info = read_model_info(path)
    source = load_network(path)
    target = build_network(info.architecture, 4)
    transfer_weights(target, ("goat", *reversed(info.label_names)), path)
    for layer_name, values_per_class in target.get_class_specific_layers().items():
        source_bias = source.get_parameter(f"{layer_name}.bias").view(-1, 3, values_per_class)
        target_bias = target.get_parameter(f"{layer_name}.bias").view(-1, 4, values_per_class)
        assert torch.equal(source_bias.flip(1), target_bias[:, 1:])


@pytest.mark.parametrize(
    ("version", "overrides", "expected_message"),
    [
        ("2", {}, "newer dronedet"),
        ("1", {"labels": []}, "labels must not be empty"),
        ("1", {"steps": "many"}, "steps must be a whole number"),
        ("1", {}, "do not fit"),
    ],
)
def test_invalid_weights_file_is_refused_with_the_cause(
    tmp_path, version, overrides, expected_message
):
    metadata = serialise(read_model_info(V1_WEIGHTS_PATH)) | overrides
    header = {"format_version": version, "dronedet": json.dumps(metadata)}
    save_file({"x": np.zeros(1)}, tmp_path / "model", header)
    with pytest.raises(InputError, match=expected_message):
        load_network(tmp_path / "model")


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("filename", ["best.pt", "best.onnx"])
def test_pytorch_file_is_refused_with_the_export_command(tmp_path, filename, is_zip):
    torch.save({"x": 1}, tmp_path / filename, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match=rf"yolo export model=\S+{filename} format=onnx"):
        load_model(tmp_path / filename)
