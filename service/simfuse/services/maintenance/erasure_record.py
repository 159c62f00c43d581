"""Read what an installation has erased and revoked, from its database or from a backup.

The source may have any released schema, and is never migrated.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import SecretStr
from sqlalchemy.exc import DBAPIError

from simfuse.errors import Misconfigured
from simfuse.services.maintenance.backup import MANIFEST_NAME, Manifest, verify_backup
from simfuse.settings import Settings
from simfuse.store.data.erasures import Erasure
from simfuse.store.database import Database
from simfuse.store.dump import read_database_rows
from simfuse.store.migrate import get_schema_revision, validate_schema_revision

_TABLES = ("datasets", "erasures", "hash_keys", "keys", "audit")

# Takes a table's name, `limit`, and column values to match. Returns rows by their first column.
type RowReader = Callable[..., list[dict[str, Any]]]


@dataclass(frozen=True)
class ErasureRequest:
    """The audit entry of an object's erasure."""

    id: str
    dataset: str
    object_ids: list[str]


@dataclass(frozen=True)
class LaterRecord:
    """The erasures and keys of an installation at a time after the restored backup."""

    dataset_revisions: dict[str, int]  # by dataset id
    erasures: list[Erasure]  # oldest first
    hash_keys: list[tuple[str, str]]  # each a dataset's name and a secret
    key_ids: set[str]  # of the keys that are not revoked
    erasure_requests: list[ErasureRequest]
    oldest_audit_id: str | None


def read_later_record(source: str, restored: Manifest, settings: Settings) -> LaterRecord:
    """Read `source`: a data directory, a database URL, or a backup later than `restored`."""
    with _open_source(source, restored, settings) as read_rows:
        datasets = read_rows("datasets")
        dataset_names = {row["id"]: row["name"] for row in datasets}
        requests = read_rows("audit", action="erase_object", status=202)
        return LaterRecord(
            dataset_revisions={row["id"]: row["revision"] for row in datasets},
            erasures=[Erasure(**row) for row in read_rows("erasures")],
            hash_keys=[  # schema 001 has `dataset_id` instead of `dataset`
                (row.get("dataset") or dataset_names[row["dataset_id"]], row["secret"])
                for row in read_rows("hash_keys")
            ],
            key_ids={row["id"] for row in read_rows("keys")},
            erasure_requests=[
                ErasureRequest(row["id"], row["dataset"], row["objects"]) for row in requests
            ],
            oldest_audit_id=next((row["id"] for row in read_rows("audit", limit=1)), None),
        )


@contextmanager
def _open_source(source: str, restored: Manifest, settings: Settings) -> Iterator[RowReader]:
    if source.startswith(("postgresql://", "postgres://")):
        url = source
    elif (Path(source) / MANIFEST_NAME).is_file():
        manifest = verify_backup(Path(source), tuple(f"tables/{name}/" for name in _TABLES))
        if manifest.taken_at <= restored.taken_at:
            raise Misconfigured(f"--later: the backup {source} is not later than the restored one.")
        yield partial(_read_backup_rows, Path(source))
        return
    else:
        is_url = source.startswith("sqlite:///")
        path = Path(source.removeprefix("sqlite:///")) if is_url else Path(source, "data.sqlite")
        if not (path.is_file() and path.with_suffix(".control.sqlite").is_file()):
            raise Misconfigured(  # `source` is not quoted, as it may be a URL with a password
                "--later must be a backup, a data directory with data.sqlite and "
                "data.control.sqlite, or a postgresql:// or sqlite:/// URL of an existing database."
            )
        url = f"sqlite:///{path}"
    database = Database.from_settings(settings.model_copy(update={"database_url": SecretStr(url)}))
    try:
        with closing(database), ExitStack() as stack:
            connections = [
                stack.enter_context(engine.begin_read()) for engine in database.schema_engines
            ]
            for schema in map(get_schema_revision, connections):
                if schema is None:
                    raise Misconfigured("--later: the database has no simfuse schema.")
                validate_schema_revision(schema, "The database of --later")
            yield partial(read_database_rows, connections[0], connections[-1])
    except DBAPIError as error:
        raise Misconfigured(f"--later: the database cannot be read: {error.orig}") from None


def _read_backup_rows(
    backup: Path, name: str, limit: int | None = None, **values: Any
) -> list[dict[str, Any]]:
    if not (files := sorted((backup / "tables" / name).glob("*.parquet"))):
        return []
    frame = pl.scan_parquet(files, glob=False).filter(True, **values).sort(pl.first())
    rows = frame.slice(0, limit).collect().to_dicts()
    if name == "audit":  # a backup holds JSON columns as text
        return [row | {"objects": json.loads(row["objects"])} for row in rows]
    return rows
