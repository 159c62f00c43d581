"""The outcomes that a learner is fitted to."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from simfuse.core.utils.array_types import Floats, Indices, Mask


class Target(Protocol):
    """One outcome per row, with the operations that cross-validation needs.

    Splitting and cross-prediction use nothing else, so they do not depend on the outcome's type.
    """

    @property
    def strata(self) -> Indices:
        """A non-negative integer per row. Each value is spread evenly over the folds."""

    @property
    def output_count(self) -> int:
        """The number of columns in a prediction."""

    def take(self, rows: Indices | Mask) -> Self:
        """Return the outcomes of `rows`."""


@dataclass(frozen=True)
class ClassTarget:
    """A class index per row. A class may have no row."""

    labels: Indices
    class_count: int

    @property
    def strata(self) -> Indices:
        """The class indices."""
        return self.labels

    @property
    def output_count(self) -> int:
        """The number of classes, as a prediction has one probability for each."""
        return self.class_count

    @property
    def prior(self) -> Floats:
        """The fraction of the rows in each class."""
        return np.bincount(self.labels, minlength=self.class_count) / len(self.labels)

    @property
    def one_hot(self) -> Floats:
        """The labels as indicators, of shape (row_count, class_count)."""
        return np.eye(self.class_count)[self.labels]

    def take(self, rows: Indices | Mask) -> Self:
        """Return the labels of `rows`, with the same classes."""
        return replace(self, labels=self.labels[rows])
