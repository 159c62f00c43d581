"""The options of a request for a classifier."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec, resolve_record_element
from simfuse.core.similarity_space.plane import WantedBoundaries
from simfuse.core.similarity_space.record_plane import MinkowskiOrder
from simfuse.core.utils.base_model import Model, get_non_default_options, validate_method_options
from simfuse.errors import Invalid

Method = Literal["tree", "2dss", "knn", "boosted", "auto"]
Probability = Annotated[float, Field(ge=0, le=1)]

METHODS_BY_OPTION = {
    **dict.fromkeys(("trials", "min_cases", "confidence"), ("tree", "2dss")),
    **dict.fromkeys(("space", "boundaries", "p", "fences", "support", "specialists"), ("2dss",)),
    "fusion": ("knn", "boosted", "auto"),
}


class ClassifierSpec(Model):
    """The label to predict, the inputs, the method and the cross-validation options."""

    label: str = Field(description="The label element to predict")
    method: Method = "auto"
    element: str | None = Field(default=None, description="The structured element to learn from")
    fusion: str | None = Field(default=None, min_length=1, description="The fusion to learn from")
    objects: list[str] | None = Field(default=None, description="Train on these objects only")
    folds: int = Field(default=10, ge=0, le=50, description="0 skips the evaluation")
    group: str | None = Field(default=None, description="A label whose objects share a fold")
    seed: int = Field(default=0, ge=0, le=2**31 - 1)

    positive: str | None = Field(default=None, description="The positive class")
    threshold: Probability | None = Field(
        default=None, description="Predict `positive` at or above this probability"
    )
    sensitivity: Probability | None = Field(
        default=None, description="Choose the threshold that reaches this sensitivity"
    )
    costs: dict[str, Annotated[float, Field(ge=0.001, le=1000)]] = Field(
        default={}, description="The cost of misclassifying each class; 1 by default"
    )

    ignore: list[str] = Field(
        default=[],
        description="Inputs to exclude: fields of `element`, or a fusion's `element` or "
        "`element.field`",
    )
    retrospective: bool = Field(
        default=False,
        description="Train even if the span or the number of observations predicts `label`",
    )
    clean: bool = Field(
        default=False,
        description="Drop ordinal fields and those over 10% missing, then incomplete records",
    )

    trials: int = Field(default=1, ge=1, le=100, description="Rounds of boosting for a tree")
    min_cases: int = Field(
        default=2,
        ge=1,
        le=10**6,
        description="The minimum number of objects in two branches of each split",
    )
    confidence: float = Field(
        default=0.15, ge=0.001, le=0.999, description="The pruning confidence; lower prunes more"
    )

    space: str | None = Field(default=None, description="A space whose settings are the defaults")
    boundaries: WantedBoundaries | Literal["auto"] | None = None
    p: MinkowskiOrder | None = None
    fences: bool | None = Field(default=None, description="Exclude suspect values from the ranges")
    support: int | None = Field(default=None, ge=1, le=10**9)
    specialists: Literal["better", "always"] = "better"

    k: int | None = Field(
        default=None, ge=1, le=1000, description="The number of neighbours that vote"
    )
    learn_weights: bool = Field(
        default=False, description="Learn the elements' weights from `label`"
    )

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        validate_method_options(self, self.method, METHODS_BY_OPTION)
        explicit_options = get_non_default_options(self)
        if self.method == "knn" and self.fusion is None:
            raise ValueError("the method knn needs a `fusion`")
        if self.fusion is None and (conflicts := explicit_options & {"k", "learn_weights"}):
            raise ValueError(f"`{min(conflicts)}` needs a `fusion`")
        if self.fusion is not None and (conflicts := explicit_options & {"element", "clean"}):
            raise ValueError(f"`{min(conflicts)}` is for a table, and cannot go with `fusion`")
        if len(explicit_options & {"threshold", "sensitivity", "costs"}) > 1:
            raise ValueError("give only one of `threshold`, `sensitivity` and `costs`")
        if self.folds == 1:
            raise ValueError("`folds` is 0, to skip the evaluation, or at least 2; received 1")
        if self.group == self.label:
            raise ValueError(f"`group` cannot be the label that is predicted, {self.label!r}")
        return self

    def resolve_names(self, schemas: Mapping[str, Schema]) -> Self:
        """Return a copy with `element` filled in, and `objects` and `ignore` sorted.

        Raise `Invalid` if `label`, `group` or `element` names no suitable element of `schemas`.
        """
        labels = sorted(name for name, schema in schemas.items() if get_codec(schema.type).is_label)
        for parameter, name in (("label", self.label), ("group", self.group)):
            if name is not None and name not in labels:
                cause = "is an input, not a label" if name in schemas else "is not a label element"
                source = "The fusion was computed with" if self.fusion else "The dataset has"
                raise Invalid(f"{parameter}: {name!r} {cause}. {source} the labels {labels}.")
        element = None if self.fusion else resolve_record_element(schemas, self.element)
        objects = None if self.objects is None else sorted(set(self.objects))
        ignore = sorted(set(self.ignore))
        return self.model_copy(update={"element": element, "objects": objects, "ignore": ignore})
