"""Keep the names of fusions with `follow` current as their datasets change."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial

import structlog
from sqlalchemy import Connection

from simfuse.core.fusion.spec import FusionSpec
from simfuse.errors import Conflict, SimfuseError
from simfuse.services.context import Context
from simfuse.services.jobs import lifecycle
from simfuse.services.jobs.job_type import get_job_type
from simfuse.store.control import aliases, job_queries, jobs
from simfuse.store.control.job_queries import FusionClaim
from simfuse.store.control.jobs import ACTIVE_STATUSES
from simfuse.store.data import datasets


def refresh_followers(context: Context) -> None:
    """Submit a refresh of each stale name with `follow`, and delete obsolete refreshes.

    Only one refresh of a name runs at a time, so a burst of uploads is processed together.
    """
    with context.database.control.connect() as connection:
        rows = job_queries.list_fusion_claims(connection)
    _delete_old_refreshes(context, rows)
    latest_claims = {(row.dataset_id, row.name): row for row in rows if row.name}
    current_claims = {
        (row.dataset_id, row.name): row for row in rows if row.name and row.status == "succeeded"
    }
    for (dataset_id, name), current in current_claims.items():
        if not current.follow:
            continue
        with context.database.data.connect() as connection:
            dataset = datasets.get_dataset_by_id(connection, dataset_id)
        latest = latest_claims[dataset_id, name]
        is_due = (
            latest.ended_at and time.time() - latest.ended_at >= context.settings.follow_seconds
        )
        # A refresh that failed or was cancelled is tried again once the data change again.
        if is_due and dataset.revision > max(current.revision, latest.revision):
            spec = FusionSpec(base=current.id, follow=True, store=current.store)
            precondition = partial(_validate_name_unchanged, current.id, name, latest.id)
            job_type = get_job_type("fusions")
            try:
                lifecycle.submit_job(
                    context, job_type, dataset, spec, name=name, precondition=precondition
                )
            except SimfuseError as error:  # this name stays stale, and the loop continues
                _log_rejection_once(current.id, dataset.revision, error.code)


@lru_cache(maxsize=1024)
def _log_rejection_once(job_id: str, revision: int, code: str) -> None:
    structlog.get_logger().warning("refresh refused", job=job_id, revision=revision, code=code)


def _validate_name_unchanged(
    current_id: str, name: str, claimant_id: str, connection: Connection
) -> None:
    """Raise if `name` was deleted or claimed while its refresh was being planned."""
    current = jobs.get_job(connection, current_id, lock=True)
    if current is None or aliases.get_newest_claimant(connection, current, name) != claimant_id:
        raise Conflict(f"The name {name!r} has changed while its refresh was being planned.")


def _delete_old_refreshes(context: Context, rows: Sequence[FusionClaim]) -> None:
    """Delete the refreshes that have no name and that nothing uses.

    The one just before a name's current fusion stays, for readers who have its id.
    """
    retained_ids = {
        row.base for row in rows if row.status in ACTIVE_STATUSES or (row.name and row.follow)
    }
    successor_counts: Counter[str] = Counter()  # of later fusions that succeeded, by dataset
    obsolete_ids = []
    for _, row in sorted({row.id: row for row in rows}.items(), reverse=True):
        if row.follow and row.base and not row.name and row.status not in ACTIVE_STATUSES:
            successor_count = successor_counts[row.dataset_id]
            is_orphan = successor_count == 0 and row.submitter is None  # its name was deleted
            if (successor_count >= 2 or is_orphan) and row.id not in retained_ids:
                obsolete_ids.append(row.id)
                continue
        successor_counts[row.dataset_id] += row.status == "succeeded"
    if not obsolete_ids:
        return
    with context.database.control.connect() as connection:
        used_ids = jobs.list_used_ids(connection)
    for job_id in obsolete_ids:
        if job_id not in used_ids:
            lifecycle.delete_if_unused(context, job_id)
