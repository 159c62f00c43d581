"""Filter a batch by the dataset's history: erased objects, record versions and first visits."""

from collections.abc import Callable, Collection
from dataclasses import replace

import polars as pl
from sqlalchemy import Connection

from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.identifiers import get_valid_name_mask
from simfuse.ingest.batch import OLDER_VERSION, Batch
from simfuse.services.ingestion.id_map import IdMap
from simfuse.store.data import first_visits, versions


def drop_erased_objects(batch: Batch, is_erased: Callable[[str], bool]) -> tuple[Batch, int]:
    """Return `batch` without erased objects, and the number of source rows that were dropped."""
    object_ids = {*batch.object_ids, *batch.rows["object"].drop_nulls().unique()}
    if not (erased := set(filter(is_erased, object_ids))):
        return batch, 0
    erased_mask = batch.rows["object"].is_in(list(erased)).fill_null(False)
    dropped = batch.rows.filter(erased_mask)
    suppressed_count = dropped["row"].n_unique() + len(erased - set(dropped["object"]))
    remaining_ids = [id_ for id_ in batch.object_ids if id_ not in erased]
    return replace(
        batch, rows=batch.rows.filter(~erased_mask), object_ids=remaining_ids
    ), suppressed_count


def drop_outdated_versions(
    connection: Connection, dataset_id: str, batch: Batch, parse_context: ParseContext
) -> Batch:
    """Return `batch` without the refs for which a newer version is stored."""
    if not batch.versions or not (
        outdated_refs := versions.find_outdated_refs(connection, dataset_id, batch.versions)
    ):
        return batch
    parse_context.report.skipped[OLDER_VERSION] += len(outdated_refs)
    retracted_refs = [ref for ref in batch.retracted_refs if ref not in outdated_refs]
    link_values = {
        ref: value for ref, value in batch.link_values.items() if ref not in outdated_refs
    }
    rows = batch.rows.filter(~pl.col("ref").is_in(outdated_refs))
    return replace(batch, rows=rows, retracted_refs=retracted_refs, link_values=link_values)


def save_versions(
    connection: Connection,
    dataset_id: str,
    batch: Batch,
    accepted_refs: Collection[str],
    id_map: IdMap,
) -> None:
    """Save the versions of `accepted_refs` only, so that a rejected version blocks no valid one."""
    if accepted_versions := {
        ref: batch.versions[ref] for ref in accepted_refs if ref in batch.versions
    }:
        owners = id_map.get_object_ids(batch.rows["object"]).to_list()
        refs = batch.rows["ref"].to_list()
        versions.save_versions(
            connection, dataset_id, accepted_versions, dict(zip(refs, owners, strict=True))
        )


def update_first_visits(
    connection: Connection, visits: pl.DataFrame, *, replacing: bool
) -> tuple[pl.Series, pl.DataFrame]:
    """Save the new earliest visits. `visits` has `first_visits.KEY_COLUMNS` and `visit`.

    Return a mask of the rows from a later visit, and the fields whose stored visit is superseded.
    """
    visits = first_visits.join_first_visit_times(connection, visits)
    later_mask = (visits["visit"] > visits["known"]).fill_null(False) & (not replacing)
    valid_mask = get_valid_name_mask(visits["field"]) | (visits["field"] == "")
    earliest = visits.filter(~later_mask, valid_mask, pl.col("visit").ne_missing(pl.col("known")))
    first_visits.save_first_visit_times(connection, earliest)
    return later_mask, earliest.drop_nulls("known")
