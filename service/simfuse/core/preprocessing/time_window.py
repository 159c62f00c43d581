"""Restrict a cohort to a time window, so that no value outside it enters a distance."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Annotated, Any, Self

import numpy as np
import polars as pl
from pydantic import (
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import DAYS_FROM_INDEX, IS_INDEX, UNTIMED, Element
from simfuse.core.data.schema import Schema, get_schemas
from simfuse.core.elements import get_codec
from simfuse.core.elements.structured.encoding import get_field_dates
from simfuse.core.parsing.canonical_values import to_epoch_seconds
from simfuse.core.utils.array_types import Floats
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid

DAY = timedelta(days=1)

_DURATION = TypeAdapter(timedelta)


def _parse_time_bound(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    is_duration = isinstance(value, str) and value.lstrip("+-").upper().startswith("P")
    try:
        return handler(_DURATION.validate_python(value.upper()) if is_duration else value)
    except ValidationError:
        raise ValueError(
            "expected a number, or a duration such as PT48H if the window has an `index`"
        ) from None


TimeBound = Annotated[
    FiniteFloat | timedelta,
    Field(union_mode="left_to_right", description="A number, or a duration such as PT48H"),
    WrapValidator(_parse_time_bound),
]


class Window(Model):
    """A time window, with both ends included.

    With an `index`, times become days from each object's index date.
    """

    model_config = ConfigDict(validate_by_name=True)

    start: TimeBound | None = Field(default=None, alias="from")
    to: TimeBound | None = None
    index: str | None = Field(
        default=None,
        description="A date field, `element.field`; or the first time of `element` or `set.code`",
    )
    keep: list[str] = Field(default=[], description="Text and sets to keep where they have no time")

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.resolve_bound(self.start, -np.inf) > self.resolve_bound(self.to, np.inf):
            raise ValueError(f"`from` ({self.start}) must not be after `to` ({self.to})")
        return self

    def resolve_bound(self, bound: TimeBound | None, default: float) -> float:
        """Return `bound` in the window's time unit (days with an index), or `default` for None."""
        if bound is None:
            return default
        if isinstance(bound, timedelta) != (self.index is not None):
            raise Invalid(
                "With an `index`, give times as durations such as PT48H; without one, as numbers. "
                f"Got {bound}."
            )
        return bound / DAY if isinstance(bound, timedelta) else bound

    def validate_schemas(self, schemas: Mapping[str, Schema]) -> None:
        """Raise `Invalid` if the index is unknown, or an element's clock does not suit it."""
        self.resolve_index(schemas)
        for name, schema in schemas.items():
            if schema.clock == "date" and self.index is None:
                raise Invalid(f"The times of {name!r} are dates, so the window needs an `index`.")
            if schema.clock == "number" and self.index is not None:
                raise Invalid(f"The times of {name!r} are numbers, but `index` requires dates.")

    def apply(self, cohort: Cohort, *, relative_dates: bool = False) -> Cohort:
        """Restrict the cohort to the window. Objects that lack the index are dropped.

        With `relative_dates` and an index, date fields are measured from the index, and a date
        after the window's end is dropped.
        """
        origins = None
        if index := self.resolve_index(get_schemas(cohort.elements)):
            origins = _get_index_dates(cohort.elements[index[0]], index[1])
            cohort, origins = cohort.filter_objects(~np.isnan(origins)), origins[~np.isnan(origins)]
            if relative_dates:
                cohort = _add_relative_dates(cohort, origins, *index)
        elements = {
            name: self._apply_to_element(name, element, origins)
            for name, element in cohort.elements.items()
        }
        return Cohort(cohort.ids, elements)

    def count_untimed_tuples(self, cohort: Cohort) -> dict[str, int]:
        """Count, by element, the tuples that the window drops because they have no time."""
        counts = {
            name: int((element.tuples["time"] == UNTIMED).sum())
            for name, element in cohort.elements.items()
            if self.requires_times(name, element.schema)
        }
        return {name: count for name, count in counts.items() if count}

    def drop_untimed_tuples(self, name: str, element: Element) -> Element:
        """Return `element` without its untimed tuples, if the window requires times for it."""
        requires_time = self.requires_times(name, element.schema)
        return element.filter_tuples(pl.col("time") != UNTIMED) if requires_time else element

    def resolve_index(self, schemas: Mapping[str, Schema]) -> tuple[str, str] | None:
        """Return the index's element and its field or code ("" for any), or None if unset."""
        if self.index is None:
            return None
        for name in sorted(filter(self.is_index_candidate, schemas), reverse=True):
            part = self.index[len(name) + 1 :]
            codec = get_codec(schemas[name].type)
            if codec.can_index_by_part if part else codec.can_index_by_first_time:
                return name, part
        raise Invalid(
            f"The index {self.index!r} names no structured element, set or series: "
            "write element.field, or set.code or an element's name for its first time."
        )

    def is_index_candidate(self, element: str) -> bool:
        """Return whether `index` is `element`, or starts with `element` and a period."""
        return f"{self.index or ''}.".startswith(f"{element}.")

    def requires_times(self, name: str, schema: Schema) -> bool:
        """Return whether the window drops the untimed tuples of the element `name`."""
        return get_codec(schema.type).requires_time_in_window and name not in self.keep

    def _apply_to_element(self, name: str, element: Element, origins: Floats | None) -> Element:
        if "time" not in element.tuples.columns:
            return element
        if element.schema.clock == "date" and origins is not None:
            element = _to_relative_times(element, origins)
        element = self.drop_untimed_tuples(name, element)
        return filter_time_range(
            element, self.resolve_bound(self.start, -np.inf), self.resolve_bound(self.to, np.inf)
        )


def filter_time_range(element: Element, start: float, end: float) -> Element:
    """Return `element` with the tuples from `start` to `end`, inclusive, and the untimed ones.

    A relative date after `end` is dropped too: it was not known then. One before `start` stays.
    """
    if "time" not in element.tuples.columns:
        return element
    times = element.tuples["time"].to_numpy()
    keep_mask = (times == UNTIMED) | ((times >= start) & (times <= end))
    if DAYS_FROM_INDEX in element.tuples.columns:
        keep_mask &= ~(element.tuples[DAYS_FROM_INDEX].to_numpy() > end)
    return element.filter_tuples(keep_mask)


def _add_relative_dates(
    cohort: Cohort, origins: Floats, index_element: str, index_field: str
) -> Cohort:
    """Add `DAYS_FROM_INDEX` and `IS_INDEX`. The dates are unchanged, because filters read them."""
    elements = dict(cohort.elements)
    for name, element in cohort.elements.items():
        if not get_codec(element.schema.type).has_fields:
            continue
        other_fields = [n for n, field in element.schema.fields.items() if field.kind != "date"]
        dates = pl.when(~pl.col("field").is_in(other_fields)).then(to_epoch_seconds(pl.col("text")))
        seconds = element.tuples.select(dates).to_series().to_numpy()
        days = (seconds - origins[element.owners]) / DAY.total_seconds()
        tuples = element.tuples.with_columns(pl.Series(DAYS_FROM_INDEX, days, nan_to_null=True))
        if name == index_element:
            tuples = tuples.with_columns((pl.col("field") == index_field).alias(IS_INDEX))
        elements[name] = replace(element, tuples=tuples)
    return Cohort(cohort.ids, elements)


def _get_index_dates(element: Element, part: str) -> Floats:
    """Return each object's index date in seconds, or NaN if it has none."""
    if get_codec(element.schema.type).has_fields:
        return get_field_dates(element, part)
    element = element.filter_tuples(pl.col("time") != UNTIMED)
    element = element.filter_tuples(pl.col("text") == part) if part else element
    first_times = np.full(element.size, np.nan)
    np.fmin.at(first_times, element.owners, element.tuples["time"].to_numpy())
    return first_times


def _to_relative_times(element: Element, origins: Floats) -> Element:
    days = (element.tuples["time"].to_numpy() - origins[element.owners]) / DAY.total_seconds()
    schema = element.schema.model_copy(update={"clock": "number"})
    return replace(element, schema=schema, tuples=element.tuples.with_columns(time=days))
