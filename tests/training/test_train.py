import json
import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import dronedet
from dronedet.demo.scene import draw_scene
from dronedet.models.build import load_network
from dronedet.models.weights import read_model_info, resolve_weights_path
from dronedet.training import trainer
from dronedet.training.losses.module import LossModule
from dronedet.training.step import StepRunner
from tests.scenes import write_image, write_yolo_dataset

pytestmark = pytest.mark.usefixtures("no_download")
TINY_RCNN = {"widths": [16, 16, 32, 32], "channels": 16, "head_width": 32}
TORCHRUN_SCRIPT = """
import os, sys, dronedet
from pathlib import Path
from dronedet.training.trainer import Trainer
fit_network = Trainer.fit_network
def fit_and_record(self, **options):
    state = fit_network(self, **options)
    total = sum(p.double().sum().item() for p in self._network.parameters())
    Path(sys.argv[2] + os.environ["RANK"]).write_text(f"{state.step} {total}")
    return state
Trainer.fit_network = fit_and_record
dronedet.train(sys.argv[1], sys.argv[2], weights="farm", minutes=0.01, device="cpu")
"""


@pytest.fixture
def recipe_path(tmp_path, yolo_dataset):
    path = tmp_path / "recipe.yaml"
    path.write_text(f"batch: 4\ncrop: 64\nfinish: 0\nsets: [{{path: '{yolo_dataset}', gsd: 5}}]\n")
    return path


@pytest.mark.parametrize("preset", ["slpa-rcnn-compact", "enhanced-ssd-compact"])
def test_model_learns_from_random_weights_and_records_its_metadata(tmp_path, recipe_path, preset):
    output_path = tmp_path / "m.safetensors"
    info = dronedet.train(recipe_path, output_path, model=preset, steps=150)
    (label,) = read_model_info(output_path).labels
    assert (info.preset, info.steps, label.name) == (preset, 150, "disc")
    assert label.metres.typical == pytest.approx(1.15, abs=0.1)
    assert label.scores["ap50"] > 0.8
    filenames = {path.name for path in tmp_path.glob("*m.*")}
    assert filenames == {"m.safetensors", "m.curves.csv", "m.curves.png", "m.samples.jpg"}


def test_interrupted_run_resumes_to_the_same_weights(tmp_path, recipe_path, monkeypatch):
    run_step = StepRunner.run_step
    step_calls = []

    def train_model(name, **options):
        options |= {"steps": 6, "architecture": TINY_RCNN, "device": "cpu"}
        dronedet.train(recipe_path, tmp_path / name, **options)
        return load_file(tmp_path / name)

    def interrupt_fifth_step(self, *arguments):
        step_calls.append(arguments)
        if len(step_calls) == 5:
            raise KeyboardInterrupt
        return run_step(self, *arguments)

    expected_tensors = train_model("uninterrupted")
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(StepRunner, "run_step", interrupt_fifth_step)
    with pytest.raises(KeyboardInterrupt):
        train_model("resumed")
    assert not (tmp_path / "resumed").exists()
    with pytest.raises(dronedet.InputError, match="other data or settings"):
        train_model("resumed", seed=1)
    np.testing.assert_equal(train_model("resumed"), expected_tensors)
    assert len(step_calls) == 5 + 2
    with pytest.raises(dronedet.InputError, match="already exists"):
        train_model("resumed")


def test_fine_tuning_keeps_labels_and_credits(tmp_path, recipe_path, yolo_dataset):
    farm = read_model_info(resolve_weights_path("farm"))
    info = dronedet.train(recipe_path, tmp_path / "m", weights="farm", minutes=0.005, device="cpu")
    assert info.label_names == (*farm.label_names, "disc")
    assert info.labels[0].threshold == farm.labels[0].threshold
    assert info.training_data == (*farm.training_data, yolo_dataset.name)
    assert info.licence == farm.licence
    assert info.steps > farm.steps


@pytest.mark.parametrize("updates_batch_norm", [False, True])
def test_model_without_inherited_labels_has_only_its_own(tmp_path, recipe_path, updates_batch_norm):
    with recipe_path.open("a") as recipe_file:
        recipe_file.write(f"inherit_labels: false\nupdate_batch_norm: {updates_batch_norm}\n")
    info = dronedet.train(recipe_path, tmp_path / "m.safetensors", weights="farm", steps=2)
    assert info.label_names == ("disc",)
    initial, trained = (
        load_network(path).backbone.resnet
        for path in (resolve_weights_path("farm"), tmp_path / "m.safetensors")
    )
    torch.testing.assert_close(
        trained.layer2[0].conv1.weight, initial.layer2[0].conv1.weight, atol=0.01, rtol=0
    )
    is_unchanged = torch.equal(
        trained.layer2[0].bn1.running_mean, initial.layer2[0].bn1.running_mean
    )
    assert is_unchanged != updates_batch_norm


def test_fine_tuning_on_few_boxes_warns_of_a_loss_and_claims_no_gain(run_cli, tmp_path):
    scene = draw_scene(seed=2)
    write_image(tmp_path / "set/a.png", scene.pixels)
    rows = (
        f"a.png,{','.join(map(str, box))},{name}\n"
        for box, name in zip(scene.boxes, scene.class_names, strict=True)
    )
    (tmp_path / "set/labels.csv").write_text("image,xmin,ymin,xmax,ymax,label\n" + "".join(rows))
    (tmp_path / "unstable.yaml").write_text(
        "learning_rate: 0.01\nwarm_up: 0\nbatch: 2\nkeep: 0\nsets: [{path: set}]"
    )
    status, stdout, stderr = run_cli("train", "unstable.yaml", "--weights", "farm", "--steps", 3)
    assert status == 0
    assert "sheep is WORSE than with farm" in stderr
    assert re.search(r"\d+ validation boxes of sheep are too few to show a gain", stderr)
    assert "->" not in stdout
    assert Image.open(tmp_path / "model.samples.jpg").size == (1536, 768)
    assert Image.open(tmp_path / "model.curves.png").width > 1000


def test_fine_tuning_on_enough_boxes_prints_scores_before_and_after(run_cli, tmp_path):
    write_yolo_dataset(tmp_path / "set", "sheep", [("train", 2), ("val", 4)])
    (tmp_path / "short.yaml").write_text("batch: 4\nsets: [{path: set, gsd: 5}]")
    status, stdout, _ = run_cli("train", "short.yaml", "--weights", "farm", "--steps", 1)
    assert status == 0
    assert re.search(r"sheep +0\.\d\d +[01]\.\d{3} -> [01]\.\d{3}", stdout)


def test_json_option_prints_one_object(run_cli, recipe_path):
    status, stdout, _ = run_cli("train", recipe_path, "--steps", 1, "--json")
    result = json.loads(stdout)
    assert (status, result["steps"], list(result["labels"])) == (0, 1, ["disc"])


def test_torchrun_processes_end_with_the_same_weights(tmp_path, recipe_path):
    script_path = tmp_path / "worker.py"
    script_path.write_text(TORCHRUN_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    }
    command = [*launcher, script_path, recipe_path, tmp_path / "m"]
    subprocess.run(command, env=environment, check=True, timeout=300)
    assert (tmp_path / "m0").read_text() == (tmp_path / "m1").read_text()
    assert read_model_info(tmp_path / "m").label_names[-1] == "disc"


def test_out_of_memory_splits_the_batch(tmp_path, recipe_path, monkeypatch, caplog):
    compute_loss = LossModule.forward
    batch_sizes = []

    def fail_on_large_batch(self, tiles, targets):
        batch_sizes.append(len(tiles))
        if len(tiles) > 1:
            raise torch.OutOfMemoryError
        return compute_loss(self, tiles, targets)

    monkeypatch.setattr(LossModule, "forward", fail_on_large_batch)
    dronedet.train(recipe_path, tmp_path / "m", architecture=TINY_RCNN, steps=2, device="cpu")
    assert batch_sizes == [4, 2, *[1] * 8]
    assert "out of memory" in caplog.text


def test_recipe_starts_from_another_and_prunes_it(tmp_path, recipe_path, monkeypatch):
    monkeypatch.setattr("dronedet.pipelines.train._PRUNING_CROP_COUNT", 2)
    (tmp_path / "wide.yaml").write_text("extends: recipe.yaml\nsteps: 2")
    (tmp_path / "pruned.yaml").write_text(
        "extends: recipe.yaml\nweights: wide.yaml\nsteps: 1\nprune: {widths: [16, 32, 32, 256]}"
    )
    info = dronedet.train(tmp_path / "pruned.yaml", tmp_path / "m.safetensors", device="cpu")
    assert info.steps == 3
    assert load_network(tmp_path / "m.safetensors").backbone.stage_channels == [16, 32, 32, 256]


def test_cycle_of_recipes_is_refused(tmp_path, recipe_path):
    (tmp_path / "a.yaml").write_text("extends: recipe.yaml\nweights: b.yaml")
    (tmp_path / "b.yaml").write_text("extends: recipe.yaml\nweights: a.yaml")
    with pytest.raises(dronedet.InputError, match="cycle of recipes"):
        dronedet.train(tmp_path / "a.yaml", tmp_path / "m.safetensors", device="cpu")
