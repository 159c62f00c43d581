"""The `result` of a fusion resource."""

from typing import NotRequired, TypedDict

from simfuse.core.fusion.spec import Store


class SuspectValue(TypedDict):
    """A value outside the fences. `field` is null if the element has no fields or channels."""

    object: str
    field: str | None
    value: float


class FittedChoices(TypedDict):
    """What a fit chose from the data: log scales, and the code systems with a hierarchy."""

    transform: NotRequired[str | dict[str, str]]
    hierarchies: NotRequired[list[str]]


class FusionElementResult(FittedChoices):
    """One element's coverage, scale, mean scaled distance, fitted choices and suspect values."""

    type: str
    coverage: float
    scale: float
    mean: float
    suspect_count: int
    suspects: list[SuspectValue]


class RankedWeight(TypedDict):
    """An element's learned weight, and its fraction of the sum of all weights."""

    element: str
    weight: float
    share: float


class FusionLeftOut(TypedDict):
    """What the spec removed: objects without an index date, untimed values and sparse elements."""

    objects_without_index: int
    untimed: dict[str, int]
    sparse_elements: list[str]


class FusionDrift(TypedDict):
    """How far the cohort has moved from the one on which the scales were fitted.

    `changed` counts objects. `shifts` has the relative change of each element's mean distance.
    """

    refit: bool
    reasons: list[str]
    changed: int
    shifts: dict[str, float]


class FusionResult(TypedDict):
    """A fitted fusion. `ranking` is null without `learn_weights`, and `drift` needs a `base`."""

    objects: int
    store: Store
    weights: dict[str, float]
    ranking: list[RankedWeight] | None
    max_ufm: float
    max_dfm: float
    elements: dict[str, FusionElementResult]
    left_out: FusionLeftOut
    uncut: NotRequired[dict[str, int]]
    drift: NotRequired[FusionDrift]
