"""Batches of predictions, the decision rule, and operations on class probabilities."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.serialization import Array

MAX_LISTED_NEIGHBORS = 10
# Later digits depend on the order of summation, which varies with the size of a batch.
PROBABILITY_DIGITS = 12


class PredictionBatch(Model):
    """Predictions as columns, with one row per object. A column that a method lacks is None."""

    probabilities: Array
    labels: Array = Field(alias="choices")  # the predicted class indices
    rules: Array | None = None  # (tree, leaf), where tree indexes `Learner.list_trees()`
    subspaces: Array | None = None
    general_labels: Array | None = Field(default=None, alias="general")
    # The specialists' predictions, also for the subspaces in which they are not used.
    specialist_labels: Array | None = Field(default=None, alias="special")
    uses_specialist: Array | None = Field(default=None, alias="served")
    neighbors: Array | None = None  # indices of training objects, padded with -1
    distances: Array | None = None

    def take(self, rows: Indices | Mask) -> Self:
        """Return the predictions of `rows`."""
        return type(self)(**{name: column[rows] for name, column in self if column is not None})

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        """Concatenate batches that have the same columns."""
        names = [name for name, column in batches[0] if column is not None]
        return cls(
            **{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in names}
        )


class DecisionRule(Model):
    """The mapping from probabilities to the class with the least expected cost.

    With a `threshold`, `positive` is chosen if and only if its probability reaches it.
    """

    costs: list[float]
    positive: int | None = None
    threshold: float | None = None

    def choose_labels(self, probabilities: Floats) -> Indices:
        """Return a class index for each row of `probabilities`."""
        utilities = probabilities * self.costs
        if self.threshold is not None:
            is_positive = probabilities[:, self.positive] >= self.threshold
            utilities[:, self.positive] = np.where(is_positive, np.inf, -np.inf)
        labels: Indices = utilities.argmax(axis=1)
        return labels

    def build_batch(self, probabilities: Floats) -> PredictionBatch:
        """Round `probabilities` to `PROBABILITY_DIGITS` and choose a class for each row."""
        rounded = probabilities.round(PROBABILITY_DIGITS)
        return PredictionBatch(probabilities=rounded, labels=self.choose_labels(rounded))


def find_threshold(sensitivity: float, positive_probabilities: Floats) -> float:
    """Return the highest threshold that a fraction `sensitivity` of the positive rows reach."""
    if not len(positive_probabilities):
        return 0.5
    required_count = int(np.ceil(sensitivity * len(positive_probabilities) - 1e-9))
    return float(np.sort(positive_probabilities)[-max(1, required_count)])


def normalize_rows(weights: Floats) -> Floats:
    """Scale `weights` to a sum of 1 along the last axis."""
    fractions: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return fractions


def softmax(logits: Floats) -> Floats:
    """Convert logits of shape (row_count, class_count) to probabilities."""
    logits = np.asfortranarray(logits)  # NumPy reduces a short contiguous axis slowly
    return normalize_rows(np.exp(logits - logits.max(axis=1, keepdims=True)))


def compute_log_loss(probabilities: Floats, one_hot: Floats) -> float:
    """Return the negative log-likelihood, summed over the rows."""
    return float(-np.log((probabilities * one_hot).sum(axis=1) + 1e-300).sum())
