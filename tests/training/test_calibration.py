from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dronedet.evaluation.metrics import LabelMatches
from dronedet.training.averaging import average_with_initial_weights
from dronedet.training.calibration import calibrate_label, choose_threshold
from dronedet.training.data.loading import load_training_data
from dronedet.training.recipe import DatasetRecipe
from dronedet.training.validation import select_validation_images
from tests.scenes import make_label, write_yolo_dataset


def create_matches(scores, is_true_positive):
    return LabelMatches(
        scores=np.array(scores),
        is_true_positive=np.array(is_true_positive),
        image_indices=np.zeros(len(scores), int),
        ground_truth_counts=np.array([sum(is_true_positive)]),
    )


def test_threshold_separates_true_from_false_positives():
    scores = np.r_[np.linspace(0.99, 0.8, 50), np.linspace(0.6, 0.1, 50)]
    assert 0.6 < choose_threshold(create_matches(scores, np.arange(100) < 50)) <= 0.8


def test_threshold_for_people_favours_recall():
    scores = np.linspace(0.99, 0.05, 2000)
    matches = create_matches(scores, np.random.default_rng(0).random(2000) < scores)
    assert choose_threshold(matches, favour_recall=True) < choose_threshold(matches) - 0.15


def test_one_wrong_reject_among_five_boxes_barely_moves_the_threshold():
    matches = create_matches([0.999, 0.998, 0.997, 0.996, 0.995, 0.985], [True] * 5 + [False])
    assert choose_threshold(matches) == 0.99
    assert calibrate_label(make_label("sheep"), matches).threshold == pytest.approx(0.5, abs=0.02)


def test_many_boxes_move_the_threshold_to_their_optimum():
    scores = np.r_[np.linspace(0.99, 0.8, 1000), np.linspace(0.79, 0.1, 1000)]
    label = calibrate_label(make_label("sheep"), create_matches(scores, np.arange(2000) < 1000))
    assert label.threshold == pytest.approx(0.79, abs=0.02)


@pytest.mark.parametrize(("ap50_loss", "expected_weight"), [(0.01, 1.5), (0.1, 2.0)])
def test_weights_are_averaged_unless_that_scores_worse(ap50_loss, expected_weight):
    network = torch.nn.Linear(1, 1, bias=False)
    network.weight.data.fill_(2)

    def run_validation():
        weight = network.weight.item()
        return SimpleNamespace(weight=weight, measure_ap50_losses=lambda _: [ap50_loss])

    result = average_with_initial_weights(
        network, {"weight": torch.ones(1, 1)}, 0.5, 0.02, run_validation
    )
    assert network.weight.item() == result.weight == expected_weight


@pytest.mark.parametrize(("trained_images", "expected_count"), [(0.1, 1), (4, 4), (1000, 10)])
def test_validation_size_is_bounded_by_training_size(tmp_path, trained_images, expected_count):
    directory = write_yolo_dataset(tmp_path, split_counts=[("train", 1), ("val", 10)])
    dataset = DatasetRecipe(path=str(directory))
    data = load_training_data([dataset])
    assert len(select_validation_images(data, trained_images * 160 * 128)) == expected_count
