"""The state that all folds of a classifier share: training objects, features and folds."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.schema import Schema
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.weight_learning import validate_class_count
from simfuse.core.parsing.canonical_values import to_boolean
from simfuse.core.similarity_space.record_plane import require_both_axes
from simfuse.core.supervised.evaluation.follow_up_leakage import (
    FollowUpEvidence,
    find_follow_up_evidence,
)
from simfuse.core.supervised.features import (
    SummaryFeatures,
    TableFeatures,
    select_measured_elements,
    validate_label_not_fused,
)
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.supervised.targets import ClassTarget
from simfuse.core.supervised.training_data import (
    TrainingData,
    assign_stratified_group_folds,
    restrict_order,
)
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import Array
from simfuse.errors import Invalid, OverLimit

MAX_CLASSES = 100


class FoldAssignment(Model):
    """The training objects, with their labels, groups and folds.

    The model of fold `n` is fitted without that fold. The final model has the index `fold_count`
    and is fitted on all objects.
    """

    ids: list[str]
    classes: list[str]
    positive: int | None
    labels: Array
    groups: Array
    hash_order: Array = Field(alias="by_hash")  # the rows, sorted by the hash of their id
    fold_count: int = Field(alias="folds")
    fold_indices: Array = Field(alias="fold_of")  # -1 if there are no folds

    @classmethod
    def from_cohort(cls, cohort: Cohort, spec: ClassifierSpec, training_mask: Mask) -> Self:
        """Assign the objects in `training_mask`, all of which must have a label.

        Raise `Invalid` or `OverLimit` if their classes or groups do not fit `spec`.
        """
        rows = np.flatnonzero(training_mask)
        class_names = np.array(cohort.get_labels(spec.label), dtype=object)[rows].tolist()
        validate_class_count(spec.label, class_names)
        classes = sorted(set(class_names))
        if len(classes) > MAX_CLASSES:
            raise OverLimit(
                f"label: {spec.label!r} has {len(classes)} classes; the limit is {MAX_CLASSES}. "
                "A measurement or an id cannot be a label."
            )
        labels = encode_labels(class_names, classes)
        groups = _encode_groups(cohort, spec.group, rows)
        fold_count = min(spec.folds, len(np.unique(groups)))
        if fold_count == 1:
            raise Invalid(
                f"group: all objects have one value of {spec.group!r}, and cross-validation "
                "needs at least two groups."
            )
        for name in sorted({*spec.costs, spec.positive or classes[0]} - set(classes)):
            parameter = "costs" if name in spec.costs else "positive"
            raise Invalid(
                f"{parameter}: {name!r} is not one of the classes of {spec.label!r}: {classes}."
            )
        if fold_count:
            fold_indices = assign_stratified_group_folds(
                labels, groups, fold_count=fold_count, seed=spec.seed
            )
        else:
            fold_indices = np.full(len(rows), -1)
        return cls(
            ids=[cohort.ids[row] for row in rows.tolist()],
            classes=classes,
            positive=_choose_positive_class(spec, classes, labels),
            labels=labels,
            groups=groups,
            hash_order=restrict_order(cohort.indices_by_hash, training_mask),
            fold_count=fold_count,
            fold_indices=fold_indices,
        )

    @classmethod
    def from_fusion(cls, fusion: Fusion, spec: ClassifierSpec) -> Self:
        """Assign the fusion's labeled objects. Raise `Invalid` if the label is also an input."""
        validate_label_not_fused(fusion, spec)
        return cls.from_cohort(fusion.cohort, spec, _select_labeled(fusion.cohort, spec))

    def select_training_rows(self, fold: int) -> Mask:
        """Return the rows on which the model of `fold` is fitted."""
        training_mask: Mask = self.fold_indices != fold
        return training_mask

    def list_warnings(self) -> list[str]:
        """Return a warning if some classes are too rare to occur in every fold."""
        rare_count = int((np.bincount(self.labels) < self.fold_count).sum())
        if not rare_count:
            return []
        return [
            f"{rare_count} of the {len(self.classes)} classes have fewer objects than there are "
            "folds, so their scores are uncertain."
        ]


class TrainingPlan(Model):
    """The spec, features and folds that all models of one classifier share."""

    spec: ClassifierSpec
    assignment: FoldAssignment = Field(alias="roster")
    features: TableFeatures | SummaryFeatures = Field(alias="inputs", discriminator="kind")
    values: Array  # [training object, feature]
    schemas: dict[str, Schema] = {}  # of a table and its label; a fusion stores its own
    dropped_count: int = Field(default=0, alias="dropped")  # the records removed by `spec.clean`
    follow_up_evidence: list[FollowUpEvidence] = []
    uncut: dict[str, int] = {}  # the fusion's untimed inputs, without `spec.ignore`

    @classmethod
    def from_table(cls, cohort: Cohort, spec: ClassifierSpec) -> Self:
        """Prepare the training on the structured element `spec.element`."""
        training_mask = labeled_mask = _select_labeled(cohort, spec)
        table = TableFeatures.fit(cohort, spec, labeled_mask=labeled_mask)
        if spec.method == "2dss":
            require_both_axes(table.categorical)
        if spec.clean:
            training_mask = labeled_mask & ~np.isnan(table.values).any(axis=1)
        assignment = FoldAssignment.from_cohort(cohort, spec, training_mask)
        element = cohort.elements[table.element].filter_tuples(pl.col("field").is_in(table.names))
        evidence = find_follow_up_evidence(
            [element],
            None,
            rows=np.flatnonzero(training_mask),
            labels=assignment.labels,
            groups=assignment.groups,
        )
        return cls(
            spec=spec,
            assignment=assignment,
            follow_up_evidence=evidence,
            features=table,
            values=table.values[training_mask],
            schemas={name: cohort.elements[name].schema for name in (table.element, spec.label)},
            dropped_count=int(labeled_mask.sum() - training_mask.sum()),
        )

    @classmethod
    def from_fusion(cls, fusion: Fusion, spec: ClassifierSpec) -> Self:
        """Prepare the training on `fusion`, from which `spec.ignore` is already excluded."""
        assignment = FoldAssignment.from_fusion(fusion, spec)
        summaries, values = SummaryFeatures.fit(fusion, spec.ignore)
        return cls(
            spec=spec,
            assignment=assignment,
            features=summaries,
            values=values[fusion.cohort.get_indices(assignment.ids)],
            follow_up_evidence=find_fusion_evidence(fusion, assignment),
            uncut=fusion.snapshot.count_uncut(),
        )

    @locked_cached_property
    def training_data(self) -> TrainingData:
        """The features, labels and groups of all training objects."""
        target = ClassTarget(self.assignment.labels, len(self.assignment.classes))
        return TrainingData(self.values, self.features.categorical, target, self.assignment.groups)

    @property
    def nbytes(self) -> int:
        """The size for cache accounting. `TableFeatures` holds a second copy of `values`."""
        return 2 * self.values.nbytes

    @property
    def costs(self) -> Floats:
        """The cost of misclassifying an object of each class."""
        return np.array([self.spec.costs.get(name, 1.0) for name in self.assignment.classes])


def find_fusion_evidence(fusion: Fusion, assignment: FoldAssignment) -> list[FollowUpEvidence]:
    """Return how well the extent of the fusion's measured data predicts the training labels."""
    return find_follow_up_evidence(
        select_measured_elements(fusion).values(),
        fusion.spec.time,
        rows=fusion.cohort.get_indices(assignment.ids),
        labels=assignment.labels,
        groups=assignment.groups,
    )


def encode_labels(class_names: Sequence[str], classes: Sequence[str]) -> Indices:
    """Return the index in `classes` of each of `class_names`."""
    index_by_name = {name: index for index, name in enumerate(classes)}
    return np.array([index_by_name[name] for name in class_names], dtype=np.intp)


def _select_labeled(cohort: Cohort, spec: ClassifierSpec) -> Mask:
    """Return the objects that have the label, restricted to `spec.objects` if that is set."""
    labeled_mask = cohort.elements[spec.label].present
    if spec.objects is not None:
        if unknown := [id_ for id_ in spec.objects if id_ not in cohort.index_by_id]:
            raise Invalid(f"objects: {len(unknown)} are unknown, such as {unknown[0]!r}.")
        labeled_mask = labeled_mask & cohort.get_id_mask(spec.objects)
    if not labeled_mask.any():
        validate_class_count(spec.label, [])
    return labeled_mask


def _encode_groups(cohort: Cohort, group_label: str | None, rows: Indices) -> Indices:
    """Return a group number for each of `rows`. An object without a group forms its own."""
    groups = np.arange(len(cohort))
    if group_label is not None:
        element = cohort.elements[group_label]
        groups[element.owners] = len(cohort) + element.tuples["text"].rank("dense").to_numpy()
    return groups[rows]


def _choose_positive_class(spec: ClassifierSpec, classes: list[str], labels: Indices) -> int | None:
    """Return `spec.positive`, or else, of two classes, the one that means true or the rarer."""
    if spec.positive is not None:
        return classes.index(spec.positive)
    if len(classes) > 2:
        if spec.threshold is not None or spec.sensitivity is not None:
            raise Invalid(
                f"positive: {spec.label!r} has {len(classes)} classes, so a threshold needs "
                "`positive` to name one."
            )
        return None
    booleans = pl.DataFrame({"name": classes}).select(to_boolean(pl.col("name")))[:, 0].to_list()
    if set(booleans) == {True, False}:
        return booleans.index(True)
    return int(np.bincount(labels).argmin())
