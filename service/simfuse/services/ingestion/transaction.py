"""Stage the data of one request, and write its difference from the stored data."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

import numpy as np
import polars as pl
from sqlalchemy import Connection

from simfuse.core.data.schema import get_schemas
from simfuse.core.elements import get_codec
from simfuse.core.loading.row_parser import parse_rows
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.core.utils.frames import list_distinct_values
from simfuse.ingest.batch import LATER_VISIT, Batch
from simfuse.limits import Limits
from simfuse.services.context import Context
from simfuse.services.ingestion import filters
from simfuse.services.ingestion.diff import EntryType, TupleDiff, build_entries, compute_diff
from simfuse.services.ingestion.id_map import IdMap
from simfuse.services.ingestion.links import LinkResolver
from simfuse.store.data import datasets, elements, erasures, objects, previews, tuples
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.staging import StagingBuffer, compute_row_weight


@dataclass
class WriteCounts:
    """The counts of one transaction. The field names are keys of the upload report."""

    rows: int = 0
    stored: int = 0
    replaced: int = 0
    suppressed: int = 0


class DatasetTransaction:
    """One write to a locked dataset. Stage its changes, then call `apply` once."""

    def __init__(
        self,
        connection: Connection,
        dataset: Dataset,
        staging: StagingBuffer,
        value_format: ValueFormat,
        limits: Limits,
    ) -> None:
        self.connection = connection
        self.dataset = dataset
        self.elements = elements.get_elements(connection, dataset.id)
        self.parse_context = ParseContext(get_schemas(self.elements), value_format, limits=limits)
        self._is_erased = erasures.create_suppression_check(connection, dataset.id)
        self.counts = WriteCounts()
        self.has_changes = False
        self.object_count_delta = 0  # created minus removed
        self._staging = staging
        self._links = LinkResolver(connection, dataset.id)
        self._id_map = IdMap(connection, dataset, self.elements)
        self._staged_elements: set[int] = set()
        self._changed_elements: set[str] = set()

    @property
    def revision(self) -> int:
        """The dataset's revision after the changes so far."""
        return self.dataset.revision + self.has_changes

    def add_batch(self, batch: Batch, *, replacing: bool = False, by_ref: bool = True) -> None:
        """Stage `batch`. It replaces the stored tuples of its refs, unless `by_ref` is false.

        With `replacing`, each series, set or text in the batch is replaced entirely, and its visits
        count as the earliest.
        """
        self.counts.rows += batch.source_count
        batch = self._filter_batch(batch, replacing=replacing)
        tuples_by_type = parse_rows(batch.rows, self.parse_context)
        parts = [*tuples_by_type.values(), *self.parse_context.report.missing_rows]
        self._ensure_objects(
            pl.concat(
                [pl.Series(batch.object_ids, dtype=pl.String), *(part["object"] for part in parts)]
            )
        )
        refs = (*list_distinct_values(part["ref"]) for part in parts if by_ref)
        accepted_refs = [*batch.retracted_refs, *filter(None, refs)]
        self._clear_refs(accepted_refs)
        filters.save_versions(self.connection, self.dataset.id, batch, accepted_refs, self._id_map)
        self._links.save_links(batch, self._id_map)
        for type_name, part in tuples_by_type.items():
            for name in list_distinct_values(part["element"]):
                self.ensure_element(name)
            id_rows = self._id_map.replace_names_with_ids(part)
            self._stage_entries(id_rows, EntryType.TUPLE)
            if get_codec(type_name).has_previews:
                previews.insert_previews(
                    self.connection, id_rows, self.parse_context.images.previews
                )
        self.parse_context.images.previews.clear()
        for part in parts if replacing else ():
            owners = self._id_map.replace_names_with_ids(part["object", "element"].unique())
            is_merged = ~pl.col("element_id").is_in(list(self._get_replacement_keys()))
            self._stage_entries(owners.filter(is_merged), EntryType.CLEAR_ELEMENT)

    def clear_values(
        self, object_ids: Sequence[int], names: Iterable[str], field: str | None = None
    ) -> None:
        """Stage the removal of these objects' tuples in the elements `names`, or in one `field`.

        Tuples that this transaction sends again stay stored.
        """
        element_ids = [self.elements[name].id for name in names if name in self.elements]
        if element_ids and object_ids:
            owners = {
                "element_id": np.repeat(element_ids, len(object_ids)),
                "object_id": np.tile(object_ids, len(element_ids)),
            }
            if field is None:
                self._stage_entries(pl.DataFrame(owners), EntryType.CLEAR_ELEMENT)
            else:
                self._stage_entries(pl.DataFrame({**owners, "field": field}), EntryType.CLEAR_FIELD)

    def retract_ref(self, ref: str) -> None:
        """Stage the removal of the tuples of `ref`, and of those whose link value it supplied."""
        self._clear_refs([ref])
        self._links.withdraw_value(ref)

    def ensure_element(self, name: str) -> elements.StoredElement:
        """Return the element `name`. A new one is created from its schema in `parse_context`."""
        if name not in self.elements:
            self.parse_context.check_element_count([name])
            schema = self.parse_context.schemas[name]
            self.elements[name] = elements.insert_element(
                self.connection, self.dataset.id, name, schema
            )
            self.mark_element_changed(name)
        return self.elements[name]

    def mark_element_changed(self, name: str) -> None:
        """Make `apply` save the element `name` with its schema in `parse_context`."""
        self.has_changes = True
        self._changed_elements.add(name)

    def apply(self) -> None:
        """Write the difference between the staged and the stored tuples, and update the counts."""
        if relinked := self._links.load_outdated_rows():
            self.add_batch(relinked)
        staged = [
            element for element in self.elements.values() if element.id in self._staged_elements
        ]
        nonempty = [element for element in staged if element.tuples]
        image_element_ids = [
            element.id for element in staged if get_codec(element.schema.type).has_previews
        ]
        stored_rows_per_object = sum(
            compute_row_weight(element.tuples, element.text_bytes) / element.objects
            for element in nonempty
        )
        for entries in self._staging.iter_groups(extra_rows=stored_rows_per_object):
            object_ids = sorted(list_distinct_values(entries["object_id"])) if nonempty else []
            stored = tuples.read_object_tuples(
                self.connection, [element.id for element in nonempty], object_ids
            )
            self._write_diff(compute_diff(entries, stored, self._get_replacement_keys()))
            if image_element_ids and len(
                image_entries := entries.filter(pl.col("element_id").is_in(image_element_ids))
            ):
                previews.delete_unused_previews(
                    self.connection, list_distinct_values(image_entries["object_id"])
                )
        self._save_metadata()

    def _filter_batch(self, batch: Batch, *, replacing: bool) -> Batch:
        """Drop erased objects, outdated versions and later visits, and resolve links."""
        if self._is_erased is not None:
            batch, suppressed_count = filters.drop_erased_objects(batch, self._is_erased)
            self.counts.suppressed += suppressed_count
        batch = filters.drop_outdated_versions(
            self.connection, self.dataset.id, batch, self.parse_context
        )
        batch = self._links.resolve_links(batch, self.parse_context)
        if "visit" not in batch.rows.columns:
            return batch
        rows = batch.rows
        self._ensure_objects(rows["object"])
        names = [
            self.ensure_element(name).name for name in sorted(list_distinct_values(rows["element"]))
        ]
        visits = rows.select("object", pl.col("element").cast(pl.Enum(names)), "field", "visit")
        visits = self._id_map.replace_names_with_ids(visits)
        later_mask, superseded_fields = filters.update_first_visits(
            self.connection, visits, replacing=replacing
        )
        self._stage_entries(superseded_fields, EntryType.CLEAR_FIELD)
        if later_mask.any():
            self.parse_context.report.skipped[LATER_VISIT] += (
                rows["row"].filter(later_mask).n_unique()
            )
        return replace(batch, rows=rows.filter(~later_mask))

    def _ensure_objects(self, ids: pl.Series) -> None:
        created_count = self._id_map.ensure_objects(ids)
        self.object_count_delta += created_count
        self.has_changes |= created_count > 0

    def _clear_refs(self, refs: Sequence[str]) -> None:
        self._links.delete_links(refs)
        if refs and (
            element_ids := [element.id for element in self.elements.values() if element.tuples]
        ):
            self._stage_entries(
                tuples.read_ref_owners(self.connection, element_ids, refs), EntryType.CLEAR_REF
            )

    def _write_diff(self, diff: TupleDiff) -> None:
        tuples.delete_tuples(self.connection, diff.removed)
        tuples.insert_tuples(self.connection, diff.added)
        self.counts.stored += len(diff.added)
        self.counts.replaced += len(diff.removed)
        by_id = {element.id: element for element in self.elements.values()}
        for id_, object_delta, tuple_delta, text_bytes_delta, max_object_tuples in diff.deltas:
            element = by_id[id_]
            if get_codec(self.parse_context.schemas[element.name].type).has_points:
                self.parse_context.check_series_length(element.name, max_object_tuples)
            self.mark_element_changed(element.name)
            self.elements[element.name] = replace(
                element,
                objects=element.objects + object_delta,
                tuples=element.tuples + tuple_delta,
                text_bytes=element.text_bytes + text_bytes_delta,
            )
        changed_object_ids = {
            *list_distinct_values(diff.added["object_id"]),
            *list_distinct_values(diff.removed["object_id"]),
        }
        objects.set_revision(self.connection, sorted(changed_object_ids), self.revision)

    def _save_metadata(self) -> None:
        for name in self._changed_elements:
            element, schema = self.elements[name], self.parse_context.schemas[name]
            if not element.tuples:
                schema = schema.apply_declaration(
                    element.declared or {"type": schema.type}, keep_inferred=False
                )
            self.elements[name] = replace(element, schema=schema, revision=self.revision)
            elements.update_element(self.connection, self.elements[name])
        if self.has_changes:
            count = self.dataset.objects + self.object_count_delta
            datasets.update_dataset(
                self.connection, replace(self.dataset, revision=self.revision, objects=count)
            )

    def _stage_entries(self, frame: pl.DataFrame, entry_type: EntryType) -> None:
        if len(frame):
            self._staged_elements.update(list_distinct_values(frame["element_id"]))
            self._staging.add_frame(build_entries(frame, entry_type))

    def _get_replacement_keys(self) -> dict[int, tuple[str, ...]]:
        keys = {
            element.id: get_codec(element.schema.type).replacement_key
            for element in self.elements.values()
        }
        return {id_: key for id_, key in keys.items() if key is not None}


@contextmanager
def open_dataset_transaction(
    context: Context,
    dataset: str,
    value_format: ValueFormat | None = None,
    *,
    adds_objects: bool = True,
) -> Iterator[DatasetTransaction]:
    """Lock `dataset` and yield a transaction, which commits when the block ends."""
    with TemporaryFile(dir=context.settings.data) as spill_file:
        while True:
            with context.database.data.begin_write() as connection:
                locked = datasets.lock_dataset(connection, dataset)
                if locked.had_writes or not adds_objects:
                    value_format = value_format or ValueFormat()
                    yield DatasetTransaction(
                        connection,
                        locked,
                        StagingBuffer(spill_file),
                        value_format,
                        context.settings,
                    )
                    return
                # Commit this flag first: a write that is rolled back also leaves bytes on disk.
                datasets.set_had_writes(connection, locked.id)
