"""Resolve rows whose value is in another record, as a FHIR order refers to a Medication.

Either record may arrive first. Both are stored, and the rows are parsed again when the value
changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl
from sqlalchemy import Connection

from simfuse.core.parsing.context import ParseContext
from simfuse.core.utils.caching import locked_cached_property
from simfuse.ingest.batch import UNRESOLVED_LINK, Batch
from simfuse.services.ingestion.id_map import IdMap
from simfuse.store.data import links


@dataclass
class LinkResolver:
    """The links of one dataset, during one transaction."""

    connection: Connection
    dataset_id: str
    _changed_refs: set[str] = field(default_factory=set)

    @locked_cached_property
    def _has_links(self) -> bool:
        return links.has_links(self.connection, self.dataset_id)

    def resolve_links(self, batch: Batch, parse_context: ParseContext) -> Batch:
        """Save the link values of `batch`, and return it with its linked values filled in."""
        if batch.link_values:
            stored_values = links.read_link_values(
                self.connection, self.dataset_id, list(batch.link_values)
            )
            changed = {
                ref: value
                for ref, value in batch.link_values.items()
                if stored_values.get(ref) != value
            }
            links.save_link_values(self.connection, self.dataset_id, changed)
            self._changed_refs |= changed.keys()
        if not (targets := batch.links):
            return batch
        batch, unresolved_count = batch.resolve_links(
            links.read_link_values(self.connection, self.dataset_id, targets)
        )
        if unresolved_count:
            parse_context.report.skipped[UNRESOLVED_LINK] += unresolved_count
        return batch

    def withdraw_value(self, ref: str) -> None:
        """Clear the link value that the record `ref` supplied, if any."""
        if links.read_link_values(self.connection, self.dataset_id, [ref]).get(ref):
            links.save_link_values(self.connection, self.dataset_id, {ref: ""})
            self._changed_refs.add(ref)

    def save_links(self, batch: Batch, id_map: IdMap) -> None:
        """Store the rows of `batch` that have a link."""
        if batch.links:
            rows = batch.rows.drop_nulls("link")
            rows = rows.with_columns(id_map.get_object_ids(rows["object"])).drop_nulls("object_id")
            links.insert_links(self.connection, self.dataset_id, rows)
            self._has_links = True

    def delete_links(self, refs: Sequence[str]) -> None:
        """Delete the stored linking rows of `refs`."""
        if refs and self._has_links:
            links.delete_links(self.connection, self.dataset_id, refs)

    def load_outdated_rows(self) -> Batch | None:
        """Return the stored rows whose link value this transaction has changed, or None."""
        if not (self._changed_refs and self._has_links):
            return None
        rows = links.read_links_to(self.connection, self.dataset_id, list(self._changed_refs))
        rows = rows.with_columns(row=pl.lit(0, pl.Int64), value=pl.lit(""))
        return Batch(rows, source_count=0) if len(rows) else None
