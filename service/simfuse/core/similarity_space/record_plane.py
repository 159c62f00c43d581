"""The paper's plane: Minkowski similarity of numeric fields against matching of categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from simfuse.core.data.outliers import MAX_LISTED_SUSPECTS, Fences, compute_fences
from simfuse.core.utils.array_types import Floats, Indices, Mask
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.fast_power import MAX_INTEGER_EXPONENT, compute_integer_power, compute_power
from simfuse.core.utils.jit import inlined, kernel
from simfuse.errors import Invalid

MinkowskiOrder = Annotated[float, Field(ge=0.01)] | Literal["chebyshev", "inf"]

_MAX_SCALED_VALUE = 1e100  # keeps the powers of an extreme query value finite


class SuspectFieldValue(TypedDict):
    """A value outside its field's fences."""

    object: str
    field: str
    value: float


class SuspectSummary(TypedDict, total=False):
    """The number of suspect values, and the first of them."""

    suspect_count: int
    suspects: list[SuspectFieldValue]


@dataclass(frozen=True)
class PackedRecords:
    """Scaled records with shape (field_count, record_count), NaN where a value is missing."""

    numbers: Floats
    categories: Floats

    def __len__(self) -> int:
        return int(self.numbers.shape[1])


class Ranges(Model):
    """The scaling of each numeric field: `(value - origin) / range`.

    Ranges are stored halved, since the difference of two finite numbers may overflow. A distance
    does not depend on the origin, so it is 0, except that 0.1.0 used the field's minimum.
    """

    p: MinkowskiOrder
    categorical: list[bool]
    origins: list[float]
    half_ranges: list[float]
    fences: list[Fences | None]

    @model_validator(mode="before")
    @classmethod
    def _convert_extremes(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """Read the format of 0.1.0, which has each field's minimum and maximum."""
        if "highs" not in stored:
            return stored
        return {
            "p": stored["p"],
            "categorical": stored["categorical"],
            "origins": stored["lows"],
            "half_ranges": _compute_half_ranges(stored["lows"], stored["highs"]),
            "fences": [None] * len(stored["lows"]),
        }

    @classmethod
    def fit(
        cls,
        records: Floats,
        categorical: Mask,
        *,
        p: MinkowskiOrder = 2.0,
        fenced: Mask | None = None,
    ) -> Self:
        """Fit on `records[record, field]`, leaving out the suspects of the `fenced` fields."""
        require_both_axes(categorical)
        fences = [
            compute_fences(values[~np.isnan(values)])
            if fenced is not None and fenced[field]
            else None
            for field, values in enumerate(records.T)
            if not categorical[field]
        ]
        numbers = records[:, ~categorical]
        inliers = np.where(_find_outside(numbers, fences), np.nan, numbers)
        return cls(
            p=p,
            categorical=categorical.tolist(),
            origins=[0] * len(fences),
            half_ranges=_compute_half_ranges(
                np.fmin.reduce(inliers, axis=0, initial=np.nan),
                np.fmax.reduce(inliers, axis=0, initial=np.nan),
            ),
            fences=fences,
        )

    def pack_records(self, records: Floats) -> PackedRecords:
        """Scale and transpose `records`, of shape (record_count, field_count), for the kernels."""
        categorical = np.array(self.categorical)
        with np.errstate(over="ignore"):
            scaled = (records[:, ~categorical] / 2 - np.divide(self.origins, 2)) / self.half_ranges
        return PackedRecords(
            np.ascontiguousarray(scaled.clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE).T),
            np.ascontiguousarray(records[:, categorical].T),
        )

    def find_suspects(self, records: Floats) -> Mask:
        """Return a mask, shaped like `records`, of the values outside their field's fences."""
        numeric, suspect_mask = ~np.array(self.categorical), np.zeros(records.shape, bool)
        suspect_mask[:, numeric] = _find_outside(records[:, numeric], self.fences)
        return suspect_mask

    def describe_suspects(
        self, records: Floats, ids: Sequence[str], field_names: Sequence[str]
    ) -> SuspectSummary:
        """Return `suspect_count` and the first `suspects`, as a result lists them."""
        indices = np.argwhere(self.find_suspects(records))
        suspects: list[SuspectFieldValue] = [
            {"object": ids[row], "field": field_names[field], "value": float(records[row, field])}
            for row, field in indices[:MAX_LISTED_SUSPECTS]
        ]
        return {"suspect_count": len(indices), "suspects": suspects}

    def select_reference(self, records: Floats, hash_order: Indices) -> Indices:
        """Return the indices in `hash_order` of the records with no suspect; all, if under two."""
        reference: Indices = hash_order[~self.find_suspects(records).any(axis=1)[hash_order]]
        return reference if len(reference) > 1 else hash_order

    def prune_origins(self, remaining: Floats) -> Self:
        """Reset each origin that no `remaining` record has. This changes only the rounding."""
        numbers = remaining[:, ~np.array(self.categorical)]
        origins = np.where((numbers == self.origins).any(axis=0), self.origins, 0)
        return self.model_copy(update={"origins": origins.tolist()})

    def build_plane(self, records: Floats) -> RecordPlane:
        """Return the plane of `records`, of shape (record_count, field_count)."""
        return RecordPlane(
            self.pack_records(records), np.inf if isinstance(self.p, str) else self.p
        )


def _compute_half_ranges(minima: ArrayLike, maxima: ArrayLike) -> list[float]:
    """Return half of each field's range. A constant or empty field gets a range of 1."""
    halves = np.divide(maxima, 2) - np.divide(minima, 2)
    return [float(half) if half > 0 else 0.5 for half in halves]


def _find_outside(numbers: Floats, fences: Sequence[Fences | None]) -> Mask:
    lower, upper = np.transpose([bounds or (-np.inf, np.inf) for bounds in fences])
    outside_mask: Mask = (numbers < lower) | (numbers > upper)
    return outside_mask


def require_both_axes(categorical: Mask) -> None:
    """Raise `Invalid` unless the mask `categorical` has both kinds of field."""
    for is_absent, axis, kinds in (
        (categorical.all(), "numeric", "numeric, ordinal or date"),
        (not categorical.any(), "categorical", "categorical or boolean"),
    ):
        if is_absent:
            raise Invalid(
                f"The {axis} axis is absent: the element has no {kinds} field, and a similarity "
                "space needs both axes. Declare the kinds of its fields if they were misread."
            )


@dataclass(frozen=True)
class RecordPlane:
    """The `Plane` of one table of records, with Minkowski order `p`."""

    fitted: PackedRecords
    p: float

    def __len__(self) -> int:
        return len(self.fitted)

    @locked_cached_property
    def order(self) -> Indices:
        """Record indices sorted by categories, then by the pattern of missing numbers."""
        order: Indices = np.lexsort([*np.isnan(self.fitted.numbers), *self.fitted.categories])
        return order

    def compute_block(
        self, rows: Indices, columns: Indices, queries: PackedRecords | None = None
    ) -> Floats:
        """Return `sn` and `sc`, as `Plane.compute_block` specifies."""
        left, right = self.fitted if queries is None else queries, self.fitted
        out = np.empty((2, len(rows), len(columns)))
        _compute_numeric_similarities(left.numbers, rows, right.numbers, columns, self.p, out[0])
        _compute_categorical_similarities(left.categories, rows, right.categories, columns, out[1])
        return out


@inlined
def _count_shared_fields(
    left: Floats, row: int, right: Floats, has_missing: Mask, shared_counts: Floats
) -> None:
    """Write the number of fields that record `row` of `left` shares with each one of `right`."""
    complete_count = 0.0
    for field in range(len(left)):
        complete_count += not (has_missing[field] or np.isnan(left[field, row]))
    for j in range(len(shared_counts)):
        shared_counts[j] = complete_count
    for field in range(len(left)):
        if has_missing[field] and not np.isnan(left[field, row]):
            for j in range(len(shared_counts)):
                shared_counts[j] += 0.0 if np.isnan(right[field, j]) else 1.0


@inlined
def _gather_records(values: Floats, columns: Indices) -> tuple[Floats, Mask]:
    """Return `values[:, columns]`, contiguous, and a mask of its fields with missing values."""
    gathered, has_missing = (
        np.empty((len(values), len(columns))),
        np.zeros(len(values), dtype=np.bool_),
    )
    for field in range(len(values)):
        for j, column in enumerate(columns):
            gathered[field, j] = values[field, column]
        for j in range(len(columns)):
            has_missing[field] |= np.isnan(gathered[field, j])
    return gathered, has_missing


@inlined
def _compute_power_means(
    record: Floats, right: Floats, p: float, inverse_counts: Floats, max_differences: Floats
) -> None:
    """Replace each of `max_differences` with the mean of order `p` of that pair's differences.

    Powers are taken relative to the maximum, so that they do not underflow.
    """
    sums = np.zeros(len(max_differences))
    for field in range(len(record)):
        value = record[field]
        for j in range(len(sums)):
            sums[j] += compute_power(abs(value - right[field, j]) / max_differences[j], p)
    for j in range(len(sums)):
        max_differences[j] *= compute_power(sums[j] * inverse_counts[j], 1 / p)


@inlined
def _equals_previous_row(left: Floats, rows: Indices, i: int, compare_values: bool) -> bool:
    """Return whether `rows[i]` and `rows[i - 1]` lack the same fields, and optionally match."""
    is_equal = i > 0
    for field in range(len(left)):
        value, previous = left[field, rows[i]], left[field, rows[i - 1]]
        is_equal &= np.isnan(value) == np.isnan(previous) and not (
            compare_values and abs(value - previous) > 0
        )
    return is_equal


@kernel
def _compute_numeric_similarities(
    left: Floats, rows: Indices, fitted: Floats, columns: Indices, p: float, out: Floats
) -> None:
    """Write the Minkowski similarity `sn` to `out`, of shape (len(rows), len(columns)).

    `left` and `fitted` have shape (field_count, record_count). Each loop over `j` is vectorized.
    A comparison with NaN is false, which skips missing values.
    """
    width = len(columns)
    right, has_missing = _gather_records(fitted, columns)
    inverse_counts, totals = np.empty(width), np.zeros(width)
    integer_order = int(p) if p <= MAX_INTEGER_EXPONENT and p == int(p) else 0
    for i, row in enumerate(rows):
        if not _equals_previous_row(left, rows, i, False):
            _count_shared_fields(left, row, right, has_missing, inverse_counts)
            for j in range(width):
                inverse_counts[j] = 1 / inverse_counts[j]
        for field in range(len(left)):
            value = left[field, row]
            if p == 2:
                for j in range(width):
                    square = (value - right[field, j]) ** 2
                    totals[j] += square if square > 0 else 0.0
            elif integer_order:
                for j in range(width):
                    term = compute_integer_power(abs(value - right[field, j]), integer_order)
                    totals[j] += term if term > 0 else 0.0
            else:
                for j in range(width):
                    difference = abs(value - right[field, j])
                    totals[j] = difference if difference > totals[j] else totals[j]
        if integer_order > 2:
            for j in range(width):
                totals[j] = compute_power(totals[j] * inverse_counts[j], 1 / p)
        elif not integer_order and p < np.inf:
            _compute_power_means(left[:, row], right, p, inverse_counts, totals)
        for j in range(width):
            mean = totals[j] * inverse_counts[j]
            distance = np.sqrt(mean) if p == 2 else mean if p == 1 else totals[j]
            similarity = 1 - distance if distance < 1 else 0.0
            out[i, j] = similarity if inverse_counts[j] <= 1 else np.nan
            totals[j] = 0.0


@kernel
def _compute_categorical_similarities(
    left: Floats, rows: Indices, fitted: Floats, columns: Indices, out: Floats
) -> None:
    """Write `sc`, the matching fraction of shared fields, to `out` (len(rows), len(columns)).

    `left` and `fitted` have shape (field_count, record_count).
    """
    width = len(columns)
    right, has_missing = _gather_records(fitted, columns)
    shared_counts, matches = np.empty(width), np.empty(width)
    for i, row in enumerate(rows):
        if not _equals_previous_row(left, rows, i, True):
            _count_shared_fields(left, row, right, has_missing, shared_counts)
            for j in range(width):
                matches[j] = 0.0
            for field in range(len(left)):
                value = left[field, row]
                for j in range(width):
                    matches[j] += 1.0 if value == right[field, j] else 0.0
            for j in range(width):
                matches[j] /= shared_counts[j]
        for j in range(width):
            out[i, j] = matches[j]
