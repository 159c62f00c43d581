"""Fit one model of a training plan. It reads the labels of its own training rows only."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
from pydantic import Field

from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.supervised.cross_validation import TrainingPlan
from simfuse.core.supervised.fitted_model import FittedModel
from simfuse.core.supervised.learners.knn import KnnVote, LabeledNeighbors
from simfuse.core.supervised.methods import LearnerTrainer
from simfuse.core.supervised.predictions import (
    PROBABILITY_DIGITS,
    DecisionRule,
    PredictionBatch,
    find_threshold,
)
from simfuse.core.supervised.trees.tree import NamedTree
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.base_model import Model


class FoldResult(Model):
    """The output of fitting one model.

    A fold has its held-out rows' `predictions` and the `trees` that their rules refer to. The
    final fit has its `model`, and in-sample `predictions` if there are no folds.
    """

    predictions: PredictionBatch | None = Field(alias="answers")
    trees: list[NamedTree] = []
    model: FittedModel | None = Field(default=None, alias="predictor")


@dataclass(frozen=True)
class FoldNeighbors:
    """The neighbor lists of all training objects for one fold, and the element weights used."""

    lists: NeighborLists
    weights: dict[str, float]


def fit_fold(
    plan: TrainingPlan,
    fold: int,
    neighbors: FoldNeighbors | None = None,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> FoldResult:
    """Fit the model that holds out `fold`, or the final model if `fold` equals the fold count.

    `neighbors` is required if the plan is on a fusion, and must be None on a table.
    """
    training_mask = plan.assignment.select_training_rows(fold)
    is_final = fold == plan.assignment.fold_count
    if neighbors is None:
        model, classify = _fit_on_table(plan, training_mask, raise_if_cancelled)
    else:
        model, classify = _fit_on_fusion(plan, training_mask, neighbors, raise_if_cancelled)
    if not is_final:
        return FoldResult(predictions=classify(~training_mask), trees=model.learner.list_trees())
    predictions = None if plan.assignment.fold_count else classify(training_mask)
    return FoldResult(predictions=predictions, model=model)


def _fit_on_table(
    plan: TrainingPlan, training_mask: Mask, raise_if_cancelled: Callable[[], None]
) -> tuple[FittedModel, Callable[[Mask], PredictionBatch]]:
    """Return the model, and a function that classifies its training rows or its held-out rows."""
    data = plan.training_data.take(training_mask)
    trained = LearnerTrainer(plan, data, training_mask, raise_if_cancelled).train()
    learner = trained.learner
    decision = _choose_decision_rule(plan, trained.probabilities, data.target.labels)
    if plan.spec.sensitivity is not None and learner.list_trees():
        # A tree has few distinct probabilities. The inner trees' threshold may lie just above
        # that of a leaf and exclude all of it, so the training rows must reach the target too.
        in_sample = learner.classify(data.values, decision, trained.subspace_indices)
        in_sample_rule = _choose_decision_rule(plan, in_sample.probabilities, data.target.labels)
        decision = min(decision, in_sample_rule, key=attrgetter("threshold"))
    model = FittedModel(learner=learner, decision=decision)

    def classify(row_mask: Mask) -> PredictionBatch:
        if np.array_equal(row_mask, training_mask):
            return model.classify_records(data.values, trained.subspace_indices)
        records = plan.values[row_mask]
        return model.classify_records(records, learner.assign_subspaces(records, data.values))

    return model, classify


def _fit_on_fusion(
    plan: TrainingPlan,
    training_mask: Mask,
    neighbors: FoldNeighbors,
    raise_if_cancelled: Callable[[], None],
) -> tuple[FittedModel, Callable[[Mask], PredictionBatch]]:
    """Return the model, and a function that classifies the rows in a mask."""
    summaries = plan.values[:, :0] if plan.spec.method == "knn" else plan.values
    labeled = LabeledNeighbors.from_lists(neighbors.lists, plan.assignment.labels)
    target = plan.training_data.target.take(training_mask)
    vote = KnnVote.fit(target, labeled.take(training_mask), k=plan.spec.k)
    values = np.column_stack([summaries, vote.predict(labeled)])
    data = replace(plan.training_data, values=values, categorical=np.zeros(values.shape[1], bool))
    trainer = LearnerTrainer(plan, data.take(training_mask), training_mask, raise_if_cancelled)
    trained = trainer.train()
    decision = _choose_decision_rule(plan, trained.probabilities, target.labels)
    model = FittedModel(
        learner=trained.learner, decision=decision, vote=vote, weights=neighbors.weights
    )

    def classify(row_mask: Mask) -> PredictionBatch:
        return model.classify_with_neighbors(summaries[row_mask], labeled.take(row_mask))

    return model, classify


def _choose_decision_rule(
    plan: TrainingPlan, probabilities: Floats | None, labels: Indices
) -> DecisionRule:
    """Return the spec's rule. `sensitivity` sets the threshold from `probabilities`."""
    threshold, positive = plan.spec.threshold, plan.assignment.positive
    if plan.spec.sensitivity is not None:
        assert probabilities is not None
        positives = probabilities[labels == positive, positive].round(PROBABILITY_DIGITS)
        threshold = find_threshold(plan.spec.sensitivity, positives)
    return DecisionRule(costs=plan.costs.tolist(), positive=positive, threshold=threshold)
