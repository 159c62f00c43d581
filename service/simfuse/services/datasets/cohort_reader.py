"""Read a cohort from the tuple table, at one revision."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from sqlalchemy import Connection

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.element import Element
from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec
from simfuse.core.loading.cohort_builder import create_empty_tuples
from simfuse.core.utils.array_types import Indices, Mask
from simfuse.core.utils.frames import sort_and_deduplicate
from simfuse.memory_budget import reserve_memory
from simfuse.services.context import Context
from simfuse.services.datasets.memory_estimate import DataSize, estimate_element_bytes
from simfuse.store.data import datasets, objects, tuples
from simfuse.store.data import elements as stored_elements
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.elements import StoredElement

# A column is read as one string, which both databases limit to 1 GB.
MAX_TUPLES_PER_READ = 2_000_000
TEXT_BYTES_PER_READ = 2**23
UNMEASURED_BYTES = 2**26  # a subset is measured only if the whole elements need more
BYTES_PER_ID = 256

MAX_READERS = 4
MIN_TUPLES_PER_READER = 50_000

ElementPredicate = Callable[[str, Schema], bool]


def read_cohort(
    context: Context,
    dataset_id: str,
    *,
    elements: Collection[str] | None = None,
    ids: Sequence[str] | None = None,
    load_tuples: ElementPredicate = lambda *_: True,
) -> tuple[int, Cohort]:
    """Return the revision and its cohort, with labels. Unknown `elements` and `ids` are ignored.

    An element for which `load_tuples(name, schema)` is false has its schema and no tuples.
    """
    return read_changes(
        context, dataset_id, changed_after=-1, elements=elements, ids=ids, load_tuples=load_tuples
    )[:2]


def read_changes(
    context: Context,
    dataset_id: str,
    *,
    changed_after: int,
    elements: Collection[str] | None = None,
    ids: Sequence[str] | None = None,
    load_tuples: ElementPredicate = lambda *_: True,
) -> tuple[int, Cohort, Mask]:
    """Like `read_cohort`, but read only the tuples of objects changed after `changed_after`.

    Also return the mask of those objects.
    """
    with context.database.data.begin_read() as connection:
        dataset = datasets.get_dataset_by_id(connection, dataset_id)
        all_elements = stored_elements.get_elements(connection, dataset_id)
        requested = [
            element if load_tuples(name, element.schema) else replace(element, tuples=0)
            for name, element in all_elements.items()
            if elements is None or name in elements
        ]
        object_index = ObjectIndex.from_database(connection, dataset_id, ids, changed_after)
        _reserve_for_cohort(connection, object_index, requested)
        tuple_count = (
            sum(element.tuples for element in requested)
            * len(object_index.row_ids)
            // max(1, dataset.objects)
        )
        max_part_tuples = max(MIN_TUPLES_PER_READER, tuple_count // MAX_READERS)
        parts = {
            element.name: object_index.plan_part_reads(element, max_part_tuples)
            for element in sorted(requested, key=lambda element: -element.tuples)
        }
        tasks = [*element_parts for element_parts in parts.values()]
        frames = deque(
            run_parallel_reads(context, connection, dataset, tasks, tuple_count=tuple_count)
        )
    loaded = {
        name: object_index.join_parts(all_elements[name], [frames.popleft() for _ in element_parts])
        for name, element_parts in parts.items()
    }
    cohort = Cohort(object_index.ids, {element.name: loaded[element.name] for element in requested})
    return dataset.revision, cohort, object_index.changed_mask


def _reserve_for_cohort(
    connection: Connection, object_index: ObjectIndex, elements: Sequence[StoredElement]
) -> None:
    """Reserve memory for the tuples to be read. Objects differ in size, so a subset is measured."""
    schemas = {element.id: element.schema for element in elements if element.tuples}

    def estimate_bytes(sizes: Mapping[int, tuple[int, int]]) -> int:
        return len(object_index.ids) * BYTES_PER_ID + sum(
            estimate_element_bytes(schemas[id_], len(object_index.ids), DataSize(*size))
            for id_, size in sizes.items()
        )

    sizes = {item.id: (item.tuples, item.text_bytes) for item in elements if item.tuples}
    if not object_index.is_complete and estimate_bytes(sizes) > UNMEASURED_BYTES:
        object_ids = object_index.row_ids.tolist()
        sizes = tuples.measure_sizes(connection, list(sizes), object_ids, group_by="element_id")
    reserve_memory(estimate_bytes(sizes), "the cohort's data")


def run_parallel_reads[Result](
    context: Context,
    connection: Connection,
    dataset: Dataset,
    tasks: Sequence[Callable[[Connection], Result]],
    *,
    tuple_count: int,
) -> list[Result]:
    """Run `tasks` on `connection`, and on extra connections that see the same revision.

    `tuple_count` is the number of tuples that the tasks read. This function waits for tasks, never
    for a connection: the threads that hold the pool's connections may be waiting for this read.
    """
    results = [Future[Result]() for _ in tasks]
    pending = deque(zip(tasks, results, strict=True))

    def run_tasks(connection: Connection) -> None:
        for task, result in iter(partial(_pop_or_none, pending), None):
            try:
                result.set_result(task(connection))
            except BaseException as error:  # a polars panic is not an `Exception`
                pending.clear()
                result.set_exception(error)

    def run_on_new_connection() -> None:
        with context.database.data.begin_read() as other_connection:
            if (
                datasets.get_dataset_by_id(other_connection, dataset.id).revision
                == dataset.revision
            ):
                run_tasks(other_connection)

    reader_count = min(
        MAX_READERS, context.settings.threads, 1 + tuple_count // MIN_TUPLES_PER_READER
    )
    pool = ThreadPoolExecutor(MAX_READERS)
    for _ in range(reader_count - 1):
        pool.submit(run_on_new_connection)
    pool.shutdown(wait=False)
    run_tasks(connection)
    return [result.result() for result in results]


@dataclass(frozen=True)
class ObjectIndex:
    """The mapping from row ids in the objects table to indices in a cohort."""

    ids: list[str]
    changed_mask: Mask
    row_ids: Indices  # of the changed objects, ascending
    owners: Indices  # their indices in `ids`
    is_complete: bool  # whether all objects of the dataset are read

    @classmethod
    def from_database(
        cls,
        connection: Connection,
        dataset_id: str,
        ids: Sequence[str] | None = None,
        changed_after: int = -1,
    ) -> Self:
        """Read the objects `ids`, or all objects, and mark those changed after `changed_after`."""
        rows = objects.read_objects(connection, dataset_id, ids).sort("name")
        changed = (rows["revision"] > changed_after).to_numpy()
        row_ids, owners = rows["id"].to_numpy(), np.flatnonzero(changed)
        owners = owners[np.argsort(row_ids[owners])]
        is_complete = ids is None and bool(changed.all())
        return cls(rows["name"].to_list(), changed, row_ids[owners], owners, is_complete)

    def read_element(self, connection: Connection, stored: StoredElement) -> Element:
        """Read the element `stored` for the changed objects."""
        parts = self.plan_part_reads(stored, MAX_TUPLES_PER_READ)
        return self.join_parts(stored, [read(connection) for read in parts])

    def plan_part_reads(
        self, stored: StoredElement, max_tuples: int
    ) -> list[Callable[[Connection], pl.DataFrame]]:
        """Return functions that each read up to about `max_tuples` tuples, of disjoint objects."""
        if not stored.tuples:
            return []
        tuples_per_read = TEXT_BYTES_PER_READ * stored.tuples // max(1, stored.text_bytes)
        max_tuples = min(max_tuples, MAX_TUPLES_PER_READ, tuples_per_read)
        step = (
            len(self.row_ids)
            if max_tuples >= stored.tuples
            else max_tuples * stored.objects // stored.tuples
        )
        starts = range(0, len(self.row_ids), step := max(step, 1))
        return [
            partial(self._read_part, stored, self.row_ids[start : start + step]) for start in starts
        ]

    def join_parts(self, stored: StoredElement, parts: Sequence[pl.DataFrame]) -> Element:
        """Build the element `stored` from the frames that its part readers returned."""
        frame = pl.concat([create_empty_tuples(stored.schema), *parts], rechunk=True)
        return Element(
            stored.schema, sort_and_deduplicate(frame) if len(parts) > 1 else frame, len(self.ids)
        )

    def _read_part(
        self, stored: StoredElement, row_ids: Indices, connection: Connection
    ) -> pl.DataFrame:
        scope = (
            range(int(row_ids[0]), int(row_ids[-1]) + 1) if self.is_complete else row_ids.tolist()
        )
        columns = get_codec(stored.schema.type).get_columns(stored.schema)
        part = tuples.read_element_tuples(connection, stored.id, scope, columns)
        indices = np.searchsorted(self.row_ids, part.drop_in_place("object_id").to_numpy())
        return sort_and_deduplicate(part.insert_column(0, pl.Series("owner", self.owners[indices])))


def _pop_or_none[Result](waiting: deque[Result]) -> Result | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
