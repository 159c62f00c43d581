"""The fields of a record that enter its distance. No model may read the others."""

from collections.abc import Collection
from typing import Any

import polars as pl

from simfuse.core.data.element import Element
from simfuse.core.elements.measure import Measure
from simfuse.core.elements.structured.measure import StructuredMeasure


def get_field_weights(measure: StructuredMeasure) -> dict[str, float]:
    """Return each fitted field's weight, in the order of the columns."""
    return {
        column.name: measure.options.weights.get(column.name, 1.0)
        for column in measure.fields.columns
    }


def select_measured(measure: Measure[Any], element: Element) -> Element:
    """Return `element` without the tuples of the fields that have weight 0."""
    if not isinstance(measure, StructuredMeasure):
        return element
    excluded = tuple(name for name, weight in measure.options.weights.items() if weight == 0)
    if not excluded:
        return element
    return element.get_or_compute(
        excluded, lambda: element.filter_tuples(~pl.col("field").is_in(excluded))
    )


def exclude_fields(measure: StructuredMeasure, names: Collection[str]) -> StructuredMeasure | None:
    """Return the measure with weight 0 for `names`, or None if no weighted field remains.

    The other weights grow to the same sum, so that the element's fitted scale still applies.
    """
    weights = get_field_weights(measure)
    remaining = {name: 0 if name in names else weight for name, weight in weights.items()}
    if not any(remaining.values()):
        return None
    factor = sum(weights.values()) / sum(remaining.values())
    scaled = measure.options.weights | {name: weight * factor for name, weight in remaining.items()}
    options = measure.options.model_copy(update={"weights": scaled})
    return measure.model_copy(update={"options": options})
