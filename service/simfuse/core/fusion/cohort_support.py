"""Assess whether a cohort has objects similar enough to a given one to support an estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypedDict

import numpy as np

from simfuse.core.elements import get_codec
from simfuse.core.elements.series.channels import split_channels
from simfuse.core.elements.structured.encoding import FieldEncoder
from simfuse.core.elements.structured.measure import StructuredMeasure
from simfuse.core.elements.structured.selection import get_field_weights
from simfuse.core.fusion.snapshot import MIN_DEFAULT_WEIGHT, Snapshot
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.utils.array_types import Floats, Indices, Mask

MAX_DISTANCE_PERCENTILE = 99
MIN_SHARED_RATIO = 0.5  # of the fraction of inputs that the median object shares with its neighbors
MIN_RANGE_VALUES = 20  # with fewer, the margin around a range grows in inverse proportion
VALUES_PER_OUTLIER = 1000  # a range omits one value in this many at each end
MAX_VIOLATION_FRACTION = 0.0025  # of the objects, below the bound of a positive quantity
MIN_VALUES_PER_LEVEL = 10  # with fewer on average, a categorical field is like an identifier
MAX_SINGLETON_FRACTION = 0.01  # of a field's values; it estimates how often a level is unseen
MIN_USUAL_COVERAGE = 0.8  # the fraction of a cohort that has a usual input
MAX_MISSING_FRACTION = 0.2  # of the usual inputs, by weight
MISSING_FRACTION_QUANTILE = 0.98  # the cohort's own, which raises that limit


class Support(TypedDict):
    """`distance_percentile` is from 0 to 100, and None for an object with no neighbor."""

    sufficient: bool
    distance_percentile: float | None
    ufm: float
    out_of_range: list[str]


NO_SUPPORT = Support(sufficient=False, distance_percentile=None, ufm=1.0, out_of_range=[])


class Quantity(NamedTuple):
    """The values of a field or a series, and their ascending owners. A level is its code."""

    owners: Indices
    values: Floats
    is_categorical: bool = False

    def take(self, rows: Indices) -> Quantity:
        """Return the values of the objects at `rows`, renumbered from 0."""
        starts = np.searchsorted(self.owners, rows)
        counts = np.searchsorted(self.owners, rows, side="right") - starts
        indices = np.arange(counts.sum()) + np.repeat(starts - counts.cumsum() + counts, counts)
        return self._replace(
            owners=np.repeat(np.arange(len(rows)), counts), values=self.values[indices]
        )


@dataclass(frozen=True)
class InputValues:
    """The objects' values of a model's inputs: each field of a record, and each other element.

    `has_input` has the shape (object_count, input_count), and `weights` are those of `ufm`.
    """

    has_input: Mask
    weights: Floats
    quantities: dict[str, Quantity]

    @classmethod
    def from_records(
        cls, element: str, columns: Sequence[FieldEncoder], records: Floats, weights: Floats
    ) -> Self:
        """Read `records[object, column]`, without the columns of weight 0."""
        has_input = ~np.isnan(records)
        quantities = {
            f"{element}.{column.name}": Quantity(
                np.flatnonzero(present), values[present], column.is_categorical
            )
            for column, values, present, weight in zip(
                columns, records.T, has_input.T, weights, strict=True
            )
            if (column.kind == "numeric" or column.relative or column.is_categorical) and weight > 0
        }
        return cls(has_input, weights / (weights.sum() or 1), quantities)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        """Read the measured elements of a fusion's stored or new objects."""
        masks, weights, quantities = [], [], {}
        for name, measure in snapshot.measures.items():
            element = snapshot.cohort.elements[name]
            part = cls(element.present[:, None], np.ones(1), {})
            if isinstance(measure, StructuredMeasure):
                columns, records = measure.fields.columns, measure.fields.encode(element)
                field_weights = np.fromiter(get_field_weights(measure).values(), float)
                part = cls.from_records(name, columns, records, field_weights)
            elif get_codec(element.schema.type).has_points:
                for channel_name, channel in split_channels(element).items():
                    quantity = Quantity(channel.owners, channel.tuples["number"].to_numpy())
                    quantities[f"{name}.{channel_name}" if channel_name else name] = quantity
            masks.append(part.has_input)
            weights.append(part.weights * (snapshot.coverages.get(name, 1) or MIN_DEFAULT_WEIGHT))
            quantities |= part.quantities
        return cls(np.hstack(masks), np.concatenate(weights), quantities)

    def take(self, rows: Indices) -> Self:
        """Return the inputs of the objects at `rows`. A row of -1 has none."""
        quantities = {name: quantity.take(rows) for name, quantity in self.quantities.items()}
        has_input = np.zeros((len(rows), len(self.weights)), bool)
        has_input[rows >= 0] = self.has_input[rows[rows >= 0]]
        return replace(self, has_input=has_input, quantities=quantities)


@dataclass(frozen=True)
class SupportModel:
    """How near a cohort's objects lie to their own neighbors, and the range of each quantity.

    A distance is not sufficient. Scaled distances saturate, so one outlier among many inputs
    hardly moves it, and a nearly empty object can lie at an ordinary distance from all others.
    """

    has_input: Mask
    neighbor_count: int
    sorted_distances: Floats
    median_ufm: float
    bounds: dict[str, tuple[float, float]]
    levels: dict[str, Floats]  # of the categorical fields in which an unseen level is unusual
    usual_weights: Floats  # by input; they sum to 1, or to 0 if no input is usual
    max_missing_fraction: float

    @classmethod
    def fit(
        cls, cohort: InputValues, rows: Indices, neighbors: NeighborLists, neighbor_count: int
    ) -> Self:
        """Fit on the neighbor lists `neighbors` of the objects at `rows` of `cohort`.

        The lists index `cohort`, and their first `neighbor_count` entries are read.
        """
        bounds, levels = {}, {}
        for name, (owners, values, is_categorical) in cohort.quantities.items():
            if not is_categorical:
                bounds[name] = _compute_bounds(owners, values)
            elif _has_closed_levels(values):
                levels[name] = np.unique(values)
        usual_weights, max_missing_fraction = _fit_usual_inputs(cohort)
        model = cls(
            has_input=cohort.has_input,
            neighbor_count=neighbor_count,
            sorted_distances=np.empty(0),
            median_ufm=0,
            bounds=bounds,
            levels=levels,
            usual_weights=usual_weights,
            max_missing_fraction=max_missing_fraction,
        )
        distances, ufm = model._average_neighbors(cohort.has_input[rows], cohort.weights, neighbors)
        has_neighbor = ~np.isnan(distances)
        if not has_neighbor.any():
            return model
        return replace(
            model,
            sorted_distances=np.sort(distances[has_neighbor]),
            median_ufm=float(np.median(ufm[has_neighbor])),
        )

    def assess(self, objects: InputValues, neighbors: NeighborLists) -> list[Support]:
        """Return the support of each of `objects`, whose lists `neighbors` index the cohort."""
        distances, ufm = self._average_neighbors(objects.has_input, objects.weights, neighbors)
        nearer_counts = np.searchsorted(self.sorted_distances, distances)
        percentiles = 100 * nearer_counts / max(len(self.sorted_distances), 1)
        percentiles[np.isnan(distances) | (len(self.sorted_distances) == 0)] = np.nan
        is_close = percentiles <= MAX_DISTANCE_PERCENTILE
        is_comparable = 1 - ufm > MIN_SHARED_RATIO * (1 - self.median_ufm)
        missing_fractions = _compute_missing_fractions(objects.has_input, self.usual_weights)
        is_comparable &= missing_fractions <= self.max_missing_fraction
        out_of_range = self._find_out_of_range(objects)
        return [
            Support(
                sufficient=bool(is_close[row] and is_comparable[row] and not out_of_range[row]),
                distance_percentile=None if np.isnan(percentile) else round(percentile, 2),
                ufm=round(float(ufm[row]), 6),
                out_of_range=out_of_range[row],
            )
            for row, percentile in enumerate(percentiles.tolist())
        ]

    def _average_neighbors(
        self, has_input: Mask, weights: Floats, neighbors: NeighborLists
    ) -> tuple[Floats, Floats]:
        """Return each row's mean distance and mean `ufm` to its neighbors; NaN and 1 with none."""
        distances, shared, counts = np.zeros((3, len(has_input)))
        for rank in range(min(self.neighbor_count, neighbors.indices.shape[1])):
            rows = np.flatnonzero(neighbors.indices[:, rank] >= 0)
            is_shared = has_input[rows] & self.has_input[neighbors.indices[rows, rank]]
            shared[rows] += np.einsum("ri,i->r", is_shared, weights)
            distances[rows] += neighbors.distances[rows, rank]
            counts[rows] += 1
        ufm = 1 - shared / (weights.sum() or 1) / counts.clip(min=1)
        return distances / np.where(counts > 0, counts, np.nan), ufm.clip(min=0)

    def _find_out_of_range(self, objects: InputValues) -> list[list[str]]:
        names: list[list[str]] = [[] for _ in objects.has_input]
        for name, (owners, values, _) in objects.quantities.items():
            lower, upper = self.bounds.get(name, (-np.inf, np.inf))
            is_outside = (values < lower) | (values > upper)
            if name in self.levels:
                is_outside = ~np.isin(values, self.levels[name])
            for row in set(owners[is_outside].tolist()):
                names[row].append(name)
        return names


def _fit_usual_inputs(cohort: InputValues) -> tuple[Floats, float]:
    """Return the weights of the usual inputs, and the fraction of them that an object may lack."""
    has_input = cohort.has_input[cohort.has_input.any(axis=1)]
    if not len(has_input):
        return np.zeros_like(cohort.weights), MAX_MISSING_FRACTION
    weights = cohort.weights * (has_input.mean(axis=0) >= MIN_USUAL_COVERAGE)
    weights /= weights.sum() or 1
    fractions = _compute_missing_fractions(has_input, weights)
    quantile = np.quantile(fractions, MISSING_FRACTION_QUANTILE, method="lower")
    return weights, max(MAX_MISSING_FRACTION, float(quantile))


def _compute_missing_fractions(has_input: Mask, weights: Floats) -> Floats:
    """Return the weight that each row lacks, rounded so that equal sums compare equal."""
    fractions: Floats = np.einsum("ri,i->r", ~has_input, weights).round(9)
    return fractions


def _has_closed_levels(codes: Floats) -> bool:
    """Return whether a field's levels recur so often that an unseen one is unusual.

    That is false of an identifier or free text, and of a constant, on which no model depends.
    """
    _, counts = np.unique(codes, return_counts=True)
    has_few_singletons = (counts == 1).sum() <= max(1, MAX_SINGLETON_FRACTION * len(codes))
    return bool(has_few_singletons and 1 < len(counts) <= len(codes) / MIN_VALUES_PER_LEVEL)


def _compute_bounds(owners: Indices, values: Floats) -> tuple[float, float]:
    """Return the lowest and the highest value that a cohort with `values` supports."""
    lower, upper = _compute_linear_bounds(values)
    if len(np.unique(owners)) < MIN_RANGE_VALUES or np.isinf(lower):
        return lower, upper
    return (
        max(lower, _compute_positive_bound(owners, values)),
        min(upper, -_compute_positive_bound(owners, -values)),
    )


def _compute_positive_bound(owners: Indices, values: Floats) -> float:
    """Return the lower bound of a quantity that is not negative, or -inf for any other.

    A margin of the range's width would admit any small value. This one is a ratio: that of the
    lowest value to the median, and at most a half. It is dropped for 0, and then for -inf, if
    the cohort's own objects violate it too often, as with the zeros of a disconnected monitor.
    """
    values_ascending = np.sort(values)
    lowest = float(values_ascending[1 + len(values) // VALUES_PER_OUTLIER])
    if lowest < 0:
        return -np.inf
    median = float(values_ascending[len(values) // 2])
    max_violation_count = 1 + MAX_VIOLATION_FRACTION * len(np.unique(owners))
    for bound in (lowest * min(0.5, lowest / median) if lowest else 0.0, 0.0):
        if len(np.unique(owners[values < bound])) <= max_violation_count:
            return bound
    return -np.inf


def _compute_linear_bounds(values: Floats) -> tuple[float, float]:
    """Return the range of `values`, extended by its own width at each end.

    The most extreme values are left out, so that a typo in the cohort does not admit others.
    A constant has no bounds, as no model can depend on it.
    """
    count, values = len(values), np.sort(values)
    outlier_count = 1 + count // VALUES_PER_OUTLIER if count >= MIN_RANGE_VALUES else 0
    for trim in (outlier_count, 0) if count else ():
        lower, upper = float(values[trim]), float(values[-1 - trim])
        if margin := (upper - lower) * max(1, MIN_RANGE_VALUES / count):
            return lower - margin, upper + margin
    return -np.inf, np.inf
