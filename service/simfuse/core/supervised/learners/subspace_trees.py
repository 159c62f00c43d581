"""The 2DSS classifier: a general tree, and a specialist tree for each similarity subspace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self, override

import numpy as np
from pydantic import Field

from simfuse.core.similarity_space.pair_counts import (
    SUBSPACES,
    A,
    B,
    D,
    compute_default_support,
    compute_subspaces,
    count_new_partners,
    count_partners,
)
from simfuse.core.similarity_space.plane import (
    Boundaries,
    WantedBoundaries,
    compute_percentile_boundaries,
)
from simfuse.core.similarity_space.record_plane import MinkowskiOrder, Ranges, SuspectSummary
from simfuse.core.supervised.learners.base import Learner
from simfuse.core.supervised.learners.tree_ensemble import GENERAL_MODEL, TreeEnsemble
from simfuse.core.supervised.predictions import DecisionRule, PredictionBatch
from simfuse.core.supervised.results import (
    LearnerDescription,
    RoutingScores,
    SubspaceScores,
)
from simfuse.core.supervised.training_data import TrainingData
from simfuse.core.supervised.trees.tree import NamedTree
from simfuse.core.utils.array_types import Floats, Indices, Mask

# (numeric, categorical). The default is first, so that it is chosen in a tie.
BOUNDARY_PERCENTILES = ((95, 95), (99, 99), (99.8, 95), (99, 80), (80, 99), (80, 80), (99.8, 99.8))
# A specialist must exceed the general model by this many standard errors of a sign test, because
# trying several boundaries and subspaces makes smaller gains likely by chance.
MIN_SPECIALIST_Z_SCORE = 2.0

# Fits trees on the given columns, or on all of them for None.
FitTrees = Callable[[TrainingData, Indices | None], TreeEnsemble]


class SubspaceTrees(Learner):
    """A learner that routes each row to its subspace's specialist, if that is active.

    `trees` has the general model, and a specialist for each subspace that had training rows.
    """

    reads_training_records: ClassVar[bool] = True
    stores_training_values: ClassVar[bool] = True

    kind: Literal["routed"] = "routed"
    ranges: Ranges
    boundaries: Boundaries
    support: int
    trees: dict[str, TreeEnsemble]
    active_specialists: list[str] = Field(alias="serving")

    @override
    def predict(self, values: Floats) -> Floats:
        """Return the general model's probabilities. `classify` applies the specialists."""
        return self.trees[GENERAL_MODEL].predict(values)

    @override
    def compute_importance(self, field_count: int) -> Floats:
        return self.trees[GENERAL_MODEL].compute_importance(field_count)

    @override
    def assign_subspaces(self, values: Floats, training_values: Floats) -> Indices:
        """Return each row's subspace, from its partners among `training_values`."""
        plane, queries = self.ranges.build_plane(training_values), self.ranges.pack_records(values)
        return compute_subspaces(
            count_new_partners(plane, [self.boundaries], queries)[0], self.support
        )

    @override
    def classify(
        self, values: Floats, decision: DecisionRule, subspace_indices: Indices | None = None
    ) -> PredictionBatch:
        assert subspace_indices is not None
        subspace_names = np.array(SUBSPACES)[subspace_indices]
        general = self.predict(values)
        specialist = general.copy()
        for name in self.trees.keys() - {GENERAL_MODEL}:
            row_mask = subspace_names == name
            specialist[row_mask] = self.trees[name].predict(values[row_mask])
        uses_specialist = np.isin(subspace_names, self.active_specialists)
        batch = decision.build_batch(np.where(uses_specialist[:, None], specialist, general))
        model_names = np.where(uses_specialist, subspace_names, GENERAL_MODEL)
        return PredictionBatch(
            probabilities=batch.probabilities,
            labels=batch.labels,
            rules=self._find_rules(values, batch.labels, model_names),
            subspaces=subspace_indices,
            general_labels=decision.build_batch(general).labels,
            specialist_labels=decision.build_batch(specialist).labels,
            uses_specialist=uses_specialist,
        )

    @override
    def list_trees(self) -> list[NamedTree]:
        return [tree for name in self._active_models for tree in self.trees[name].list_trees(name)]

    @override
    def describe_parameters(self) -> LearnerDescription:
        return {"boundaries": self.boundaries.model_dump(), "support": self.support}

    @override
    def describe_suspects(
        self, records: Floats, ids: Sequence[str], field_names: Sequence[str]
    ) -> SuspectSummary:
        return self.ranges.describe_suspects(records, ids, field_names)

    @override
    def score_routing(self, batch: PredictionBatch, true_labels: Indices) -> RoutingScores:
        assert batch.uses_specialist is not None
        assert batch.general_labels is not None
        assert batch.specialist_labels is not None
        is_general_correct = batch.general_labels == true_labels
        is_specialist_correct = batch.specialist_labels == true_labels
        scores: dict[str, SubspaceScores] = {}
        for index, name in enumerate(SUBSPACES):
            row_mask = np.asarray(batch.subspaces == index)
            specialist_accuracy = _compute_fraction(is_specialist_correct, row_mask)
            scores[name] = SubspaceScores(
                coverage=float(row_mask.mean()),
                accuracy=_compute_fraction(batch.labels == true_labels, row_mask),
                general_accuracy=_compute_fraction(is_general_correct, row_mask),
                specialist_accuracy=None if name == "C" else specialist_accuracy,
                specialist_share=_compute_fraction(batch.uses_specialist, row_mask),
                specialist_used=name in self.active_specialists,
            )
        return {"general_accuracy": float(np.mean(is_general_correct)), "subspaces": scores}

    @override
    def prune_values(self, remaining_values: Floats) -> Self:
        return self.model_copy(update={"ranges": self.ranges.prune_origins(remaining_values)})

    @property
    def _active_models(self) -> list[str]:
        return [GENERAL_MODEL, *self.active_specialists]

    def _find_rules(self, values: Floats, labels: Indices, model_names: np.ndarray) -> Indices:
        """Return each row's (tree, leaf) in its model, where tree indexes `list_trees()`."""
        rules, tree_offset = np.empty((len(values), 2), dtype=np.intp), 0
        for name in self._active_models:
            row_mask = model_names == name
            rules[row_mask] = self.trees[name].find_rules(values[row_mask], labels[row_mask])
            rules[row_mask, 0] += tree_offset
            tree_offset += len(self.trees[name].trees)
        return rules


def _compute_fraction(flags: Mask, row_mask: Mask) -> float | None:
    """Return the fraction of `flags` that are set within `row_mask`, or None if it is empty."""
    return float(flags[row_mask].mean()) if row_mask.any() else None


@dataclass(frozen=True)
class _BoundaryTrial:
    """The result of inner cross-validation for one choice of boundaries."""

    active_subspaces: list[int]
    gain: float
    probabilities: Floats


def fit_subspace_trees(
    data: TrainingData,
    *,
    fit_trees: FitTrees,
    costs: Floats,
    hash_order: Indices,
    p: MinkowskiOrder,
    fenced_mask: Mask,
    boundaries: WantedBoundaries | Literal["auto"],
    support: int | None,
    force_specialists: bool,
    seed: int,
) -> tuple[SubspaceTrees, Floats, Indices]:
    """Return the model, and each row's out-of-fold probabilities and subspace.

    `hash_order` sorts the rows by the hash of their id. `fenced_mask` selects the fields whose
    suspect values are excluded from the ranges. Subspaces do not depend on the labels, so the
    inner folds share one count of partners.
    """
    ranges = Ranges.fit(data.values, data.categorical, p=p, fenced=fenced_mask)
    plane = ranges.build_plane(data.values)
    reference = ranges.select_reference(data.values, hash_order)
    if boundaries == "auto":
        candidates = compute_percentile_boundaries(plane, reference, BOUNDARY_PERCENTILES)
    else:
        candidates = [boundaries.fill_defaults(compute_percentile_boundaries(plane, reference)[0])]
    support = support or compute_default_support(len(data))
    assignments = compute_subspaces(count_partners(plane, candidates), support)

    general = data.predict_out_of_fold(lambda subset: fit_trees(subset, None).predict, seed)
    trials = [
        _evaluate_boundaries(
            data,
            subspace_indices,
            general,
            fit_trees=fit_trees,
            costs=costs,
            force_specialists=force_specialists,
            seed=seed,
        )
        for subspace_indices in assignments
    ]
    best = int(np.argmax([trial.gain for trial in trials]))
    specialists = _fit_specialists(data, assignments[best], fit_trees)
    model = SubspaceTrees(
        ranges=ranges,
        boundaries=candidates[best],
        support=support,
        trees={GENERAL_MODEL: fit_trees(data, None)}
        | {SUBSPACES[index]: specialist for index, specialist in specialists.items()},
        active_specialists=[
            SUBSPACES[index] for index in trials[best].active_subspaces if index in specialists
        ],
    )
    return model, trials[best].probabilities, assignments[best]


def _fit_specialists(
    data: TrainingData, subspace_indices: Indices, fit_trees: FitTrees
) -> dict[int, TreeEnsemble]:
    """Fit A on all fields, B on the numeric and D on the categorical ones, if they have rows."""
    fields = {A: None, B: np.flatnonzero(~data.categorical), D: np.flatnonzero(data.categorical)}
    return {
        subspace: fit_trees(data.take(subspace_indices == subspace), fields[subspace])
        for subspace in fields
        if (subspace_indices == subspace).any()
    }


def _evaluate_boundaries(
    data: TrainingData,
    subspace_indices: Indices,
    general: Floats,
    *,
    fit_trees: FitTrees,
    costs: Floats,
    force_specialists: bool,
    seed: int,
) -> _BoundaryTrial:
    """Compare the specialists' out-of-fold probabilities with the `general` model's."""
    specialist, labels = general.copy(), data.target.labels
    for training_mask, validation_mask in data.iter_inner_splits(seed):
        models = _fit_specialists(
            data.take(training_mask), subspace_indices[training_mask], fit_trees
        )
        for subspace, model in models.items():
            row_mask = validation_mask & (subspace_indices == subspace)
            specialist[row_mask] = model.predict(data.values[row_mask])

    def compute_utilities(probabilities: Floats) -> Floats:
        is_correct = (probabilities * costs).argmax(axis=1) == labels
        return np.where(is_correct, costs[labels], 0.0)

    gains = compute_utilities(specialist) - compute_utilities(general)
    active_subspaces = [
        subspace
        for subspace in (A, B, D)
        if force_specialists or _is_significant(gains[subspace_indices == subspace])
    ]
    uses_specialist = np.isin(subspace_indices, active_subspaces)
    probabilities = np.where(uses_specialist[:, None], specialist, general)
    return _BoundaryTrial(active_subspaces, gains[uses_specialist].sum(), probabilities)


def _is_significant(gains: Floats) -> bool:
    return bool(gains.sum() > MIN_SPECIALIST_Z_SCORE * np.sqrt(gains @ gains))
