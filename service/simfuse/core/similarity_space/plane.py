"""The plane in which each pair of records is a point, and the boundaries that divide it."""

from collections.abc import Sequence
from typing import Annotated, Any, Protocol, Self

import numpy as np
from pydantic import Field, model_validator

from simfuse.core.fusion.scales import REFERENCE_OBJECT_COUNT
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.base_model import Model

DEFAULT_PERCENTILE = 95.0

Similarity = Annotated[float, Field(ge=0, le=1)]


class Plane(Protocol):
    """A source of the two similarities, `sn` and `sc`, for pairs of records."""

    def __len__(self) -> int:
        """Return the number of fitted records."""

    @property
    def order(self) -> Indices:
        """All record indices, in the order in which `compute_block` is fastest."""

    def compute_block(self, rows: Indices, columns: Indices, queries: Any = None) -> Floats:
        """Return `sn` and `sc` with shape (2, row_count, column_count), NaN for null.

        `rows` indexes `queries` if they are given, and the fitted records otherwise.
        """


class Boundary(Model):
    """An axis is high at or above `upper`, and low below `lower` or where it is null."""

    lower: Similarity
    upper: Similarity

    @classmethod
    def from_threshold(cls, similarity: float) -> Self:
        """Return a boundary whose `lower` and `upper` both equal `similarity`."""
        return cls(lower=similarity, upper=similarity)

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.lower > self.upper:
            raise ValueError(f"`lower` ({self.lower}) must not exceed `upper` ({self.upper})")
        return self


class Boundaries(Model):
    """The boundary of each axis."""

    numeric: Boundary
    categorical: Boundary


class WantedBoundaries(Model):
    """Requested boundaries. Each axis takes one number, a `Boundary`, or null for the default."""

    numeric: Similarity | Boundary | None = None
    categorical: Similarity | Boundary | None = None

    def fill_defaults(self, default: Boundaries) -> Boundaries:
        """Return complete boundaries, taking unset axes from `default`."""

        def resolve_boundary(requested: float | Boundary | None, default: Boundary) -> Boundary:
            if requested is None:
                return default
            return (
                requested if isinstance(requested, Boundary) else Boundary.from_threshold(requested)
            )

        return Boundaries(
            numeric=resolve_boundary(self.numeric, default.numeric),
            categorical=resolve_boundary(self.categorical, default.categorical),
        )


def compute_percentile_boundaries(
    plane: Plane,
    hash_order: Indices,
    percentiles: Sequence[tuple[float, float]] = ((DEFAULT_PERCENTILE, DEFAULT_PERCENTILE),),
) -> list[Boundaries]:
    """Return boundaries at each (numeric, categorical) percentile of the reference pairs.

    The reference pairs are those among the first `REFERENCE_OBJECT_COUNT` indices of `hash_order`,
    an order that does not depend on the values.
    """
    sample = np.ascontiguousarray(hash_order[:REFERENCE_OBJECT_COUNT])
    upper_triangle = ~np.tri(len(sample), dtype=bool)
    thresholds = []
    for similarities, axis_percentiles in zip(
        plane.compute_block(sample, sample), np.transpose(percentiles), strict=True
    ):
        non_null = similarities[upper_triangle]
        non_null = non_null[~np.isnan(non_null)]
        thresholds.append(
            np.percentile(non_null, axis_percentiles)
            if non_null.size
            else np.ones(len(axis_percentiles))
        )
    return [
        Boundaries(numeric=Boundary.from_threshold(sn), categorical=Boundary.from_threshold(sc))
        for sn, sc in zip(*thresholds, strict=True)
    ]
