"""A decision tree in the style of C5.0."""

from typing import Self

import numpy as np

from simfuse.core.supervised.predictions import normalize_rows
from simfuse.core.supervised.targets import ClassTarget
from simfuse.core.supervised.trees.binning import BinnedFeatures
from simfuse.core.supervised.trees.kernels import grow_tree, traverse_tree
from simfuse.core.supervised.trees.pruning import select_splits
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import Array


class Tree(Model):
    """A tree as arrays with one row per node. Siblings are adjacent and follow their parent."""

    parents: Array
    fields: Array  # -1 at a leaf
    thresholds: Array  # NaN unless the node splits a numeric field
    categories: Array  # the category that leads to the node, or NaN
    counts: Array  # the weight of the training rows, by class

    @classmethod
    def fit(
        cls,
        target: ClassTarget,
        bins: BinnedFeatures,
        weights: Floats,
        *,
        fields: Indices,
        min_cases: float,
        confidence: float | None,
        costs: Floats | float = 1.0,
        fields_per_split: int | None = None,
        seed: int = 0,
    ) -> Self:
        """Grow a tree on the rows of nonzero weight, and prune it unless `confidence` is None.

        `weights` includes the classes' `costs`. The stored counts are divided by them, so that a
        leaf gives unweighted class probabilities.
        """
        rows = np.flatnonzero(weights)
        (parents, branch_bins, split_fields, cuts), counts = grow_tree(
            bins.codes,
            bins.categorical,
            np.array(target.labels),
            target.class_count,
            rows,
            weights[rows],
            fields,
            min(fields_per_split or len(fields), len(fields)),
            float(min_cases),
            seed,
        )
        if confidence is not None:
            split_fields[~select_splits(parents, counts, confidence=confidence)] = -1
        keep_mask = np.append(True, split_fields[parents[1:]] >= 0)
        thresholds, categories = np.full((2, len(keep_mask)), np.nan)
        is_numeric = (split_fields >= 0) & (cuts >= 0)
        thresholds[is_numeric] = bins.compute_thresholds(split_fields[is_numeric], cuts[is_numeric])
        has_category = keep_mask & np.append(False, ~is_numeric[parents[1:]])
        parent_fields = split_fields[parents[has_category]]
        categories[has_category] = bins.minima[parent_fields, branch_bins[has_category]]
        return cls(
            parents=np.append(-1, (keep_mask.cumsum() - 1)[parents[keep_mask][1:]]),
            fields=split_fields[keep_mask],
            thresholds=thresholds[keep_mask],
            categories=categories[keep_mask],
            counts=counts[keep_mask] / costs,
        )

    @locked_cached_property
    def node_probabilities(self) -> Floats:
        """Each node's class probabilities, smoothed by one row with the root's distribution."""
        return normalize_rows(self.counts + normalize_rows(self.counts[0]))

    @locked_cached_property
    def _children(self) -> Indices:
        """Each node's first child and number of children."""
        nodes, offsets, counts = np.unique(self.parents[1:], return_index=True, return_counts=True)
        children = np.zeros((len(self.parents), 2), dtype=np.intp)
        children[nodes] = np.column_stack([offsets + 1, counts])
        return children

    def traverse(self, values: Floats) -> tuple[Floats, Indices]:
        """Return each row's probabilities, and the leaf that receives most of its weight."""
        return traverse_tree(
            np.require(values, np.float64, ["C", "W"]),
            self.fields,
            self.thresholds,
            self.categories,
            self._children,
            self.counts.sum(axis=1),
            self.node_probabilities,
        )

    def compute_importance(self, field_count: int) -> Floats:
        """Return the decrease in Gini impurity from each field's splits."""
        impurity = self.counts.sum(axis=1) * (1 - (normalize_rows(self.counts) ** 2).sum(axis=1))
        decrease = impurity - np.bincount(self.parents[1:], impurity[1:], len(impurity))
        is_split = self.fields >= 0
        totals = np.bincount(self.fields[is_split], decrease[is_split].clip(0), field_count)
        return totals.astype(float)


class NamedTree(Model):
    """A tree with the model name and boosting trial that identify its rules."""

    model: str  # "general", or a specialist's subspace
    trial: int
    tree: Tree
