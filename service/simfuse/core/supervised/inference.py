"""Predictions and evaluations for stored and new objects, in the form that the API returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, NotRequired, TypedDict

import numpy as np
from pydantic import Field

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.schema import Schema
from simfuse.core.fusion.cohort_support import NO_SUPPORT, Support
from simfuse.core.preprocessing.time_window import TimeBound
from simfuse.core.similarity_space.pair_counts import SUBSPACES, C
from simfuse.core.supervised.classifier import Classifier
from simfuse.core.supervised.cross_validation import MAX_CLASSES, encode_labels
from simfuse.core.supervised.fitted_model import FittedModel
from simfuse.core.supervised.predictions import PredictionBatch
from simfuse.core.supervised.results import ModelScores
from simfuse.core.supervised.trees.rules import Rule
from simfuse.core.utils.array_types import Indices
from simfuse.core.utils.caching import locked_cached_property
from simfuse.errors import Invalid, OverLimit

NO_INDEX_WARNING = "It has no index date, so the fusion's window cannot be placed."


class Voter(TypedDict):
    """A training object that voted on a prediction."""

    id: str
    label: str
    distance: float


class PredictionNotes(TypedDict, total=False):
    """The fields of a prediction that only a new object has."""

    observed_to: float | str | None
    warning: str | None


class Prediction(PredictionNotes):
    """One object's predicted class. `label` is null if the object has no index date."""

    id: str
    label: str | None
    probabilities: dict[str, float] | None
    subspace: NotRequired[str | None]
    outlier: NotRequired[Annotated[bool, Field(default=False)]]
    in_sample: NotRequired[Annotated[bool, Field(default=False)]]
    support: Support
    rule: NotRequired[Rule | None]
    neighbors: NotRequired[list[Voter] | None]


class NewObjectScores(ModelScores):
    """The metrics on new objects, with the numbers of objects that need attention."""

    skipped: int
    in_sample: int
    warned: int
    unsupported: int


@dataclass(frozen=True)
class NewObjectPredictions:
    """The predictions for those new objects that can be classified, in the order of `ids`."""

    ids: Sequence[str]
    batch: PredictionBatch
    supports: list[Support]
    notes: list[PredictionNotes]


@dataclass(frozen=True)
class Predictor(ABC):
    """A classifier that is ready to predict. `threshold`, if set, overrides the trained one."""

    classifier: Classifier
    threshold: float | None

    @property
    @abstractmethod
    def stored_ids(self) -> Sequence[str]:
        """The sorted ids that `predict_stored` accepts."""

    @property
    @abstractmethod
    def schemas(self) -> Mapping[str, Schema]:
        """The schemas with which new objects must be parsed."""

    @property
    @abstractmethod
    def element_names(self) -> list[str]:
        """The elements that the classifier reads."""

    @property
    @abstractmethod
    def comparison_count(self) -> int:
        """The number of stored objects with which each new object is compared."""

    @abstractmethod
    def _list_used_fields(self) -> dict[str, list[str]]:
        """Return the fields that a prediction reads, by structured element."""

    @abstractmethod
    def _classify_stored(self, ids: Sequence[str]) -> PredictionBatch:
        """Apply the final model to the stored objects with the sorted `ids`."""

    @abstractmethod
    def _assess_stored(self, ids: Sequence[str], batch: PredictionBatch) -> list[Support]:
        """Return the support of the predictions `batch` for stored objects."""

    @abstractmethod
    def _classify_new(self, queries: Cohort, to: TimeBound | None) -> NewObjectPredictions:
        """Apply the final model to new objects, using their data up to the time `to`."""

    def predict_stored(self, ids: Sequence[str]) -> list[Prediction]:
        """Return a prediction for each stored object: out of fold, if it is a training object.

        Raise `NotFound` for an id that is not in `stored_ids`.
        """
        classifier = self.classifier
        training_ids = [id_ for id_ in ids if id_ in classifier.row_by_id]
        rows = np.array([classifier.row_by_id[id_] for id_ in training_ids], dtype=np.intp)
        batch = classifier.predictions.take(rows)
        if self.threshold is not None:
            labels = self._model.decision.choose_labels(batch.probabilities)
            batch = batch.model_copy(update={"labels": labels})
        fold_indices = classifier.fold_indices[rows] if classifier.fold_count else None
        supports = self._assess_stored(training_ids, batch)
        predictions = self._format_batch(training_ids, batch, supports, fold_indices)
        if other_ids := sorted(set(ids) - predictions.keys()):
            batch = self._classify_stored(other_ids)
            supports = self._assess_stored(other_ids, batch)
            predictions |= self._format_batch(other_ids, batch, supports)
        return [predictions[id_] for id_ in ids]

    def predict_new(
        self, queries: Cohort, *, to: TimeBound | None = None, anonymous: bool = False
    ) -> list[Prediction]:
        """Return a prediction for each new object.

        With `anonymous`, an id is never taken to mean the stored object of the same id.
        """
        cohort = _anonymize_ids(queries) if anonymous else queries
        new = self._classify_new(cohort, to)
        predictions = self._format_batch(new.ids, new.batch, new.supports)
        for id_, notes in zip(new.ids, new.notes, strict=True):
            predictions[id_] = {**predictions[id_], **notes}
        no_index: Prediction = {
            "id": "",
            "label": None,
            "probabilities": None,
            "warning": NO_INDEX_WARNING,
            "support": NO_SUPPORT,
        }
        return [
            {**predictions.get(internal_id, no_index), "id": id_}
            for id_, internal_id in zip(queries.ids, cohort.ids, strict=True)
        ]

    def evaluate_new(
        self, queries: Cohort, *, to: TimeBound | None = None, anonymous: bool = False
    ) -> NewObjectScores:
        """Return the metrics on the labeled new objects. An unseen class counts as an error."""
        classifier, label = self.classifier, self.classifier.label
        cohort = _anonymize_ids(queries) if anonymous else queries
        class_names = cohort.get_labels(label) if label in cohort.elements else [None] * len(cohort)
        if not set(class_names) & set(classifier.classes):
            raise Invalid(
                f"No object has one of the classes of {label!r}, which are {classifier.classes}. "
                f"With a wide table, send label={label}."
            )
        labeled_mask = np.array([name is not None for name in class_names], dtype=bool)
        new = self._classify_new(cohort.filter_objects(labeled_mask), to)
        if not new.ids:
            raise Invalid("No labelled object has the fusion's index date.")
        true_names = [str(class_names[row]) for row in cohort.get_indices(new.ids)]
        classes = classifier.classes + sorted(set(true_names) - set(classifier.classes))
        if len(classes) > 2 * MAX_CLASSES:
            raise OverLimit(
                f"label: {label!r} has {len(classes)} classes with those of the request; the "
                f"limit is {2 * MAX_CLASSES}. Check that the right column is sent as the label."
            )
        return {
            **self._model.score_predictions(new.batch, encode_labels(true_names, classes), classes),
            "skipped": len(cohort) - len(new.ids),
            "in_sample": sum(id_ in classifier.row_by_id for id_ in new.ids),
            "warned": sum(notes.get("warning") is not None for notes in new.notes),
            "unsupported": sum(not support["sufficient"] for support in new.supports),
        }

    def find_unused_fields(self, queries: Cohort) -> list[str]:
        """Return each `element.field` of `queries` that is not read, such as a misspelled one."""
        return [
            f"{element}.{field}"
            for element, used in self._list_used_fields().items()
            for field in sorted(set(queries.elements[element].tuples["field"].unique()) - set(used))
        ]

    @locked_cached_property
    def _model(self) -> FittedModel:
        """The final model, with `threshold` applied."""
        model = self.classifier.model
        if self.threshold is None:
            return model
        if model.decision.positive is None:
            raise Invalid(
                f"threshold: {self.threshold} cannot be applied, because this classifier has "
                "several classes and no `positive` one."
            )
        decision = model.decision.model_copy(update={"threshold": self.threshold})
        return model.model_copy(update={"decision": decision})

    def _format_batch(
        self,
        ids: Sequence[str],
        batch: PredictionBatch,
        supports: list[Support],
        fold_indices: Indices | None = None,
    ) -> dict[str, Prediction]:
        """Return the rows of `batch` by id.

        `fold_indices` has the fold whose model made each prediction, or is None for the final one.
        """
        classifier, classes = self.classifier, self.classifier.classes
        training_ids, training_labels = classifier.ids, classifier.labels

        @cache
        def get_rule(fold: int, tree: int, leaf: int) -> Rule:
            if fold < 0:
                return classifier.describe_leaf(classifier.trees[tree], leaf)
            return {**classifier.describe_leaf(classifier.fold_trees[fold][tree], leaf), "id": None}

        predictions = {}
        for row, probabilities in enumerate(batch.probabilities.tolist()):
            subspace = None if batch.subspaces is None else int(batch.subspaces[row])
            prediction: Prediction = {
                "id": ids[row],
                "label": classes[batch.labels[row]],
                "probabilities": dict(zip(classes, probabilities, strict=True)),
                "subspace": None if subspace is None else SUBSPACES[subspace],
                "outlier": subspace == C,
                "in_sample": fold_indices is None and ids[row] in classifier.row_by_id,
                "support": supports[row],
            }
            if batch.rules is not None:
                fold = -1 if fold_indices is None else fold_indices[row]
                prediction["rule"] = get_rule(fold, *batch.rules[row])
            if batch.neighbors is not None and batch.distances is not None:
                prediction["neighbors"] = [
                    {
                        "id": training_ids[voter],
                        "label": classes[training_labels[voter]],
                        "distance": distance,
                    }
                    for voter, distance in zip(
                        batch.neighbors[row].tolist(), batch.distances[row], strict=True
                    )
                    if voter >= 0
                ]
            predictions[ids[row]] = prediction
        return predictions


def _anonymize_ids(cohort: Cohort) -> Cohort:
    """Return the same objects with ids that no stored object can have."""
    return Cohort([f"\0{id_}" for id_ in cohort.ids], cohort.elements)
