"""Delete old fusions and old audit entries, if the settings limit their retention."""

import time

import structlog

from simfuse.services.context import Context
from simfuse.services.jobs import lifecycle
from simfuse.store.control import audit, job_queries, jobs
from simfuse.store.ids import get_id_lower_bound

SECONDS_PER_DAY = 24 * 3600


def delete_superseded_fusions(context: Context) -> None:
    """Delete the unused fusions that have been superseded for `retention_days`.

    A fusion is superseded once it has no name and a fusion of a later revision has succeeded.
    """
    if (days := context.settings.retention_days) is None:
        return
    cutoff = time.time() - days * SECONDS_PER_DAY
    with context.database.control.connect() as connection:
        superseded_ids = job_queries.list_superseded_fusion_ids(connection, ended_before=cutoff)
        used_ids = jobs.list_used_ids(connection) if superseded_ids else set()
    for job_id in superseded_ids:
        if job_id not in used_ids and lifecycle.delete_if_unused(context, job_id):
            structlog.get_logger().info("superseded fusion removed", job=job_id)


def delete_old_audit_entries(context: Context) -> None:
    """Delete the audit entries that are older than `audit_days`.

    They are deleted at most once a day, because each deletion scans the whole object index.
    """
    if (days := context.settings.audit_days) is None:
        return
    cutoff = time.time() - days * SECONDS_PER_DAY
    with context.database.control.connect() as connection:
        oldest_id = audit.get_oldest_entry_id(connection)
    if oldest_id is not None and oldest_id < get_id_lower_bound(cutoff - SECONDS_PER_DAY):
        with context.database.control.begin_write() as connection:
            audit.delete_entries_before(connection, get_id_lower_bound(cutoff))
