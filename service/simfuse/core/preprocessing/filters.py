"""Select objects by fields and labels: `admission.ICUType=surgical`, `admission.Age>=65`."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import UNTIMED, Element
from simfuse.core.elements import get_codec
from simfuse.core.elements.structured.encoding import FieldEncoder, RecordEncoder
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.errors import Invalid

_CONDITION = re.compile(r"(.+?)(<=|>=|!=|=|<|>)(.+)", re.DOTALL)
_OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def find_matching_objects(cohort: Cohort, conditions: Sequence[str]) -> Indices:
    """Return the indices of the objects that satisfy all `conditions`.

    Several `=` conditions on one field are alternatives. An object that lacks a field satisfies no
    condition on it. Raises `Invalid` for a malformed condition or an unknown target.
    """
    masks: dict[str, Mask] = {}
    for condition in conditions:
        match = _CONDITION.fullmatch(condition)
        if match is None:
            raise Invalid(
                f"where: {condition!r} must have the form element.field=value or label=value."
            )
        key = match[1] if match[2] == "=" else condition
        masks[key] = masks.get(key, False) | _evaluate_condition(cohort, *match.groups())
    return np.flatnonzero(np.logical_and.reduce([np.ones(len(cohort), bool), *masks.values()]))


def _evaluate_condition(cohort: Cohort, target: str, operator_symbol: str, value: str) -> Mask:
    column, values = _resolve_target(cohort, target)
    if column is None:
        return np.zeros(len(cohort), bool)
    if column.is_categorical and operator_symbol not in ("=", "!="):
        raise Invalid(f"where: {target!r} holds categories, which have no order.")
    operand = column.encode(pl.Series([value]))[0]
    if np.isnan(operand) or (column.kind == "boolean" and operand < 0):
        raise Invalid(f"where: {value!r} is not a value of the {column.kind} field {target!r}.")
    is_match: Mask = _OPERATORS[operator_symbol](values, operand) & ~np.isnan(values)
    return is_match


def _resolve_target(cohort: Cohort, target: str) -> tuple[FieldEncoder | None, Floats]:
    for name, element in cohort.elements.items():
        codec = get_codec(element.schema.type)
        if codec.is_label and target == name:
            return element.get_or_compute(target, partial(_encode_label, element))
        if codec.has_fields and target.startswith(f"{name}."):
            field = target.removeprefix(f"{name}.")
            if field in element.latest_indices_by_field:
                return element.get_or_compute(target, partial(_encode_field, element, field))
    raise Invalid(f"where: {target!r} is neither a label nor a field, written element.field.")


def _encode_label(label: Element) -> tuple[FieldEncoder | None, Floats]:
    as_field = label.tuples.with_columns(field=pl.lit(""), time=UNTIMED)
    return _encode_field(replace(label, tuples=as_field), "")


def _encode_field(element: Element, field: str) -> tuple[FieldEncoder | None, Floats]:
    field_element = element.filter_tuples(pl.col("field") == field)
    fields = RecordEncoder.fit(field_element)
    return next(iter(fields.columns), None), fields.encode(field_element).ravel()
