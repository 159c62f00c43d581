"""The job table. A computed resource and its job are one row."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from simfuse.store.control import cleanup_queue
from simfuse.store.database import build_insert
from simfuse.store.ids import generate_id
from simfuse.store.tables import jobs, steps

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE_STATUSES = ("queued", "running")

# A key of `jobs.state`, which a migration sets where an earlier scrub may have left values.
_RESCRUB = "rescrub"
_NEEDS_RESCRUB = jobs.c.state[_RESCRUB].as_boolean()


@dataclass(frozen=True)
class Job:
    """A row of the job table. The field names are column names."""

    id: str
    dataset_id: str
    kind: str
    spec: dict[str, Any]
    digest: str
    identity: str | None
    uses: list[str]
    revision: int
    status: Status
    progress: float
    folder: str | None
    state: dict[str, Any]
    result: dict[str, Any] | None
    error: dict[str, Any] | None
    created_at: float
    ended_at: float | None
    submitter: str | None


def get_job(connection: Connection, job_id: str, *, lock: bool = False) -> Job | None:
    """Return the job, or None. With `lock`, its row is locked until the transaction ends."""
    query = select(jobs).where(jobs.c.id == job_id)
    row = connection.execute(query.with_for_update() if lock else query).first()
    return None if row is None else Job(**row._mapping)


@dataclass(frozen=True)
class JobFileState:
    """The columns of a job that determine which of its files are in use."""

    status: Status
    folder: str | None


def get_file_states(connection: Connection, job_ids: Collection[str]) -> dict[str, JobFileState]:
    """Return the file state of each existing job in `job_ids`, by id."""
    query = select(jobs.c.id, jobs.c.status, jobs.c.folder).where(jobs.c.id.in_(job_ids))
    return {row.id: JobFileState(row.status, row.folder) for row in connection.execute(query)}


def list_dataset_jobs(
    connection: Connection,
    dataset_id: str,
    *,
    kind: str | None = None,
    job_id: str | None = None,
    before_id: str = "",
    excluded_ids: Collection[str] = (),
    limit: int | None = None,
) -> list[Job]:
    """Return the dataset's jobs that match every filter given, newest first."""
    conditions = [jobs.c.dataset_id == dataset_id]
    if kind is not None:
        conditions.append(jobs.c.kind == kind)
    if job_id is not None:
        conditions.append(jobs.c.id == job_id)
    if before_id:
        conditions.append(jobs.c.id < before_id)
    if excluded_ids:
        conditions.append(jobs.c.id.not_in(excluded_ids))
    return _select_jobs(connection, *conditions, limit=limit)


def list_succeeded_jobs(
    connection: Connection, dataset_id: str, kind: str, revision: int
) -> list[Job]:
    """Return the dataset's succeeded jobs of `kind` that read `revision`, newest first."""
    return _select_jobs(
        connection,
        jobs.c.dataset_id == dataset_id,
        jobs.c.kind == kind,
        jobs.c.revision == revision,
        jobs.c.status == "succeeded",
    )


def list_active_jobs(connection: Connection) -> list[Job]:
    """Return the queued and running jobs of all datasets, newest first."""
    return _select_jobs(connection, jobs.c.status.in_(ACTIVE_STATUSES))


def list_dependents(connection: Connection, job: Job) -> list[Job]:
    """Return the succeeded and active jobs that are computed from `job`, newest first."""
    live_jobs = _select_jobs(
        connection, jobs.c.dataset_id == job.dataset_id, jobs.c.identity.is_not(None)
    )
    return [other for other in live_jobs if job.id in other.uses]


def list_ids(connection: Connection, *, limit: int | None = None) -> set[str]:
    """Return the ids of all jobs, or of any `limit` of them."""
    return set(connection.scalars(select(jobs.c.id).limit(limit)))


def list_result_directories(connection: Connection) -> set[tuple[str, str]]:
    """Return the id and the directory name of each succeeded job."""
    query = select(jobs.c.id, jobs.c.folder).where(jobs.c.status == "succeeded")
    return {(row.id, row.folder) for row in connection.execute(query)}


def list_rescrub_dataset_ids(connection: Connection) -> list[str]:
    """Return the ids of the datasets that have a job with a rescrub flag."""
    return list(connection.scalars(select(jobs.c.dataset_id).where(_NEEDS_RESCRUB).distinct()))


def clear_rescrub_flags(connection: Connection, dataset_id: str) -> None:
    """Remove the rescrub flag from the dataset's jobs."""
    for job in _select_jobs(connection, jobs.c.dataset_id == dataset_id, _NEEDS_RESCRUB):
        state = {key: value for key, value in job.state.items() if key != _RESCRUB}
        update_job(connection, job.id, state=state)


def get_or_create_job(
    connection: Connection,
    *,
    dataset_id: str,
    kind: str,
    spec: dict[str, Any],
    revision: int,
    uses: Sequence[str],
    submitter: str | None = None,
) -> tuple[Job, bool]:
    """Return the locked job of this spec and revision, and whether it was created.

    Failed and cancelled jobs are ignored.
    """
    digest = sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()
    identity = f"{dataset_id}:{kind}:{digest}:{revision}"
    # A job may have read a later revision than the one that its identity names.
    query = select(jobs).where(
        jobs.c.dataset_id == dataset_id,
        jobs.c.kind == kind,
        jobs.c.digest == digest,
        jobs.c.identity.is_not(None),
        (jobs.c.revision == revision) | (jobs.c.identity == identity),
    )
    new_id = generate_id()
    while (row := connection.execute(query.with_for_update()).first()) is None:
        connection.execute(
            build_insert(connection, jobs).on_conflict_do_nothing(),
            {
                "id": new_id,
                "dataset_id": dataset_id,
                "kind": kind,
                "spec": spec,
                "digest": digest,
                "identity": identity,
                "uses": list(uses),
                "revision": revision,
                "status": "queued",
                "progress": 0,
                "state": {},
                "created_at": time.time(),
                "submitter": submitter,
            },
        )
    return Job(**row._mapping), row.id == new_id


def list_used_ids(connection: Connection) -> set[str]:
    """Return the ids of the jobs that a succeeded or unfinished job was computed from."""
    query = select(jobs.c.uses).where(jobs.c.identity.is_not(None))
    return {job_id for uses in connection.scalars(query) for job_id in uses}


def count_active_jobs(connection: Connection, submitter: str) -> int:
    """Return the number of queued and running jobs of the key `submitter`."""
    conditions = (jobs.c.submitter == submitter, jobs.c.status.in_(ACTIVE_STATUSES))
    return connection.scalar(select(func.count()).where(*conditions)) or 0


def update_job(connection: Connection, job_id: str, **values: Any) -> None:
    """Set the columns named in `values`."""
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(values))


def end_job(connection: Connection, job_id: str, status: Status, **values: Any) -> None:
    """Set a final `status`, and delete the job's steps so that none can be run or recorded."""
    values |= {"progress": 1} if status == "succeeded" else {"identity": None}
    update_job(connection, job_id, status=status, ended_at=time.time(), state={}, **values)
    connection.execute(delete(steps).where(steps.c.job_id == job_id))
    cleanup_queue.enqueue_job(connection, job_id)


def delete_job(connection: Connection, job_id: str) -> None:
    """Delete the job's row, and queue the deletion of its files."""
    connection.execute(delete(jobs).where(jobs.c.id == job_id))
    cleanup_queue.enqueue_job(connection, job_id)


def _select_jobs(
    connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Job]:
    query = select(jobs).where(*conditions).order_by(jobs.c.id.desc()).limit(limit)
    return [Job(**row._mapping) for row in connection.execute(query)]
