"""Fit and query a fusion in memory, with no server."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from simfuse.core.data.cohort import Cohort
from simfuse.core.fusion.blocks import iterate_lower_triangle
from simfuse.core.fusion.calibration import calibrate_fusion
from simfuse.core.fusion.combine import Matrix
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.queries import (
    NeighborDistance,
    PairDistance,
    QueryNeighbors,
    describe_neighbors,
    describe_pair,
    query_neighbors,
    truncate_fusion,
)
from simfuse.core.fusion.scales import compute_scale_statistics, merge_scale_statistics
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.loading.cohort_builder import (
    Schemas,
    build_cohort_from_objects,
    build_cohort_from_tuples,
)
from simfuse.core.preprocessing.time_window import TimeBound
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.core.utils.parallel import get_core_count, map_in_threads
from simfuse.core.utils.serialization import to_builtins
from simfuse.errors import Invalid


def fuse(data: Any, schemas: Schemas | None = None, **spec: Any) -> Similarity:
    """Fit a fusion in memory.

    Args:
        data: `{id: {element: value}}`, a data frame with one row per tuple, or a `Cohort`.
        schemas: Declarations by element name. The types of other elements are inferred.
        **spec: The fields of a fusion's spec, such as `weights`, `time` or `preset`.

    Returns:
        The fitted fusion.

    Raises:
        Invalid: A value cannot be parsed, `spec` does not match the elements or leaves nothing to
            fuse, or it has `base` or `follow`, which need a server.
        NotFound: `objects` has an id that is not in `data`.
        pydantic.ValidationError: `spec` has an unknown field, or a value of the wrong type.
    """
    if spec.get("base") or spec.get("follow"):
        raise Invalid("`base` and `follow` need a server, which keeps earlier fusions.")
    cohort = to_cohort(data, schemas)
    cohort.get_indices(spec.get("objects") or ())  # raises for an unknown id
    snapshot = Snapshot.fit(cohort, FusionSpec(**spec))
    core_count = get_core_count()
    parts = map_in_threads(
        lambda part: compute_scale_statistics(snapshot, part, core_count), range(core_count)
    )
    return Similarity(calibrate_fusion(snapshot, merge_scale_statistics(snapshot, parts)))


def to_cohort(data: Any, schemas: Schemas | None = None) -> Cohort:
    """Convert any `data` that `fuse` accepts to a cohort."""
    if isinstance(data, Cohort):
        return data
    build_cohort = (
        build_cohort_from_objects if isinstance(data, Mapping) else build_cohort_from_tuples
    )
    return build_cohort(data, schemas)


@dataclass(frozen=True)
class Similarity:
    """A fitted fusion, as `fuse` returns it.

    Its results are dicts with the keys of the HTTP API, and None for null.
    """

    fusion: Fusion

    @property
    def ids(self) -> list[str]:
        """The ids of the fitted objects, in the order of the rows and columns of `matrix`."""
        return list(self.fusion.ids)

    def distance(self, a: str, b: str) -> PairDistance:
        """Return the distances between two fitted objects.

        Args:
            a: The id of one object.
            b: The id of the other.

        Returns:
            `a`, `b`, `fm`, `ufm`, `dfm`, `uncertainty`, `expected`, `uncertain`, and each
            element's scaled distance in `elements`.

        Raises:
            NotFound: `a` or `b` is not in `ids`.
        """
        return to_builtins(describe_pair(self.fusion, a, b, self.fusion.thresholds))

    def neighbors(self, id: str, k: int = 10, *, explain: bool = False) -> list[NeighborDistance]:
        """Return the nearest neighbors of a fitted object.

        Args:
            id: The object's id.
            k: The maximum number of neighbors.
            explain: Whether to add each element's distance (`elements`) and its fraction of `fm`
                (`shares`).

        Returns:
            Each neighbor's `id`, `fm`, `ufm`, `dfm`, `uncertainty`, `expected` and `uncertain`,
            nearest first. An object that shares no element with this one is not a neighbor.

        Raises:
            NotFound: `id` is not in `ids`.
            Invalid: `k` is less than 1.
        """
        rows, thresholds = self.fusion.cohort.get_indices([id]), self.fusion.thresholds
        k = self._limit_k(k)
        lists = describe_neighbors(self.fusion, rows, k=k, thresholds=thresholds, explain=explain)
        return to_builtins(lists[0])

    def query(
        self, data: Any, k: int = 10, *, to: Any = None, explain: bool = False
    ) -> list[QueryNeighbors]:
        """Return the nearest fitted objects to new objects.

        Args:
            data: The new objects, in any form that `fuse` accepts. A fitted object with the id of
                a new one is not its neighbor.
            k: The maximum number of neighbors per object.
            to: A number or a duration. Later values are ignored, in new and in fitted objects.
            explain: As in `neighbors`.

        Returns:
            For each new object, in the order of the sorted ids: its `id`, its `neighbors`, the
            time at which its data end (`observed_to`), and a `warning` or None.

        Raises:
            Invalid: `k` is less than 1, a value cannot be parsed, `to` precedes the time window,
                or `to` is given for calendar dates without a `time.index`.
            pydantic.ValidationError: `to` is neither a number nor a duration.
        """
        fusion = truncate_fusion(self.fusion, TypeAdapter(TimeBound | None).validate_python(to))
        queries = to_cohort(data, fusion.snapshot.schemas)
        results, _ = query_neighbors(
            fusion, queries, k=self._limit_k(k), thresholds=fusion.thresholds, explain=explain
        )
        return to_builtins(list(results.values()))

    def matrix(self, name: Matrix = "fm") -> Distances:
        """Compute a whole matrix, on all cores.

        Args:
            name: `fm`, `ufm`, `dfm`, `uncertainty` or `expected`.

        Returns:
            A symmetric float32 array of shape (len(ids), len(ids)), with NaN for null.

        Raises:
            ValueError: `name` is unknown.
        """
        out = np.empty((len(self.fusion.ids),) * 2, np.float32)

        def fill_batch(batch: tuple[Indices, Indices]) -> None:
            rows, columns = batch
            values = self.fusion.get_matrix_rows(name, rows, columns)
            out[rows, : len(columns)] = values
            out[: len(columns), rows[0] : len(columns)] = values.T

        map_in_threads(fill_batch, list(iterate_lower_triangle(0, len(out))))
        return out

    def _limit_k(self, k: int) -> int:
        if k < 1:
            raise Invalid(f"k must be 1 or more, not {k}.")
        return min(k, len(self.fusion.ids))
