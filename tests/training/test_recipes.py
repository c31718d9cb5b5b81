from pathlib import Path

import pytest

from dronedet import InputError
from dronedet.models.presets import DEFAULT_PRESET, get_preset
from dronedet.training.fingerprint import compute_recipe_digest
from dronedet.training.recipe_files import build_recipe, read_recipe
from dronedet.training.trainer import get_learning_rate_factor

CHECKOUT = Path(__file__).parents[2]
SHIPPED_RECIPES = [
    path
    for directory in ("weights", "weights/stages", "recipes", "benchmarks/recipes")
    for path in sorted((CHECKOUT / directory).glob("*.yaml"))
]


def parse_recipe(directory, text):
    path = directory / "recipe.yaml"
    path.write_text(text)
    return read_recipe(path)


@pytest.mark.parametrize("path", SHIPPED_RECIPES, ids=lambda path: path.name)
def test_shipped_recipe_is_valid(path, monkeypatch, tmp_path):
    monkeypatch.setenv("DRONEDET_DATA", str(tmp_path))
    monkeypatch.setenv("DRONEDET_TRAINING_DATA", str(tmp_path))
    recipe = read_recipe(path)
    assert get_preset(recipe.model or DEFAULT_PRESET, recipe.architecture)
    assert all(Path(dataset.path).parent == tmp_path for dataset in recipe.datasets)


def test_visdrone_recipe_has_the_published_schedule(monkeypatch):
    monkeypatch.setenv("DRONEDET_DATA", "data")
    recipe = read_recipe(CHECKOUT / "recipes/visdrone.yaml")
    steps = (0, 99_990, 100_010, 140_010)
    factors = [get_learning_rate_factor(recipe, step / recipe.steps) for step in steps]
    assert factors == pytest.approx([0.001, 1, 0.1, 0.01])


def test_options_replace_recipe_settings(tmp_path):
    path = tmp_path / "r.yaml"
    path.write_text("steps: 9\nmodel: x\nlearning_rate: 1e-3\nsets: [{path: a}, {path: b, gsd: 1}]")
    recipe = build_recipe([path], gsd=[3, 4], minutes=2, weights="farm", steps=None)
    assert recipe.steps is None
    assert recipe.model is None
    assert recipe.minutes == 2
    assert recipe.learning_rate == 1e-3
    assert [Path(dataset.path) for dataset in recipe.datasets] == [tmp_path / "a", tmp_path / "b"]
    assert [dataset.gsd for dataset in recipe.datasets] == [3, 4]


def test_keys_in_another_letter_case_give_the_same_recipe(tmp_path):
    expected = parse_recipe(tmp_path, "steps: 9\nsets: [{path: Field, gsd: 3}]")
    assert parse_recipe(tmp_path, "Steps: 9\r\n\r\nSETS: [{Path: Field, GSD: 3}]\r\n") == expected


@pytest.mark.parametrize("setting", ["hard_negatives: 0.1", "seed: 1", "frames: {}"])
def test_digest_changes_with_any_setting(tmp_path, setting):
    default_recipe = parse_recipe(tmp_path, "sets: [{path: a}]")
    changed_recipe = parse_recipe(tmp_path, f"sets: [{{path: a}}]\n{setting}")
    assert compute_recipe_digest(changed_recipe) != compute_recipe_digest(default_recipe)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("sets: [{path: a, gds: 3}]", "unknown setting sets.gds"),
        ("sets:\n - path: a\n   gsd: 3,5", "sets.gsd must be a number"),
        ("sets: [{path: a, gsd: 0.03}]", "centimetres per pixel, got 0.03"),
        ("sets: [{path: a, near_objects: 70}]", r"near_objects must be in \[0, 1\], got 70"),
        ("sets: [{path: a, oversized: true}]", "needs pixels"),
        ("steps: 5", "sets is missing"),
        ("steps: 5\nSteps: 6\nsets: [{path: a}]", "repeated"),
        ("sets: [{path: '${NO_SUCH_VARIABLE}/a'}]", "NO_SUCH_VARIABLE"),
        ("sets: [", "not valid YAML"),
        ("extends: recipe.yaml", "recipe.yaml"),
    ],
)
def test_invalid_recipe_error_names_the_cause(tmp_path, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_recipe(tmp_path, text)
