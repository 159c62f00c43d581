"""Metrics, calibration and decision thresholds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from simfuse.core.supervised.evaluation.metrics import compute_curves, compute_scores
from simfuse.core.supervised.learners.calibration import Calibration
from simfuse.core.supervised.predictions import find_threshold, normalize_rows


def generate_predictions(seed, class_count):
    """Return labels in which every class occurs, and probabilities with many ties."""
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(class_count), rng.integers(class_count, size=40))
    one_hot = np.eye(class_count)[labels]
    return labels, normalize_rows(rng.integers(1, 4, one_hot.shape) + one_hot)


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_scores_match_scikit_learn(seed, class_count):
    labels, probabilities = generate_predictions(seed, class_count)
    predicted, is_binary = probabilities.argmax(axis=1), class_count == 2
    classes, positive = "abcd"[:class_count], 1 if is_binary else None
    scores = compute_scores(labels, probabilities, predicted, classes=classes, positive=positive)
    y_true = labels if is_binary else np.eye(class_count)[labels]
    y_score = probabilities[:, 1] if is_binary else probabilities
    expected = {
        "accuracy": metrics.accuracy_score(labels, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, predicted),
        "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
        "auroc": metrics.roc_auc_score(y_true, y_score),
        "auprc": metrics.average_precision_score(y_true, y_score),
        "brier": metrics.brier_score_loss(labels, y_score),
    }
    if is_binary:
        expected["sensitivity"] = metrics.recall_score(labels, predicted)
        expected["specificity"] = metrics.recall_score(labels, predicted, pos_label=0)
        expected["precision"] = metrics.precision_score(labels, predicted)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    confusion = [list(row.values()) for row in scores["confusion"].values()]
    assert confusion == metrics.confusion_matrix(labels, predicted).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_area_under_roc_curve_matches_scikit_learn(seed):
    labels, probabilities = generate_predictions(seed, 2)
    roc = compute_curves(labels, probabilities, classes="ab", positive=1)["roc"]["b"]
    expected = metrics.roc_auc_score(labels, probabilities[:, 1])
    assert metrics.auc(roc["x"], roc["y"]) == pytest.approx(expected)


def test_single_class_has_no_auroc():
    labels = np.zeros(3, dtype=int)
    scores = compute_scores(labels, np.full((3, 2), 0.5), labels, classes="ab", positive=1)
    assert (scores["accuracy"], scores["auroc"], scores["sensitivity"]) == (1, None, None)


def test_calibration_corrects_overconfidence():
    rng = np.random.default_rng(0)
    risks = rng.beta(1, 5, 5000)
    expected = np.column_stack([1 - risks, risks])
    overconfident = normalize_rows(expected**2 * [1, 4])
    calibration = Calibration.fit(overconfident, np.eye(2)[(rng.random(5000) < risks) * 1])
    assert np.abs(calibration.calibrate(overconfident) - expected).mean() < 0.015


@pytest.mark.parametrize(("sensitivity", "expected"), [(0, 1.0), (0.7, 0.4), (0.75, 0.3), (1, 0.1)])
def test_threshold_is_highest_that_reaches_sensitivity(sensitivity, expected):
    assert find_threshold(sensitivity, np.arange(1, 11) / 10) == expected
