"""One decision tree or a boosted ensemble of them, which can be read as rules."""

from typing import Literal, override

import numpy as np

from simfuse.core.supervised.learners.base import Learner
from simfuse.core.supervised.predictions import DecisionRule, PredictionBatch, normalize_rows
from simfuse.core.supervised.training_data import TrainingData
from simfuse.core.supervised.trees.binning import BinnedFeatures
from simfuse.core.supervised.trees.tree import NamedTree, Tree
from simfuse.core.utils.array_types import Floats, Indices

GENERAL_MODEL = "general"


class TreeEnsemble(Learner):
    """One or more trees whose probabilities are averaged."""

    kind: Literal["trees"] = "trees"
    trees: list[Tree]

    @override
    def predict(self, values: Floats) -> Floats:
        total = np.zeros((len(values), self.trees[0].counts.shape[1]))
        for tree in self.trees:
            total += tree.traverse(values)[0]
        return normalize_rows(total)

    @override
    def compute_importance(self, field_count: int) -> Floats:
        total: Floats = np.sum(
            [tree.compute_importance(field_count) for tree in self.trees], axis=0
        )
        return total

    @override
    def classify(
        self, values: Floats, decision: DecisionRule, subspace_indices: Indices | None = None
    ) -> PredictionBatch:
        batch = super().classify(values, decision)
        return batch.model_copy(update={"rules": self.find_rules(values, batch.labels)})

    @override
    def list_trees(self, model_name: str = GENERAL_MODEL) -> list[NamedTree]:
        return [
            NamedTree(model=model_name, trial=trial, tree=tree)
            for trial, tree in enumerate(self.trees, start=1)
        ]

    def find_rules(self, values: Floats, labels: Indices) -> Indices:
        """Return, for each row, the (tree, leaf) with the highest probability of its label."""
        leaves = np.array([tree.traverse(values)[1] for tree in self.trees])
        confidences = [
            tree.node_probabilities[tree_leaves, labels]
            for tree, tree_leaves in zip(self.trees, leaves, strict=True)
        ]
        best_trees = np.argmax(confidences, axis=0)
        return np.column_stack([best_trees, leaves[best_trees, np.arange(len(values))]])


def fit_trees(
    data: TrainingData,
    *,
    fields: Indices | None = None,
    trials: int = 1,
    min_cases: float = 2,
    confidence: float = 0.15,
    costs: Floats | None = None,
) -> TreeEnsemble:
    """Fit up to `trials` boosted trees on the columns `fields`, or on all of them.

    Each trial raises the weight of the misclassified rows halfway to half of the total weight.
    The update is additive, and so less sensitive to label noise than AdaBoost's multiplicative one.
    """
    target = data.target
    bins = BinnedFeatures.from_values(data.values, data.categorical)
    fields = np.arange(data.field_count) if fields is None else fields
    costs = np.ones(target.class_count) if costs is None else costs / (costs @ target.prior)
    weights = costs[target.labels]
    trees: list[Tree] = []
    while True:
        tree = Tree.fit(
            target,
            bins,
            weights,
            fields=fields,
            min_cases=min_cases,
            confidence=confidence,
            costs=costs,
        )
        trees.append(tree)
        if len(trees) == trials:
            break
        error_mask = (tree.traverse(data.values)[0] * costs).argmax(axis=1) != target.labels
        error_weight, total_weight = weights[error_mask].sum(), weights.sum()
        if not 0 < error_weight < total_weight / 2:
            break
        shifted_weight = (total_weight / 2 - error_weight) / 2
        weights = np.where(
            error_mask,
            weights + shifted_weight / error_mask.sum(),
            weights * (1 - shifted_weight / (total_weight - error_weight)),
        )
    return TreeEnsemble(trees=trees)
