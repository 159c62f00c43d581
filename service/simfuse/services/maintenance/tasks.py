"""The maintenance tasks that the embedded server or Celery's workers run every few seconds."""

from collections.abc import Callable, Mapping

from simfuse.logs import log_failure
from simfuse.services.context import Context
from simfuse.services.erasure.purge import rescrub_results, scrub_due_erasures
from simfuse.services.fusions.auto_refresh import refresh_followers
from simfuse.services.jobs.cleanup import process_cleanup_queue
from simfuse.services.maintenance.retention import (
    delete_old_audit_entries,
    delete_superseded_fusions,
)
from simfuse.store.vacuum import trim_write_ahead_log


def trim_database_log(context: Context) -> None:
    """Truncate the write-ahead log of the SQLite data file."""
    trim_write_ahead_log(context.database.data)


# Each task finds its work in the database, is fast when there is none, and may be interrupted
# anywhere. The keys are published as the `chore` field of log records.
MAINTENANCE_TASKS: Mapping[str, Callable[[Context], object]] = {
    "remove_leftovers": process_cleanup_queue,
    "trim_database_log": trim_database_log,
    "scrub_erased": scrub_due_erasures,
    "rescrub_results": rescrub_results,
    "refresh_followers": refresh_followers,
    "remove_superseded": delete_superseded_fusions,
    "remove_old_entries": delete_old_audit_entries,
}


def run_maintenance_tasks(context: Context) -> None:
    """Run `MAINTENANCE_TASKS`, unless another thread or process holds the lock."""
    with context.database.control.try_lock("housekeeping") as lock_acquired:
        if not lock_acquired:
            return
        for name, task in MAINTENANCE_TASKS.items():
            try:
                task(context)
            except Exception as error:  # one failing task must not block the others
                log_failure("chore failed", error, chore=name)
