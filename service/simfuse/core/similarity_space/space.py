"""A fitted space: its boundaries, every record's partners, and the density of its pairs."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict

import numpy as np
from pydantic import Field

from simfuse.core.data.cohort import Cohort
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.similarity_space.pair_counts import (
    BIN_COUNT,
    DENSITY_SHAPE,
    SUBSPACES,
    Counts,
    Subspace,
    compute_default_support,
    compute_subspaces,
    count_new_partners,
    count_partners,
    locate_pair,
)
from simfuse.core.similarity_space.plane import Boundaries, compute_percentile_boundaries
from simfuse.core.similarity_space.record_plane import SuspectSummary
from simfuse.core.similarity_space.sources import FusedSource, RecordSource
from simfuse.core.similarity_space.spec import Axes, SpaceSpec
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.json_schema import publish_as
from simfuse.core.utils.serialization import load_json, save_json
from simfuse.errors import Overtaken

Source = RecordSource | FusedSource


class SpaceResult(SuspectSummary):
    """The result of a similarity space. Only a space on an element lists suspects."""

    axes: Annotated[dict[str, Any], publish_as(Axes)]
    boundaries: Annotated[dict[str, Any], publish_as(Boundaries)]
    support: int
    pairs: Annotated[dict[str, int], Field(description="Pair counts by subspace, and `between`")]
    objects: Annotated[dict[str, int], Field(description="Record counts by subspace")]


class SpacePair(TypedDict):
    """One pair's similarities and subspace."""

    a: str
    b: str
    sn: float | None
    sc: float | None
    subspace: Subspace | Literal["between"]


class SpaceAssignment(TypedDict):
    """One record's subspace and its partner counts by subspace."""

    id: str
    subspace: Subspace
    partners: dict[str, int]


class Density(TypedDict):
    """A two-dimensional histogram of all pairs."""

    edges: Annotated[
        Floats,
        publish_as(list[float]),
        Field(description="The lower edge of each bin; the last bin has exactly 1"),
    ]
    counts: Annotated[
        Counts,
        publish_as(list[list[int]]),
        Field(description="Pair counts by the bin of `sn`, then by that of `sc`"),
    ]
    null_sn: Annotated[
        Counts,
        publish_as(list[int]),
        Field(description="Pairs whose `sn` is null, by the bin of `sc`"),
    ]
    null_sc: Annotated[Counts, publish_as(list[int])]
    null_both: int
    boundaries: Annotated[dict[str, Any], publish_as(Boundaries)]


@dataclass(frozen=True)
class PairCounts:
    """Counts over some or all pairs. The field names are the keys of the stored file.

    `partners` has shape (record_count, 4), `pairs` (4,) and `density` `DENSITY_SHAPE`.
    """

    partners: Counts
    pairs: Counts
    density: Counts

    @classmethod
    def from_zeros(cls, record_count: int) -> Self:
        """Return zero counts for `record_count` records."""
        return cls(*(np.zeros(shape, np.int64) for shape in ((record_count, 4), 4, DENSITY_SHAPE)))

    def __add__(self, other: Self) -> Self:
        if len(self.partners) != len(other.partners):
            raise Overtaken("Objects were erased while the pairs were counted. Repeat the request.")
        return type(self)(*(array + vars(other)[name] for name, array in vars(self).items()))

    def save(self, path: Path) -> None:
        """Write the arrays to the `.npz` file `path`."""
        np.savez(path, **vars(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the file that `save` wrote."""
        with np.load(path) as arrays:
            return cls(**arrays)


@dataclass(frozen=True)
class Space:
    """A fitted similarity space.

    Erasing an object does not change the counts of the others, so no record changes subspace.
    """

    source: Source
    spec: SpaceSpec
    boundaries: Boundaries
    support: int
    counts: PairCounts

    @classmethod
    def from_source(cls, source: Source, spec: SpaceSpec) -> Self:
        """Resolve the boundaries and the support. All counts are zero until `add_counts`."""
        record_count = len(source.cohort)
        [default] = compute_percentile_boundaries(source.plane, source.select_reference())
        support = spec.support or compute_default_support(record_count)
        return cls(
            source,
            spec,
            spec.boundaries.fill_defaults(default),
            support,
            PairCounts.from_zeros(record_count),
        )

    def count_pairs(
        self,
        part: int = 0,
        part_count: int = 1,
        raise_if_cancelled: Callable[[], None] = lambda: None,
    ) -> PairCounts:
        """Count the pairs of one of `part_count` disjoint parts."""
        density = np.zeros(DENSITY_SHAPE, np.int64)
        [partners] = count_partners(
            self.source.plane,
            [self.boundaries],
            part=part,
            part_count=part_count,
            density=density,
            raise_if_cancelled=raise_if_cancelled,
        )
        return PairCounts(partners, partners.sum(axis=0) // 2, density)

    def add_counts(self, part_counts: Iterable[PairCounts]) -> Self:
        """Return a copy with `part_counts` added. Raise `Overtaken` if their shapes differ."""
        return replace(self, counts=sum(part_counts, self.counts))

    @property
    def cohort(self) -> Cohort:
        """The fitted objects."""
        return self.source.cohort

    @property
    def nbytes(self) -> int:
        """The approximate memory size."""
        return self.source.nbytes

    @locked_cached_property
    def subspaces(self) -> Indices:
        """Each record's index into `SUBSPACES`."""
        return compute_subspaces(self.counts.partners, self.support)

    def build_result(self) -> SpaceResult:
        """Build the resource's `result`."""
        between_count = int(self.counts.density.sum() - self.counts.pairs.sum())
        return {
            "axes": self.source.axes.model_dump(),
            "boundaries": self.boundaries.model_dump(),
            "support": self.support,
            "pairs": _label_counts(self.counts.pairs) | {"between": between_count},
            "objects": _label_counts(np.bincount(self.subspaces, minlength=4)),
            **self.source.describe_suspects(),
        }

    def describe_pair(self, a: str, b: str) -> SpacePair:
        """Return the similarities and the subspace of the stored objects `a` and `b`."""
        row, column = self.cohort.get_indices([a, b])
        sn, sc, index = locate_pair(self.source.plane, self.boundaries, row, column)
        subspace: Subspace | Literal["between"] = "between" if index is None else SUBSPACES[index]
        return {"a": a, "b": b, "sn": sn, "sc": sc, "subspace": subspace}

    def describe_assignments(self, indices: Indices) -> list[SpaceAssignment]:
        """Return the assignments of the stored records at `indices`."""
        ids = [self.cohort.ids[index] for index in indices]
        return self._build_assignments(ids, self.counts.partners[indices])

    def assign_objects(self, queries: Cohort, *, anonymous: bool = False) -> list[SpaceAssignment]:
        """Apply the record rule to `queries`.

        A stored record with the query's id is not counted as a partner, so a resubmitted record
        keeps its subspace. If `anonymous`, the ids do not refer to stored records.
        """
        plane, prepared = self.source.plane, self.source.prepare_queries(queries)
        [partners] = count_new_partners(plane, [self.boundaries], prepared)
        for row, id_ in enumerate(() if anonymous else queries.ids):
            if (stored_index := self.cohort.index_by_id.get(id_)) is not None:
                *_, subspace = locate_pair(plane, self.boundaries, row, stored_index, prepared)
                partners[row] -= np.arange(4) == subspace
        return self._build_assignments(queries.ids, partners)

    def describe_density(self) -> Density:
        """Return the histogram of all pairs."""
        counts, null_bin = self.counts.density, BIN_COUNT + 1
        return {
            "edges": np.arange(BIN_COUNT + 1) / BIN_COUNT,
            "counts": counts[:null_bin, :null_bin].copy(),
            "null_sn": counts[null_bin, :null_bin].copy(),
            "null_sc": counts[:null_bin, null_bin].copy(),
            "null_both": int(counts[null_bin, null_bin]),
            "boundaries": self.boundaries.model_dump(),
        }

    def _build_assignments(self, ids: Iterable[str], partners: Counts) -> list[SpaceAssignment]:
        subspace_indices = compute_subspaces(partners, self.support)
        return [
            {"id": id_, "subspace": SUBSPACES[subspace], "partners": _label_counts(counts)}
            for id_, subspace, counts in zip(ids, subspace_indices, partners, strict=True)
        ]

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return the space without the objects `ids`. Unknown ids are ignored."""
        keep_mask = ~self.cohort.get_id_mask(ids)
        if keep_mask.all():
            return self
        counts = replace(self.counts, partners=self.counts.partners[keep_mask])
        return replace(self, source=self.source.drop_objects(ids), counts=counts)

    def save(self, directory: Path) -> None:
        """Write the source, the counts and `space.json` to `directory`."""
        self.source.save(directory)
        self.counts.save(directory / "tally.npz")
        content = {
            "spec": self.spec.model_dump(mode="json"),
            "ids": self.cohort.ids,
            "boundaries": self.boundaries.model_dump(),
            "support": self.support,
        }
        save_json(directory / "space.json", content)

    @classmethod
    def load(cls, directory: Path, open_fusion: Callable[[str], Fusion]) -> Self:
        """Read the files that `save` wrote. `open_fusion` loads a fusion by its id."""
        saved, counts = (
            load_json(directory / "space.json"),
            PairCounts.load(directory / "tally.npz"),
        )
        # 0.1.0 had no `fences`, and fitted an element's ranges on all values.
        spec = SpaceSpec(**{"fences": saved["spec"]["fusion"] is not None} | saved["spec"])
        source: Source
        if spec.fusion is None or spec.axes is None:
            source = RecordSource.load(directory)
        else:
            fusion, keep_mask = open_fusion(spec.fusion).select_objects(saved["ids"])
            source = FusedSource(fusion, spec.axes)
            counts = replace(counts, partners=counts.partners[keep_mask])
        return cls(source, spec, Boundaries(**saved["boundaries"]), saved["support"], counts)


def _label_counts(counts: Counts) -> dict[str, int]:
    return dict(zip(SUBSPACES, counts.tolist(), strict=True))
