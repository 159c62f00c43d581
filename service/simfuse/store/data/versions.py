"""The newest version of each ref. A row outlives a retraction, so it stores the ref's hash."""

from collections.abc import Mapping
from hashlib import blake2b

import polars as pl
from sqlalchemy import Connection

from simfuse.store import bulk
from simfuse.store.tables import versions

_UPDATE_PRESERVING_OWNER = """(dataset_id, digest) DO UPDATE
SET version = excluded.version, object_id = coalesce(excluded.object_id, versions.object_id)
WHERE excluded.version <> versions.version
OR excluded.object_id <> coalesce(versions.object_id, 0)"""


def find_outdated_refs(
    connection: Connection, dataset_id: str, ref_versions: Mapping[str, int]
) -> set[str]:
    """Return the refs in `ref_versions` of which a newer version is stored."""
    refs_by_digest = {_hash_ref(ref): ref for ref in ref_versions}
    stored = bulk.read_frame(
        connection,
        [versions.c.digest, versions.c.version],
        versions.c.dataset_id == dataset_id,
        bulk.is_in(connection, versions.c.digest, list(refs_by_digest)),
    )
    return {
        refs_by_digest[digest]
        for digest, stored_version in stored.iter_rows()
        if ref_versions[refs_by_digest[digest]] < stored_version
    }


def save_versions(
    connection: Connection,
    dataset_id: str,
    ref_versions: Mapping[str, int],
    owners: Mapping[str, int | None],
) -> None:
    """Insert or update the version of each ref in `ref_versions`.

    `owners` has the row id of each ref's object, if known, so that the row is erased with it.
    """
    columns = {
        "digest": list(map(_hash_ref, ref_versions)),
        "version": list(ref_versions.values()),
        "object_id": pl.Series(list(map(owners.get, ref_versions)), dtype=pl.Int64),
    }
    rows = pl.DataFrame({"dataset_id": dataset_id, **columns}).sort("digest")
    bulk.insert_frame(connection, versions, rows, on_conflict=_UPDATE_PRESERVING_OWNER)


def _hash_ref(ref: str) -> str:
    return blake2b(ref.encode(), digest_size=16).hexdigest()
