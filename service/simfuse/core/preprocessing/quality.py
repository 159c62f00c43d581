"""Data quality checks for values that are valid but would distort a distance."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from simfuse.core.data.element import Element
from simfuse.core.data.outliers import MIN_VALUE_COUNT, FieldStatistics
from simfuse.core.elements import get_codec
from simfuse.core.elements.structured.type_inference import infer_field_schemas
from simfuse.core.parsing.canonical_values import simplify_number, to_epoch_seconds, to_number
from simfuse.core.utils.base_model import Model

MAX_EXAMPLES = 10
LOW_COVERAGE = 0.1
COMMON_MISSING_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999, 99999)

FindingKind = Literal[
    "low_coverage",
    "suspects",
    "missing_code",
    "mixed_units",
    "constant",
    "id_like",
    "similar_levels",
    "similar_names",
    "mixed_kinds",
]


class Finding(Model):
    """One data quality problem of an element or a field."""

    kind: FindingKind
    element: str
    field: str | None
    count: int
    detail: str
    examples: list[Any]


CheckResult = tuple[FindingKind, int, str, Sequence[Any]]  # kind, count, detail and examples


def check_element_quality(name: str, element: Element, ids: Sequence[str]) -> Iterator[Finding]:
    """Yield the findings for the element `name`. `ids` are the cohort's object ids."""
    for field, (kind, count, detail, examples) in _run_checks(element, ids):
        yield Finding(
            kind=kind,
            element=name,
            field=field or None,
            count=count,
            detail=detail,
            examples=list(examples[:MAX_EXAMPLES]),
        )


def check_similar_names(names: Sequence[str]) -> Iterator[Finding]:
    """Yield a finding for each group of element names that differ only in case or spacing."""
    detail = "Elements whose names differ only in case or spacing are not compared with each other."
    for group in _group_similar_texts(pl.Series("text", names, dtype=pl.String)):
        yield Finding(
            kind="similar_names",
            element=group[0],
            field=None,
            count=len(group),
            detail=detail,
            examples=group[:MAX_EXAMPLES],
        )


def compute_field_coverage(element: Element) -> dict[str, float]:
    """Return the fraction of the objects that have each field; empty for a type without fields."""
    if not get_codec(element.schema.type).has_fields:
        return {}
    owner_counts = element.tuples.group_by("field").agg(pl.col("owner").n_unique()).sort("field")
    return {field: count / element.size for field, count in owner_counts.iter_rows()}


def _run_checks(element: Element, ids: Sequence[str]) -> Iterator[tuple[str, CheckResult]]:
    schema, tuples = element.schema, element.tuples
    owner_count = int(element.present.sum())
    if owner_count < LOW_COVERAGE * element.size:
        detail = "Few objects have it. A fusion's min_coverage leaves such elements out."
        yield "", ("low_coverage", owner_count, detail, [])
    for field, units in schema.other_units.items():
        detail = f"Values also came in other units than {schema.get_unit(field)!r}."
        yield field, ("mixed_units", len(units), detail, units)
    codec = get_codec(schema.type)
    if codec.has_levels:
        yield from (("", result) for result in _check_levels(tuples["text"]))
    if not (codec.has_points or codec.has_fields):
        return
    schemas_by_field = infer_field_schemas(element) if codec.has_fields else {}
    tuples_with_field = (
        tuples if "field" in tuples.columns else tuples.with_columns(field=pl.lit(""))
    )
    for (key,), field_tuples in sorted(
        tuples_with_field.partition_by("field", as_dict=True).items()
    ):
        field = str(key)
        if codec.has_points:
            yield from ((field, result) for result in _check_numbers(field_tuples, ids))
        else:
            results = _check_field(
                field_tuples, schemas_by_field[field].kind, field in schema.fields, ids
            )
            yield from ((field, result) for result in results)


def _check_field(
    field_tuples: pl.DataFrame, kind: str, is_declared: bool, ids: Sequence[str]
) -> Iterator[CheckResult]:
    text = field_tuples["text"]
    field_tuples = field_tuples.with_columns(
        number=to_number(pl.col("text")), date=to_epoch_seconds(pl.col("text"))
    )
    if kind == "numeric":
        numbers = field_tuples.drop_nulls("number")
        yield from _check_numbers(numbers, ids)
        if not is_declared and _is_serial_number(numbers["number"]):
            yield _report_id_like(text)
    elif len(text) > 1 and text.n_unique() == 1:
        yield _report_constant(text)
    elif kind == "categorical":
        yield from _check_levels(text)
        if len(text) >= MIN_VALUE_COUNT and text.n_unique() > 0.95 * len(text):
            yield _report_id_like(text)
    for column, column_kind in (("number", "numeric"), ("date", "date")):
        unparsed = text.filter(field_tuples[column].is_null())
        if not is_declared and 0 < 2 * len(unparsed) < len(text) and kind != "boolean":
            effect = "count as missing" if kind == column_kind else "make the field categorical"
            detail = f"Most values are {column}s; the others {effect}. Declare the field's kind."
            yield (
                "mixed_kinds",
                len(unparsed),
                detail,
                unparsed.unique().sort().head(MAX_EXAMPLES).to_list(),
            )


def _check_numbers(field_tuples: pl.DataFrame, ids: Sequence[str]) -> Iterator[CheckResult]:
    values = field_tuples["number"].to_numpy()
    if len(values) > 1 and np.ptp(values) == 0:
        yield _report_constant(field_tuples["number"])
    yield from _check_missing_codes(values)
    spread = FieldStatistics.fit(values, fenced=True)
    suspects = field_tuples.filter(spread.find_suspects(values))
    if spread.fences and len(suspects):
        sorted_suspects = suspects.sort((pl.col("number") - spread.mean).abs(), descending=True)
        examples = [
            {"id": ids[owner], "value": simplify_number(value)}
            for owner, value in sorted_suspects.head(MAX_EXAMPLES)["owner", "number"].iter_rows()
        ]
        detail = "Values lie outside the fences, {:g} to {:g}.".format(*spread.fences)
        yield "suspects", len(suspects), detail, examples


def _check_missing_codes(values: NDArray[np.float64]) -> Iterator[CheckResult]:
    """Find undeclared missing-value codes. A frequent one widens the fences, so is no suspect."""
    is_code = np.isin(values, COMMON_MISSING_CODES)
    others = values[~is_code]
    if len(others) < MIN_VALUE_COUNT:
        return
    middle, width = (others.min() + others.max()) / 2, np.ptp(others)
    distant_codes = values[is_code & (np.abs(values - middle) > width)]
    if len(distant_codes) > 1 and width > 0:
        detail = "A number far from the others may stand for no value. If so, declare it missing."
        yield (
            "missing_code",
            len(distant_codes),
            detail,
            list(map(simplify_number, np.unique(distant_codes).tolist())),
        )


def _check_levels(text: pl.Series) -> Iterator[CheckResult]:
    if groups := _group_similar_texts(text):
        detail = "Values that differ only in case or spacing count as different."
        yield "similar_levels", len(groups), detail, groups


def _group_similar_texts(text: pl.Series) -> list[list[str]]:
    level = pl.col("text")
    groups = (
        text.unique()
        .to_frame()
        .group_by(folded=level.str.to_lowercase().str.replace_all(r"[\s_]+", ""))
        .agg(level.sort())
        .filter(level.list.len() > 1)
        .sort("folded")
    )
    return groups["text"].to_list()


def _is_serial_number(numbers: pl.Series) -> bool:
    """Return whether `numbers` are distinct integers, either dense or of equal digit count."""
    values = numbers.to_numpy()
    if len(values) < MIN_VALUE_COUNT or (values % 1).any() or numbers.n_unique() < len(values):
        return False
    minimum, maximum = values.min(), values.max()
    has_equal_lengths = minimum >= 10_000 and len(f"{minimum:.0f}") == len(f"{maximum:.0f}")
    return bool(has_equal_lengths or maximum - minimum < 3 * len(values))


def _report_constant(values: pl.Series) -> CheckResult:
    return "constant", len(values), "All values are the same.", [values[0]]


def _report_id_like(text: pl.Series) -> CheckResult:
    return "id_like", len(text), "It looks like an id, which says nothing about likeness.", []
