"""Convert measured numbers to one UCUM unit per field, and check their range."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import polars as pl
lazy from ucumvert import PintUcumRegistry  # type: ignore[import-untyped]

from simfuse.core.data.schema import Schema
from simfuse.core.parsing.context import ParseContext
from simfuse.core.utils.array_types import FLOAT32_MAX

# Regex substitutions from common laboratory notation to UCUM codes.
_UCUM_SUBSTITUTIONS = [
    (r"[\u00b5\u03bc]|\bmc(?=g)", "u"),
    (r"^(\u00b0|deg) ?C$", "Cel"),
    (r"^(\u00b0|deg) ?F$", "[degF]"),
    (r"\bmm ?Hg\b", "mm[Hg]"),
    (r"\b(m|u|)Eq\b", r"\1eq"),
    (r"(?<!\[)\b(m|u|k|)IU\b", r"\1[IU]"),
    (r"^K/", "10*3/"),
    (r"^#/", "/"),
    (r"^x ?(?=10)", ""),
    (r"^lbs?$", "[lb_av]"),
    (r"^(in|inch|inches)$", "[in_i]"),
    (r"\bsec\b", "s"),
    (r"\bhr\b", "h"),
    (r"^bpm$", "/min"),
    (r"^[Rr]atio$", "1"),
    (r"\bcop\b", "copies"),
    (r"^Mg/", "mg/"),
    (r"(?<=m)\^(?=\d)", ""),
    (r"\u00b2", "2"),
    (r"(?<=/[mdu]L) ([A-Za-z]+)$", r"{\1}"),  # ng/mL FEU
]
_MAX_UNIT_LENGTH = 40
_ANNOTATION = re.compile(r"\{.*?\}")
# The conversion of these units depends on the substance: 2 mEq of calcium are 1 mmol.
_SUBSTANCE_DEPENDENT = re.compile(r"eq\b|osm\b|\[iu\]|\[[^\]]*'u\]")
_LARGE_EXPONENT = re.compile(r"[^\d./(][-+]?\d{3}")


@lru_cache(maxsize=4096)
def get_unit_conversion(source: str, target: str) -> tuple[float, float] | None:
    """Return the factor and offset from `source` to `target`, or None if there is no linear map."""
    if any(
        len(unit) > _MAX_UNIT_LENGTH or _LARGE_EXPONENT.search(unit) for unit in (source, target)
    ):
        return None
    source, target = _to_ucum(source), _to_ucum(target)
    if source.lower() == target.lower():
        return 1.0, 0.0
    annotations = [_ANNOTATION.findall(unit.lower()) for unit in (source, target)]
    if all(annotations) and annotations[0] != annotations[1]:
        return None  # UCUM ignores annotations, but {FEU} is twice {DDU}
    if _SUBSTANCE_DEPENDENT.findall(source.lower()) != _SUBSTANCE_DEPENDENT.findall(target.lower()):
        return None
    registry = _get_registry()  # outside `try`: a load failure is not a unit error
    try:
        source_quantity, target_quantity = registry.from_ucum(source), registry.from_ucum(target)
        at_zero, at_one, at_ten = (
            registry.Quantity(value * source_quantity.magnitude, source_quantity.units).m_as(
                target_quantity.units
            )
            / target_quantity.magnitude
            for value in (0.0, 1.0, 10.0)
        )
    except Exception:  # the parser, its transformer and pint each raise errors of their own
        return None
    factor = at_one - at_zero
    is_linear = abs(at_zero + 10 * factor - at_ten) <= 1e-9 * abs(at_ten)
    return (float(factor), float(at_zero)) if is_linear and factor else None


def _to_ucum(unit: str) -> str:
    for pattern, replacement in _UCUM_SUBSTITUTIONS:
        unit = re.sub(pattern, replacement, unit)
    return unit


@cache
def _get_registry() -> Any:
    return PintUcumRegistry()


MAX_MAGNITUDE = float(FLOAT32_MAX)
MAX_OTHER_UNITS = 20
_UNIT_KEY = ["element", "field", "unit"]


def convert_units(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Convert `number` to the unit of its field, and reject the rows that cannot be converted.

    A field without a unit gets the most frequent unit of its first batch.
    """
    if "unit" not in rows.columns:
        return rows
    measured = rows.filter(pl.col("number").is_not_null(), pl.col("unit") != "")
    counts = measured.group_by(_UNIT_KEY).len().sort("len", "unit", descending=[True, False])
    conversions = []
    for element, field, row_unit, _ in counts.iter_rows():
        schema = context.schemas[element]
        unit = schema.unit_aliases.get(row_unit, row_unit)
        target = schema.get_unit(field)
        if target is None:
            inferred = {"units": {**schema.units, field: unit}} if field else {"unit": unit}
            context.update_schema(element, **inferred)
        elif unit != target:
            if (conversion_terms := get_unit_conversion(unit, target)) != (1.0, 0.0):
                conversions.append(
                    (element, field, row_unit, target, *(conversion_terms or (None, None)))
                )
            unit_names = sorted({*schema.other_units.get(field, []), row_unit})[:MAX_OTHER_UNITS]
            context.update_schema(element, other_units=schema.other_units | {field: unit_names})
    if not conversions:
        return rows
    columns = {name: rows.schema[name] for name in _UNIT_KEY}
    columns |= {"target": pl.String(), "factor": pl.Float64(), "offset": pl.Float64()}
    table = pl.DataFrame(conversions, schema=columns, orient="row")
    rows = rows.join(table, on=_UNIT_KEY, how="left", maintain_order="left")
    unconvertible_mask = (
        rows["target"].is_not_null() & rows["factor"].is_null() & rows["number"].is_not_null()
    )
    rows = context.report.reject_rows(rows, unconvertible_mask, _describe_unconvertible_unit)
    # Rounding to 12 significant digits makes 12 g/dL exactly equal to 120 g/L.
    exact = rows["number"] * rows["factor"] + rows["offset"]
    converted_indices = exact.is_not_null().arg_true()
    rounded = pl.Series(
        [float(f"{value:.12g}") for value in exact[converted_indices]], dtype=pl.Float64
    )
    return rows.with_columns(rows["number"].clone().scatter(converted_indices, rounded)).drop(
        "target", "factor", "offset"
    )


def reject_out_of_range(rows: pl.DataFrame, context: ParseContext) -> pl.DataFrame:
    """Reject rows whose `number` exceeds `MAX_MAGNITUDE` or the declared bounds of its field."""
    rows = context.report.reject_rows(
        rows,
        ~(rows["number"].abs() <= MAX_MAGNITUDE),
        lambda row: f"{row['value'][:80]!r} is not a finite number within {MAX_MAGNITUDE:.1e}",
    )
    if not any(map(_has_bounds, context.schemas.values())):
        return rows
    field_bounds = [
        (element, field, *bounds)
        for element, field in rows.select("element", "field").unique().iter_rows()
        if (bounds := context.schemas[element].get_bounds(field))
    ]
    columns = {"element": rows.schema["element"], "field": pl.String()}
    columns |= {"low": pl.Float64(), "high": pl.Float64()}
    table = pl.DataFrame(field_bounds, schema=columns, orient="row")
    rows = rows.join(table, on=["element", "field"], how="left", maintain_order="left")
    outside_mask = (rows["number"] < rows["low"]) | (rows["number"] > rows["high"])
    return context.report.reject_rows(rows, outside_mask, _describe_out_of_bounds).drop(
        "low", "high"
    )


def _has_bounds(schema: Schema) -> bool:
    return bool(schema.bounds) or any(field.bounds for field in schema.fields.values())


def _describe_out_of_bounds(row: Mapping[str, Any]) -> str:
    field = f" of {row['field']!r}" if row["field"] else ""
    return f"{row['number']:g} is outside the bounds{field}, {row['low']:g} to {row['high']:g}"


def _describe_unconvertible_unit(row: Mapping[str, Any]) -> str:
    return (
        f"the unit {row['unit'][:80]!r} cannot be converted to {row['target'][:80]!r}; "
        "if both mean the same, declare that in the element's unit_aliases"
    )
