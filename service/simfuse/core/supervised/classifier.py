"""A trained classifier, which is stored as one JSON file."""

from collections.abc import Collection, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from simfuse.core.data.schema import Schema
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.similarity_space.record_plane import SuspectSummary
from simfuse.core.supervised.cross_validation import TrainingPlan
from simfuse.core.supervised.description import describe_training
from simfuse.core.supervised.evaluation.metrics import Curves, compute_curves
from simfuse.core.supervised.features import SummaryFeatures, TableFeatures
from simfuse.core.supervised.fitted_model import FittedModel
from simfuse.core.supervised.predictions import PredictionBatch
from simfuse.core.supervised.results import (
    ClassifierDescription,
    ClassifierResult,
    CrossValidationScores,
)
from simfuse.core.supervised.training import FoldResult
from simfuse.core.supervised.trees.rules import Rule, build_rule, list_leaves
from simfuse.core.supervised.trees.tree import NamedTree
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.caching import BoundedCache, locked_cached_property
from simfuse.core.utils.serialization import Array, load_json, save_json
from simfuse.errors import Invalid

CLASSIFIER_FILE = "classifier.json"


class Classifier(Model):
    """The final model, with the training objects and their out-of-fold predictions.

    The arrays and `predictions` have one row for each of `ids`. The rule of a prediction refers to
    the trees of its fold, in `fold_trees`.
    """

    label: str
    fusion: str | None
    classes: list[str]
    features: TableFeatures | SummaryFeatures = Field(alias="inputs", discriminator="kind")
    schemas: dict[str, Schema]  # for parsing the objects of a request
    model: FittedModel = Field(alias="predictor")
    ids: list[str]
    labels: Array
    voter_mask: Array = Field(alias="votes")  # the objects that can be neighbors
    fold_indices: Array = Field(alias="fold_of")
    fold_trees: list[list[NamedTree]]
    predictions: PredictionBatch = Field(alias="answers")
    description: ClassifierDescription

    @classmethod
    def from_folds(
        cls, plan: TrainingPlan, folds: Sequence[FoldResult], *, voters: Indices | None
    ) -> Self:
        """Combine the results of all folds, the final model's last. `voters` is None on a table."""
        assignment, model = plan.assignment, folds[-1].model
        assert model is not None
        predictions = PredictionBatch.from_batches(
            [fold.predictions for fold in folds if fold.predictions is not None]
        )
        description = describe_training(plan, model)
        voter_mask = np.zeros(len(assignment.ids), dtype=bool)
        if voters is not None:
            voter_mask[voters], description["voters"] = True, len(voters)
        return cls(
            label=plan.spec.label,
            fusion=plan.spec.fusion,
            classes=assignment.classes,
            features=plan.features,
            schemas=plan.schemas,
            model=model,
            ids=assignment.ids,
            labels=assignment.labels,
            voter_mask=voter_mask,
            fold_indices=assignment.fold_indices,
            fold_trees=[fold.trees for fold in folds[:-1]],
            predictions=predictions.take(assignment.fold_indices.argsort(kind="stable").argsort()),
            description=description,
        )

    @property
    def fold_count(self) -> int:
        """The number of cross-validation folds, which is 0 if there was no evaluation."""
        return len(self.fold_trees)

    @property
    def table(self) -> TableFeatures:
        """The features of a classifier that was trained on a table."""
        assert isinstance(self.features, TableFeatures)
        return self.features

    @locked_cached_property
    def row_by_id(self) -> dict[str, int]:
        """The row of each training object."""
        return {id_: row for row, id_ in enumerate(self.ids)}

    @locked_cached_property
    def trees(self) -> list[NamedTree]:
        """The final model's trees, if it can be read as rules."""
        return self.model.learner.list_trees()

    @locked_cached_property
    def training_records(self) -> Floats:
        """The table's rows for the training objects."""
        return self.table.get_records(self.ids)

    @locked_cached_property
    def support_models(self) -> BoundedCache[Any]:
        """The models that `supervised.support` derives from the training objects."""
        return BoundedCache()

    def find_voter_rows(self, ids: Sequence[str]) -> Indices:
        """Return each object's training row, or -1 if it cannot be a neighbor."""
        rows = np.fromiter(map(self.row_by_id.get, ids, repeat(-1)), np.intp, len(ids))
        return np.where(np.append(self.voter_mask, False)[rows], rows, -1)

    def build_result(self) -> ClassifierResult:
        """Return the resource's `result`, computed from the objects that are not erased."""
        positive, learner = self.model.decision.positive, self.model.learner
        class_sizes = np.bincount(self.labels, minlength=len(self.classes)).tolist()
        suspects: SuspectSummary = {}
        if learner.reads_training_records:
            suspects = learner.describe_suspects(self.training_records, self.ids, self.table.names)
        return {
            **self.description,
            **suspects,
            "objects": len(self.ids),
            "classes": dict(zip(self.classes, class_sizes, strict=True)),
            "positive": None if positive is None else self.classes[positive],
            "evaluation": self.compute_scores() if self._has_evaluation else None,
        }

    def compute_scores(self) -> CrossValidationScores:
        """Return the out-of-fold metrics. Raise `Invalid` if there are no such predictions."""
        self._require_evaluation()
        scores = self.model.score_predictions(self.predictions, self.labels, self.classes)
        return {"folds": self.fold_count, **scores}

    def compute_curves(self) -> Curves:
        """Return the out-of-fold curves. Raise `Invalid` if there are no such predictions."""
        self._require_evaluation()
        return compute_curves(
            self.labels,
            self.predictions.probabilities,
            classes=self.classes,
            positive=self.model.decision.positive,
        )

    def list_rules(self, start: int, stop: int) -> list[Rule]:
        """Return a slice of the final model's rules. Raise `Invalid` if it has no trees."""
        if not self.trees:
            raise Invalid(
                "Only the methods tree and 2dss have rules, and this classifier's `method` is "
                f"{self.description['method']!r}."
            )
        leaves = [(tree, leaf) for tree in self.trees for leaf in list_leaves(tree.tree)]
        return [self.describe_leaf(tree, leaf) for tree, leaf in leaves[start:stop]]

    def describe_leaf(self, tree: NamedTree, leaf: int) -> Rule:
        """Return the rule of a leaf in one of `trees` or `fold_trees`."""
        columns, decision = self.table.fields.columns, self.model.decision
        return build_rule(tree, leaf, columns=columns, classes=self.classes, decision=decision)

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return a copy without the objects `ids`, and with the same fitted model.

        A class that only these objects had is renamed to a placeholder.
        """
        erased_ids, features = set(ids), self.features

        def select_remaining(object_ids: Sequence[str]) -> Mask:
            return np.array([id_ not in erased_ids for id_ in object_ids], dtype=bool)

        if isinstance(features, TableFeatures):
            features = features.select_objects(select_remaining(features.ids))
        keep_mask = select_remaining(self.ids)
        predictions = self.predictions.take(keep_mask)
        if predictions.neighbors is not None and predictions.distances is not None:
            new_rows = np.append(np.where(keep_mask, keep_mask.cumsum() - 1, -1), -1)
            neighbors = new_rows[predictions.neighbors]
            distances = np.where(neighbors < 0, np.float32(np.inf), predictions.distances)
            predictions = predictions.model_copy(
                update={"neighbors": neighbors, "distances": distances}
            )
        remaining_labels = set(self.labels[keep_mask].tolist())
        changes = {
            "classes": [
                name if label in remaining_labels else f"(erased {label})"
                for label, name in enumerate(self.classes)
            ],
            "features": features,
            "ids": [id_ for id_ in self.ids if id_ not in erased_ids],
            "labels": self.labels[keep_mask],
            "voter_mask": self.voter_mask[keep_mask],
            "fold_indices": self.fold_indices[keep_mask],
            "predictions": predictions,
        }
        # `model_copy` would also copy the cached properties, which hold the erased objects.
        return type(self)(
            **{name: getattr(self, name) for name in type(self).model_fields} | changes
        )

    def prune_values(self, fusion: Fusion | None) -> Self:
        """Remove erased objects' values from the model. `fusion` is the one it was trained on."""
        if not self.model.learner.stores_training_values:
            return self
        if isinstance(self.features, TableFeatures):
            remaining_values = self.features.values
        else:
            assert fusion is not None
            remaining_values = self.features.encode(fusion, fusion.cohort)
        learner = self.model.learner.prune_values(remaining_values)
        return self.model_copy(update={"model": self.model.model_copy(update={"learner": learner})})

    def save(self, directory: Path) -> None:
        """Write `CLASSIFIER_FILE` in `directory`."""
        save_model(directory / CLASSIFIER_FILE, self)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the classifier that `save` wrote in `directory`."""
        return cls.model_validate(load_json(directory / CLASSIFIER_FILE))

    @property
    def _has_evaluation(self) -> bool:
        return bool(self.fold_count and self.ids)

    def _require_evaluation(self) -> None:
        if not self._has_evaluation:
            raise Invalid(
                "The classifier has no held-out predictions: it has "
                f"{self.fold_count} folds and {len(self.ids)} objects. Train it with `folds` of "
                "at least 2."
            )


def save_model(path: Path, model: Model) -> None:
    """Write `model` as JSON, with the format version."""
    save_json(path, model.model_dump(mode="json"))
