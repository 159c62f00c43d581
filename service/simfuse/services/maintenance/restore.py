"""Restore a backup into a new installation, which may use another database and storage."""

from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import Connection

from simfuse.errors import Misconfigured
from simfuse.services.context import Context
from simfuse.services.jobs.runner import restart_job
from simfuse.services.maintenance.backup import verify_backup
from simfuse.services.maintenance.erasure_record import read_later_record
from simfuse.services.maintenance.erasure_replay import (
    ReplayCounts,
    replay_record,
    revoke_keys_except,
)
from simfuse.store.control import jobs
from simfuse.store.dump import find_nonempty_table, load_tables
from simfuse.store.migrate import get_schema_revision, upgrade_schema


def restore_backup(
    context: Context,
    backup: Path,
    *,
    later: str | None = None,
    accept_unknown_erasures: bool = False,
) -> ReplayCounts:
    """Restore `backup`, and apply the erasures and revocations that `later` has recorded since.

    `later` is a data directory, a database URL or a later backup. Without it,
    `accept_unknown_erasures` is required and every key is revoked. The tables are committed last,
    so nothing is served early, and an interrupted restore can be run again.
    """
    manifest = verify_backup(backup)
    if later is None and not accept_unknown_erasures:
        raise Misconfigured(
            f"The backup of {manifest.taken_at:%Y-%m-%d %H:%M} UTC would bring back the patients "
            "erased and the keys revoked since. Pass --later with the old installation's data "
            "directory, its database URL or its newest backup. If none is left, "
            "--accept-unknown-erasures restores those patients, and revokes every key."
        )
    record = None if later is None else read_later_record(later, manifest, context.settings)
    with ExitStack() as stack:
        if not stack.enter_context(context.database.data.try_lock("serve")):
            raise Misconfigured("A server is using this database. Restore into a new one.")
        writers = [
            stack.enter_context(engine.begin_write()) for engine in context.database.schema_engines
        ]
        data, control = writers[0], writers[-1]
        for connection in writers:
            _create_backup_schema(connection, manifest.migration)
        load_tables(data, control, backup / "tables", manifest.control_tables)
        for connection in writers:
            upgrade_schema(connection)
        if record is None:
            counts = ReplayCounts(revoked_keys=revoke_keys_except(control, ()))
        else:
            counts = replay_record(data, control, record, context.settings)
        if counts.unknown_erasures and not accept_unknown_erasures:
            raise Misconfigured(
                f"--later has {counts.unknown_erasures} erasures that release 0.1.0 lifted, and "
                "whose ids are no longer in the audit trail. --accept-unknown-erasures restores "
                "those patients, and applies the other erasures."
            )
        _restart_active_jobs(control)
        job_ids = jobs.list_ids(control)
        for job_path in (backup / "jobs").glob("*"):
            if job_path.name in job_ids:
                context.get_job_directory(job_path.name).copy_from(job_path)
    return counts


def _create_backup_schema(connection: Connection, migration: str) -> None:
    """Create the backup's schema, which may be an earlier release's, in an empty database."""
    if table_name := find_nonempty_table(connection):
        raise Misconfigured(
            f"The database is not empty: it has rows in {table_name!r}. Restore into a new one."
        )
    if get_schema_revision(connection) is None:
        upgrade_schema(connection, migration)
    if get_schema_revision(connection) != migration:
        raise Misconfigured(
            f"The backup has schema {migration}. Restore into a database that has none yet."
        )


def _restart_active_jobs(connection: Connection) -> None:
    """Restart the jobs that were active, as a backup has none of their files."""
    for job in jobs.list_active_jobs(connection):
        restart_job(connection, job.id)
