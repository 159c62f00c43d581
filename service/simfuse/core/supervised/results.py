"""The types of a classifier's `result` and of its evaluations."""

from typing import Annotated, NotRequired, TypedDict

from pydantic import Field, with_config

from simfuse.core.similarity_space.record_plane import SuspectSummary


@with_config(extra="allow")
class Scores(TypedDict):
    """The metrics of every evaluation. Means are over the classes that occur."""

    objects: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    auroc: float | None
    auprc: float | None
    brier: float
    majority_accuracy: float
    confusion: Annotated[
        dict[str, dict[str, int]], Field(description="By true class, then predicted")
    ]


class ClassScores(Scores, total=False):
    """The metrics, with those of the positive class if there is one."""

    sensitivity: float | None
    specificity: float | None
    precision: float | None


class SubspaceScores(TypedDict):
    """The metrics of the objects in one subspace. They are null if it has none."""

    coverage: float
    accuracy: float | None
    general_accuracy: float | None
    specialist_accuracy: float | None
    specialist_share: float | None
    specialist_used: bool


class RoutingScores(TypedDict, total=False):
    """The comparison of the specialists with the general model, for the method `2dss`."""

    general_accuracy: float
    subspaces: dict[str, SubspaceScores]


class ModelScores(ClassScores, RoutingScores):
    """All metrics of one batch of predictions."""


class CrossValidationScores(ModelScores):
    """The metrics of the training objects' out-of-fold predictions."""

    folds: int


class LeakingFeature(TypedDict):
    """An input that predicts the label alone, with its held-out accuracy."""

    field: str
    accuracy: float


class FeatureImportance(TypedDict):
    """An input's fraction of the model's total importance."""

    name: str
    share: float


class LearnerDescription(TypedDict, total=False):
    """The fitted parameters that only some methods report."""

    boundaries: dict[str, dict[str, float]]
    support: int
    blend: dict[str, float]


class TrainingDescription(TypedDict):
    """The method, warnings and inputs of a trained classifier."""

    method: str
    label: str
    dropped: int
    threshold: float | None
    warnings: list[str]
    leaks: list[LeakingFeature]
    importance: list[FeatureImportance]
    uncut: NotRequired[dict[str, int]]
    rules: NotRequired[int]
    k: NotRequired[int]
    weights: NotRequired[dict[str, float]]


class ClassifierDescription(TrainingDescription, LearnerDescription):
    """The part of a result that names no class or object, and so is unchanged by an erasure."""

    voters: NotRequired[int]


class ClassifierResult(ClassifierDescription, SuspectSummary):
    """The `result` of a classifier. `evaluation` is null if it was trained with `folds: 0`."""

    objects: int
    classes: dict[str, int]
    positive: str | None
    evaluation: CrossValidationScores | None
