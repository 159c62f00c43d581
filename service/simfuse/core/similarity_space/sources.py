"""The two sources of a similarity space: one structured element, or a fusion."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.schema import Schema
from simfuse.core.elements.structured.encoding import RecordEncoder
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.similarity_space.record_plane import (
    MinkowskiOrder,
    PackedRecords,
    Ranges,
    RecordPlane,
    SuspectSummary,
)
from simfuse.core.similarity_space.spec import Axes
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import load_json, save_json
from simfuse.errors import Invalid


@dataclass(frozen=True)
class RecordSource:
    """A structured element's records. `cohort` has only that element and the objects with it."""

    cohort: Cohort
    element: str
    fields: RecordEncoder
    ranges: Ranges

    @classmethod
    def fit(cls, cohort: Cohort, element: str, p: MinkowskiOrder, *, fences: bool) -> Self:
        """Fit the field encoding and the ranges. Raise `Invalid` if no object has `element`."""
        records = cohort.elements[element]
        cohort = Cohort(cohort.ids, {element: records}).filter_objects(records.present)
        if len(cohort) == 0:
            raise Invalid(f"element: no object has a value of {element!r}.")
        fields = RecordEncoder.fit(cohort.elements[element])
        categorical = np.array([column.is_categorical for column in fields.columns], dtype=bool)
        fenced = np.array([fences and column.kind == "numeric" for column in fields.columns])
        table = fields.encode(cohort.elements[element])
        ranges = Ranges.fit(table, categorical, p=p, fenced=fenced)
        return cls(cohort, element, fields, ranges)

    @locked_cached_property
    def plane(self) -> RecordPlane:
        """The plane of the fitted records."""
        return self.ranges.build_plane(self._encode_records())

    def select_reference(self) -> Indices:
        """Return the objects whose pairs may set the default boundaries, in hash order."""
        return self.ranges.select_reference(self._encode_records(), self.cohort.indices_by_hash)

    def describe_suspects(self) -> SuspectSummary:
        """Return the values that are outside their field's fences."""
        field_names = [column.name for column in self.fields.columns]
        return self.ranges.describe_suspects(self._encode_records(), self.cohort.ids, field_names)

    @property
    def schemas(self) -> Mapping[str, Schema]:
        """The schemas with which query objects are parsed."""
        return {self.element: self.cohort.elements[self.element].schema}

    @property
    def nbytes(self) -> int:
        """The approximate memory size: the tuples, and as much again for their packed form."""
        return 2 * int(self.cohort.elements[self.element].tuples.estimated_size())

    @property
    def elements(self) -> list[str]:
        """The names of the elements that the axes read."""
        return [self.element]

    @property
    def axes(self) -> Axes:
        """The field names on each axis."""
        return Axes(
            numeric=[column.name for column in self.fields.columns if not column.is_categorical],
            categorical=[column.name for column in self.fields.columns if column.is_categorical],
        )

    def prepare_queries(self, queries: Cohort) -> PackedRecords:
        """Encode and scale `queries` for `plane.compute_block`."""
        return self.ranges.pack_records(self.fields.encode(queries.elements[self.element]))

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return a copy without the objects `ids`."""
        cohort = self.cohort.drop_objects(ids)
        fields = self.fields.prune_vocabulary(cohort.elements[self.element])
        ranges = self.ranges.prune_origins(fields.encode(cohort.elements[self.element]))
        return replace(self, cohort=cohort, fields=fields, ranges=ranges)

    def save(self, directory: Path) -> None:
        """Write the cohort and `records.json` to `directory`."""
        self.cohort.save(directory)
        fitted = {"fields": self.fields.model_dump(), "ranges": self.ranges.model_dump()}
        save_json(directory / "records.json", fitted)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the files that `save` wrote."""
        cohort, saved = Cohort.load(directory), load_json(directory / "records.json")
        [element] = cohort.elements
        return cls(cohort, element, RecordEncoder(**saved["fields"]), Ranges(**saved["ranges"]))

    def _encode_records(self) -> Floats:
        return self.fields.encode(self.cohort.elements[self.element])


@dataclass(frozen=True)
class AxisSnapshots:
    """Query objects, prepared once for each axis of a `FusedSource`."""

    by_axis: list[Snapshot]

    def __len__(self) -> int:
        return len(self.by_axis[0].cohort)


@dataclass(frozen=True)
class FusedSource:
    """Each axis is `1 - fm` over its group of elements, on the fusion's scales and weights."""

    fusion: Fusion
    axes: Axes

    def __post_init__(self) -> None:
        for axis, group in self.axes:
            if unknown := [name for name in group if name not in self.fusion.measures]:
                raise Invalid(f"axes.{axis}: the fusion does not measure {unknown[0]!r}.")

    @property
    def cohort(self) -> Cohort:
        """The fusion's cohort."""
        return self.fusion.cohort

    @property
    def plane(self) -> Self:
        """This source, which implements `Plane` itself."""
        return self

    @property
    def schemas(self) -> Mapping[str, Schema]:
        """The schemas with which query objects are parsed."""
        return self.fusion.snapshot.schemas

    @property
    def elements(self) -> list[str]:
        """The names of the elements that the axes read."""
        return [*self.axes.numeric, *self.axes.categorical]

    def __len__(self) -> int:
        return len(self.cohort)

    @property
    def nbytes(self) -> int:
        """The memory size of the fusion."""
        return self.fusion.nbytes

    @property
    def order(self) -> Indices:
        """All object indices, in ascending order."""
        return self.fusion.all_indices

    def compute_block(
        self, rows: Indices, columns: Indices, queries: AxisSnapshots | None = None
    ) -> Floats:
        """Return `sn` and `sc`, as `Plane.compute_block` specifies."""
        fm = [
            fusion.get_block(rows, columns, None if queries is None else queries.by_axis[axis]).fm
            for axis, fusion in enumerate(self._axis_fusions)
        ]
        return (1 - np.array(fm, dtype=np.float64)).clip(min=0)

    def select_reference(self) -> Indices:
        """Return all object indices, in hash order."""
        return self.cohort.indices_by_hash

    def describe_suspects(self) -> SuspectSummary:
        """Return no entries, because the fusion's own result lists its suspects."""
        return {}

    def prepare_queries(self, queries: Cohort) -> AxisSnapshots:
        """Prepare `queries` for `compute_block`. Raise `Invalid` if one has no index date."""
        snapshots = [fusion.prepare_queries(queries) for fusion in self._axis_fusions]
        if undated_ids := sorted(set(queries.ids).difference(snapshots[0].cohort.ids)):
            raise Invalid(
                f"The object {undated_ids[0]!r} has no index date, "
                "which the fusion's time window requires."
            )
        return AxisSnapshots(snapshots)

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return a copy without the objects `ids`."""
        return replace(self, fusion=self.fusion.drop_objects(ids))

    def save(self, directory: Path) -> None:
        """Write nothing, because the fusion has its own files."""

    @locked_cached_property
    def _axis_fusions(self) -> list[Fusion]:
        return [self.fusion.select_elements(group) for _, group in self.axes]
