"""The options of a fusion."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec, get_measure_class
from simfuse.core.elements.measure import MeasureSettings
from simfuse.core.preprocessing.time_window import Window
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid

Store = Literal["all", "fused", "neighbors", "none"]

# The options that specs stored by release 0.1.0 lack, with the values that reproduce their results.
FORMER_DEFAULTS = {
    "missing_fill": "cohort_mean",
    "default_weight": "equal",
    "transform": "none",
    "codes": "exact",
    "negation": False,
    "date_fields": "absolute",
}
# Where the first paper differs from the defaults, which are the preset `robust`.
PAPER_PRESET = {
    "dtw_length": "sum",
    "scale": "max",
    "fences": False,
    "rank_by": "fm",
    "thresholds": "fixed",
    **FORMER_DEFAULTS,
}


class FusionSpec(Model):
    """The options of a fusion. `preset` sets the defaults of the others."""

    preset: Literal["robust", "paper"] = "robust"
    dtw_length: Literal["root", "sum"] = Field(
        default="root", description="Divide DTW's cost by the lengths under the root, or after it"
    )
    scale: Literal["percentile", "max"] = Field(
        default="percentile", description="What brings each element's distances to [0, 1]"
    )
    fences: bool = Field(default=True, description="Keep suspect values out of the fit")
    rank_by: Literal["expected", "fm"] = Field(
        default="expected", description="The distance that neighbors and clusters use"
    )
    thresholds: Literal["raised", "fixed"] = Field(
        default="raised", description="Raise max_ufm and max_dfm to the cohort's 95th percentiles"
    )
    missing_fill: Literal["object_mean", "cohort_mean"] = Field(
        default="object_mean",
        description="What replaces a missing distance in `expected`: the larger of the two "
        "objects' mean distances on that element, or the cohort's mean",
    )
    default_weight: Literal["coverage", "equal"] = Field(
        default="coverage",
        description="The weight of an element that `weights` does not name: the fraction of "
        "objects that have it, or 1",
    )
    transform: Literal["auto", "none"] = Field(
        default="auto", description="Compare skewed series and numeric fields on a log scale"
    )
    codes: Literal["hierarchy", "exact"] = Field(
        default="hierarchy", description="Compare ICD and ATC codes through their ancestors"
    )
    negation: bool = Field(
        default=True, description="In English text, count a negated word as another term"
    )
    date_fields: Literal["relative", "absolute"] = Field(
        default="relative", description="Under `time.index`, measure date fields from the index"
    )
    weights: dict[str, Annotated[float, Field(ge=0)]] = {}
    learn_weights: str | None = Field(default=None, description="A label element")
    elements: dict[str, dict[str, Any]] = Field(default={}, description="Options by element")
    only: list[str] | None = None
    min_coverage: float = Field(
        default=0, ge=0, le=1, description="Leave out elements that a smaller share of objects have"
    )
    objects: list[str] | None = None
    time: Window | None = None
    store: Literal["auto"] | Store = "auto"
    base: str | None = Field(default=None, description="An earlier fusion, whose scales are kept")
    follow: bool = Field(default=False, description="Keep the fusion's name current after uploads")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        is_paper = isinstance(data, dict) and data.get("preset") == "paper"
        return PAPER_PRESET | data if is_paper else data

    @property
    def rules(self) -> MeasureSettings:
        """The options that apply to every element's measure."""
        return MeasureSettings(
            **{name: getattr(self, name) for name in MeasureSettings.model_fields}
        )

    @property
    def has_soft_scale(self) -> bool:
        """Whether the scale is a percentile, beyond which scaled distances approach 1."""
        return self.scale == "percentile"

    @property
    def weighted_elements(self) -> list[str]:
        """The elements of a resolved spec that do not have weight 0."""
        return [name for name in self.elements if self.weights.get(name, 1) > 0]

    def resolve(self, schemas: Mapping[str, Schema]) -> Self:
        """Return the spec with each element's weight and options made explicit.

        Under `default_weight: coverage`, default weights are omitted, as only the fit knows them.
        Raises `Invalid` if the spec does not match `schemas`, or selects no element.
        """
        measures = {name: get_measure_class(schemas[name].type) for name in sorted(schemas)}
        self._validate_names(schemas, [name for name, measure in measures.items() if measure])
        weights, options = {}, {}
        for name, measure in measures.items():
            if measure is None or (self.only is not None and name not in self.only):
                continue
            weights[name] = self.weights.get(name, 1.0)
            try:
                element_options = measure.Options.model_validate(self.elements.get(name, {}))
            except ValidationError as error:
                raise Invalid.from_validation_errors(error.errors(), "elements", name) from None
            options[name] = element_options.model_dump(mode="json")
        if not weights:
            raise Invalid(
                "There is nothing to fuse: every selected element is a label, or there is none."
            )
        if not any(weights.values()):
            raise Invalid("weights: every element has weight 0, but one must be above 0.")
        if self.time:
            self.time.validate_schemas(
                {name: schema for name, schema in schemas.items() if self.is_required(name, schema)}
            )
        if self.default_weight == "coverage":
            weights = {name: weight for name, weight in weights.items() if name in self.weights}
        return self.model_copy(
            update={
                "weights": weights,
                "elements": options,
                "only": None if self.only is None else list(options),
                "objects": None if self.objects is None else sorted(set(self.objects)),
            }
        )

    def is_required(self, name: str, schema: Schema) -> bool:
        """Return whether an element's values are measured or retained."""
        is_selected = self.only is None or name in self.only
        return (is_selected and self.weights.get(name, 1) > 0) or self.is_always_retained(
            name, schema
        )

    def is_always_retained(self, name: str, schema: Schema) -> bool:
        """Return whether indexes, filters or classifiers may need an unmeasured element."""
        is_index = self.time is not None and self.time.is_index_candidate(name)
        codec = get_codec(schema.type)
        return is_index or codec.has_fields or codec.is_label

    def _validate_names(self, schemas: Mapping[str, Schema], measurable_names: list[str]) -> None:
        names_by_option = {
            "weights": list(self.weights),
            "elements": list(self.elements),
            "only": self.only or [],
            "time.keep": self.time.keep if self.time else [],
        }
        for option, names in names_by_option.items():
            for name in set(names) - set(measurable_names):
                cause = "a label, which never enters a distance" if name in schemas else "unknown"
                raise Invalid(f"{option}: the element {name!r} is {cause}.")
        label = self.learn_weights
        if label is not None and (
            label not in schemas or not get_codec(schemas[label].type).is_label
        ):
            raise Invalid(f"learn_weights: {label!r} is not a label element.")
