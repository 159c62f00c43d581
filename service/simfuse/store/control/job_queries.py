"""Queries over the jobs of all datasets, for monitoring, retention and automatic refreshes."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from simfuse.store.control.jobs import ACTIVE_STATUSES, Status
from simfuse.store.database import Now
from simfuse.store.tables import jobs, names, steps


class JobSummaryRow(NamedTuple):
    """A job without its spec, state and result, which may be large."""

    id: str
    dataset_id: str
    kind: str
    status: Status
    progress: float
    error: dict[str, Any] | None
    created_at: float
    ended_at: float | None


class FusionClaim(NamedTuple):
    """A fusion with one claim on a name. `name` is None if the fusion has no claim."""

    id: str
    dataset_id: str
    status: Status
    revision: int
    ended_at: float | None
    submitter: str | None
    follow: bool
    store: Any  # as in the spec
    base: str | None
    name: str | None


@dataclass(frozen=True)
class QueueStatistics:
    """The counts of jobs and of their current stages' unfinished steps."""

    jobs: dict[tuple[str, str], int]  # by kind and status
    steps_waiting: int
    steps_running: int
    oldest_seconds: float  # the age of the oldest active job


_FUSION_CLAIMS = (
    select(
        *jobs.c["id", "dataset_id", "status", "revision", "ended_at", "submitter"],
        jobs.c.spec["follow"].as_boolean().label("follow"),
        jobs.c.spec["store"].as_string().label("store"),
        jobs.c.spec["base"].as_string().label("base"),
        names.c.name,
    )
    .outerjoin_from(jobs, names)
    .where(jobs.c.kind == "fusions")
    .order_by(names.c.id)
)


def list_summaries(
    connection: Connection,
    dataset_ids: Collection[str],
    *,
    status: Status | None,
    kind: str | None,
    before_id: str,
    limit: int,
) -> list[JobSummaryRow]:
    """Return the matching jobs, newest first. An empty `before_id` starts at the newest."""
    query = select(*jobs.c[JobSummaryRow._fields]).where(jobs.c.dataset_id.in_(dataset_ids))
    if status is not None:
        query = query.where(jobs.c.status == status)
    if kind is not None:
        query = query.where(jobs.c.kind == kind)
    if before_id:
        query = query.where(jobs.c.id < before_id)
    rows = connection.execute(query.order_by(jobs.c.id.desc()).limit(limit))
    return [JobSummaryRow(*row) for row in rows]


def get_queue_statistics(connection: Connection, dataset_ids: Collection[str]) -> QueueStatistics:
    """Return the statistics of the jobs of `dataset_ids`."""
    in_datasets: ColumnElement[bool] = jobs.c.dataset_id.in_(dataset_ids)
    group, is_leased = jobs.c["kind", "status"], steps.c.lease_until >= Now()
    rows = connection.execute(
        select(*group, func.count().label("job_count")).where(in_datasets).group_by(*group)
    )
    job_counts = {(row.kind, row.status): row.job_count for row in rows}
    waiting_count, running_count = connection.execute(
        select(func.count().filter(~is_leased), func.count().filter(is_leased))
        .select_from(steps.join(jobs))
        .where(in_datasets, ~steps.c.done)
    ).one()
    oldest_created_at = connection.scalar(
        select(func.min(jobs.c.created_at)).where(in_datasets, jobs.c.status.in_(ACTIVE_STATUSES))
    )
    oldest_seconds = 0 if oldest_created_at is None else time.time() - oldest_created_at
    return QueueStatistics(job_counts, waiting_count, running_count, oldest_seconds)


def list_fusion_claims(connection: Connection) -> list[FusionClaim]:
    """Return every fusion once for each of its claims, in the order of the claims."""
    return [FusionClaim._make(row) for row in connection.execute(_FUSION_CLAIMS)]


def list_superseded_fusion_ids(connection: Connection, *, ended_before: float) -> list[str]:
    """Return the unnamed fusions for which a fusion of a later revision has succeeded.

    Both must have ended before `ended_before`. The base of an active fusion is excluded.
    """
    candidate, other = jobs.c, jobs.alias().c
    is_sibling = (other.dataset_id == candidate.dataset_id) & (other.kind == "fusions")
    is_successor = (other.status == "succeeded") & (other.revision > candidate.revision)
    is_active_refresh = other.status.in_(ACTIVE_STATUSES) & (
        other.spec["base"].as_string() == candidate.id
    )
    query = select(candidate.id).where(
        candidate.kind == "fusions",
        candidate.ended_at < ended_before,
        exists().where(is_sibling, is_successor, other.ended_at < ended_before),
        ~exists().where(is_sibling, is_active_refresh),
        ~exists().where(names.c.job_id == candidate.id),
    )
    return list(connection.scalars(query))
