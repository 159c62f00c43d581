"""Copy a running installation to a directory.

A backup holds `tables/NAME/*.parquet`, the files of each succeeded job under `jobs/`, and
`manifest.json`, which is written last and has every file's checksum.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from hashlib import file_digest
from pathlib import Path
from typing import Literal

from pydantic import ValidationError
from sqlalchemy import Connection

from simfuse.core.utils.base_model import Model
from simfuse.errors import Conflict, Misconfigured
from simfuse.services.context import Context
from simfuse.store.blobs.local import BlobDirectory, list_files, sync_path
from simfuse.store.control import jobs
from simfuse.store.database import Database
from simfuse.store.dump import CONTROL_TABLES, dump_tables
from simfuse.store.migrate import check_schema, get_schema_revision, validate_schema_revision

MANIFEST_NAME = "manifest.json"
MAX_ATTEMPTS = 10

ResultDirectories = set[tuple[str, str]]  # job ids with their directory names


class Manifest(Model):
    """The content of `manifest.json`. The field names are stored."""

    format: Literal[1] = 1
    taken_at: datetime
    migration: str
    control_tables: list[str]
    sha256: dict[str, str]


def create_backup(context: Context, target: Path) -> None:
    """Write a consistent backup to the directory `target`, which must be empty or absent."""
    check_schema(context.database)
    if target.exists() and any(target.iterdir()):
        raise Misconfigured(f"{target} is not empty. Back up into a new directory.")
    target.mkdir(parents=True, exist_ok=True)
    target.chmod(0o700)
    try:
        manifest = _copy_consistent_state(context, target)
        for path in target.rglob("*"):
            sync_path(path)
        with BlobDirectory(target).stage_files() as directory:
            (directory / MANIFEST_NAME).write_text(manifest.model_dump_json(indent=1))
    except BaseException:
        for part in ("jobs", "tables"):
            BlobDirectory(target / part).delete()
        raise


def compute_checksums(backup: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, str]:
    """Return the SHA-256 of each file of `backup` whose name starts with one of `prefixes`."""

    def compute_checksum(name: str) -> str:
        with (backup / name).open("rb") as file:
            return file_digest(file, "sha256").hexdigest()

    names = [name for name in sorted(list_files(backup)) if name.startswith(prefixes)]
    return {name: compute_checksum(name) for name in names if name != MANIFEST_NAME}


def verify_backup(backup: Path, prefixes: tuple[str, ...] = ("",)) -> Manifest:
    """Return the manifest, after verifying the files whose names start with one of `prefixes`."""
    try:
        manifest = Manifest.model_validate_json((backup / MANIFEST_NAME).read_bytes())
    except FileNotFoundError, ValidationError:
        raise Misconfigured(
            f"{backup} is not a complete backup: {MANIFEST_NAME} is missing or invalid."
        ) from None
    validate_schema_revision(manifest.migration, "The backup")
    expected = {item for item in manifest.sha256.items() if item[0].startswith(prefixes)}
    if differences := sorted(expected ^ compute_checksums(backup, prefixes).items()):
        raise Misconfigured(
            f"The backup {backup} is damaged: {differences[0][0]} does not match the manifest."
        )
    return manifest


def _copy_consistent_state(context: Context, target: Path) -> Manifest:
    copied: ResultDirectories = set()
    for _ in range(MAX_ATTEMPTS):
        with _open_snapshots(context.database) as (data, control):
            taken_at, required = datetime.now(UTC), jobs.list_result_directories(control)
            copied = _copy_results(context, target / "jobs", required, copied)
            if copied != required:
                continue
            dump_tables(data, control, target / "tables")
            migration = str(get_schema_revision(data))
        return Manifest(
            taken_at=taken_at,
            migration=migration,
            control_tables=CONTROL_TABLES,
            sha256=compute_checksums(target),
        )
    raise Conflict(
        f"Results were deleted or rewritten during all {MAX_ATTEMPTS} attempts. Try again later."
    )


@contextmanager
def _open_snapshots(database: Database) -> Iterator[tuple[Connection, Connection]]:
    """Yield data and control connections whose snapshots are of the same instant."""
    with ExitStack() as stack:
        connections = [
            stack.enter_context(engine.begin_read()) for engine in database.schema_engines
        ]
        with database.control.begin_write():  # blocks writes to SQLite's control file
            for connection in connections:
                get_schema_revision(connection)  # the first read establishes the snapshot
        yield connections[0], connections[-1]


def _copy_results(
    context: Context, target: Path, required: ResultDirectories, copied: ResultDirectories
) -> ResultDirectories:
    """Make `target` hold the `required` results, and return those known to be complete."""
    for job_id, _ in copied - required:
        BlobDirectory(target / job_id).delete()
    missing_directories: ResultDirectories = set()
    for job_id, directory_name in required - copied:
        try:
            (context.get_job_directory(job_id) / directory_name).copy_to(
                target / job_id / directory_name
            )
        except FileNotFoundError:
            missing_directories.add((job_id, directory_name))
    # Files are deleted only after the job table has stopped referring to them.
    with context.database.control.connect() as connection:
        complete = (
            copied & required
            | (required & jobs.list_result_directories(connection)) - missing_directories
        )
    for job_id, _ in required - complete:
        BlobDirectory(target / job_id).delete()
    if empty_job_ids := sorted(job_id for job_id, _ in complete if not list_files(target / job_id)):
        raise Misconfigured(
            f"The storage has no files of job {empty_job_ids[0]}. "
            "Is SIMFUSE_STORAGE_URL, or --data, the same as the server's?"
        )
    return complete
