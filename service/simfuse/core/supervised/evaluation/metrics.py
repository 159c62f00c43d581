"""Classification metrics, and the ROC, precision-recall and calibration curves.

AUROC and average precision are computed here because importing `sklearn.metrics` costs each
process about 0.5 s and 37 MB, and its functions take 17 times as long on 4,000 rows. The tests
compare the results with scikit-learn's.
"""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from simfuse.core.supervised.results import ClassScores
from simfuse.core.utils.array_types import Floats, Indices, Mask

MAX_CURVE_POINTS = 200
CALIBRATION_BIN_COUNT = 10


class Curve(TypedDict):
    """The coordinates of a curve's points."""

    x: list[float]
    y: list[float]


# By curve name (`roc`, `precision_recall` or `calibration`), then by class.
Curves = dict[str, dict[str, Curve]]


def compute_scores(
    true_labels: Indices,
    probabilities: Floats,
    predicted_labels: Indices,
    *,
    classes: Sequence[str],
    positive: int | None,
) -> ClassScores:
    """Return the metrics of predictions, with `probabilities` of shape (row_count, class_count).

    Means are over the classes that occur. AUROC and AUPRC are those of `positive`, if it is set.
    The Brier score is that of one class if there are two, and otherwise the sum over the classes.
    """
    row_count, class_count = len(true_labels), len(classes)
    counts = np.bincount(true_labels * class_count + predicted_labels, minlength=class_count**2)
    confusion = counts.reshape(class_count, -1)
    correct, actual, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    is_present, has_f1 = actual > 0, actual + predicted > 0
    areas = [
        _compute_areas(true_labels == label, probabilities[:, label])
        for label in _select_curve_classes(true_labels, positive)
    ]
    squared_error = ((probabilities - np.eye(class_count)[true_labels]) ** 2).sum(axis=1).mean()
    scores: ClassScores = {
        "objects": row_count,
        "accuracy": int(correct.sum()) / row_count,
        "balanced_accuracy": float(np.mean(correct[is_present] / actual[is_present])),
        "macro_f1": float(np.mean(2 * correct[has_f1] / (actual + predicted)[has_f1])),
        "auroc": _divide_or_none(sum(auroc for auroc, _ in areas), len(areas)),
        "auprc": _divide_or_none(sum(auprc for _, auprc in areas), len(areas)),
        "brier": float(squared_error / 2 if class_count == 2 else squared_error),
        "majority_accuracy": int(actual.max()) / row_count,
        "confusion": {
            name: dict(zip(classes, row, strict=True))
            for name, row in zip(classes, confusion.tolist(), strict=True)
        },
    }
    if positive is not None:
        negative_count = row_count - actual[positive]
        true_negative_count = negative_count - predicted[positive] + correct[positive]
        scores["sensitivity"] = _divide_or_none(correct[positive], actual[positive])
        scores["specificity"] = _divide_or_none(true_negative_count, negative_count)
        scores["precision"] = _divide_or_none(correct[positive], predicted[positive])
    return scores


def compute_curves(
    true_labels: Indices, probabilities: Floats, *, classes: Sequence[str], positive: int | None
) -> Curves:
    """Return the curves of `positive`, or of each class against the rest if it is None."""
    curves: Curves = {"roc": {}, "precision_recall": {}, "calibration": {}}
    for label in _select_curve_classes(true_labels, positive):
        is_positive, scores = true_labels == label, probabilities[:, label]
        false_positive_rate, recall, precision = _sweep_thresholds(is_positive, scores)
        points = np.unique(np.linspace(0, len(recall) - 1, MAX_CURVE_POINTS).round().astype(int))
        edges = np.quantile(scores, np.linspace(0, 1, CALIBRATION_BIN_COUNT + 1)[1:-1])
        bins = np.unique(np.searchsorted(edges, scores), return_inverse=True)[1]
        bin_sizes = np.bincount(bins)
        mean_scores = np.bincount(bins, scores) / bin_sizes
        for name, x, y in (
            ("roc", np.append(0, false_positive_rate[points]), np.append(0, recall[points])),
            ("precision_recall", recall[points], precision[points]),
            ("calibration", mean_scores, np.bincount(bins, is_positive) / bin_sizes),
        ):
            curves[name][classes[label]] = {"x": x.tolist(), "y": y.tolist()}
    return curves


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def _select_curve_classes(true_labels: Indices, positive: int | None) -> list[int]:
    """Return the classes that get a curve, which needs both positive and negative rows."""
    present = np.unique(true_labels).tolist()
    return [label for label in present if len(present) > 1 and positive in (None, label)]


def _sweep_thresholds(is_positive: Mask, scores: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the false positive rate, recall and precision at each score, in descending order."""
    _, ranks, counts = np.unique(-scores, return_inverse=True, return_counts=True)
    true_positives, predicted_positives = np.bincount(ranks, is_positive).cumsum(), counts.cumsum()
    false_positives = predicted_positives - true_positives
    return (
        false_positives / false_positives[-1],
        true_positives / true_positives[-1],
        true_positives / predicted_positives,
    )


def _compute_areas(is_positive: Mask, scores: Floats) -> tuple[float, float]:
    """Return the AUROC and the average precision."""
    false_positive_rate, recall, precision = _sweep_thresholds(is_positive, scores)
    auroc = np.trapezoid(np.append(0, recall), np.append(0, false_positive_rate))
    return float(auroc), float(np.diff(recall, prepend=0) @ precision)
