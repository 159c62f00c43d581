"""Feature rows with their target, and their assignment to folds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from simfuse.core.supervised.targets import ClassTarget, Target
from simfuse.core.utils.array_types import Floats, Indices, Mask

INNER_FOLD_COUNT = 5


@dataclass(frozen=True)
class TrainingData[TargetType: Target = ClassTarget]:
    """The rows that a learner is fitted on. A split never separates the rows of one group.

    `values` has shape (row_count, field_count) and is NaN where a value is missing. A field in
    the mask `categorical` holds category indices, which are negative for an unseen category.
    """

    values: Floats
    categorical: Mask
    target: TargetType
    groups: Indices

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def field_count(self) -> int:
        """The number of columns in `values`."""
        return len(self.categorical)

    def take(self, rows: Indices | Mask) -> Self:
        """Return the data of `rows`."""
        return replace(
            self, values=self.values[rows], target=self.target.take(rows), groups=self.groups[rows]
        )

    def iter_inner_splits(self, seed: int) -> Iterator[tuple[Mask, Mask]]:
        """Yield the training and validation mask of each inner fold.

        If there is only one group, both masks select all rows.
        """
        fold_indices = assign_stratified_group_folds(
            self.target.strata, self.groups, fold_count=INNER_FOLD_COUNT, seed=seed
        )
        for fold in range(fold_indices.max() + 1):
            validation_mask = fold_indices == fold
            yield validation_mask if validation_mask.all() else ~validation_mask, validation_mask

    def predict_out_of_fold(
        self, fit: Callable[[Self], Callable[[Floats], Floats]], seed: int
    ) -> Floats:
        """Predict each row with a model that was fitted without its inner fold.

        `fit` returns the model's prediction function. The result has shape
        (row_count, output_count).
        """
        predictions = np.empty((len(self), self.target.output_count))
        for training_mask, validation_mask in self.iter_inner_splits(seed):
            predict = fit(self.take(training_mask))
            predictions[validation_mask] = predict(self.values[validation_mask])
        return predictions


def assign_stratified_group_folds(
    strata: Indices, groups: Indices, *, fold_count: int, seed: int
) -> Indices:
    """Return each row's fold.

    Whole groups are assigned round-robin, ordered by their rarest stratum and then by size.
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    frequency_ranks = np.bincount(strata).argsort(kind="stable").argsort()
    rarest_ranks = np.full(len(group_sizes), len(frequency_ranks))
    np.minimum.at(rarest_ranks, group_indices, frequency_ranks[strata])
    tie_breakers = np.random.default_rng(seed).random(len(group_sizes))
    order = np.lexsort((tie_breakers, -group_sizes, rarest_ranks))
    fold_indices: Indices = (order.argsort() % fold_count)[group_indices]
    return fold_indices


def restrict_order(order: Indices, keep_mask: Mask) -> Indices:
    """Restrict the permutation `order` to the rows in `keep_mask`, renumbered from 0."""
    new_indices: Indices = keep_mask.cumsum() - 1
    return new_indices[order[keep_mask[order]]]
