"""The names of computed resources, and the lookup of a resource by name or id.

Each submission under a name adds a claim. A name refers to the job of its newest claim that has
succeeded, or of its newest claim if none has.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import Connection, Select, bindparam, delete, exists, insert, select, tuple_

from simfuse.store.control.jobs import ACTIVE_STATUSES, Job, Status
from simfuse.store.tables import jobs, names

ID_PATTERN = re.compile(r"[0-9a-f]{32}")

_BY_KIND = select(jobs.c.id, jobs.c.status, jobs.c.revision, jobs.c.folder).where(
    jobs.c.dataset_id == bindparam("dataset_id"), jobs.c.kind == bindparam("kind")
)
_BY_ID = _BY_KIND.where(jobs.c.id == bindparam("reference"))
_BY_NAME = (
    _BY_KIND.join(names)
    .where(names.c.name == bindparam("reference"))
    .order_by((jobs.c.status == "succeeded").desc(), names.c.id.desc())
)


@dataclass(frozen=True)
class JobLocation:
    """The columns of a job that a read needs. Its spec and result may be large."""

    id: str
    status: Status
    revision: int
    folder: str | None


def locate_job(
    connection: Connection, dataset_id: str, kind: str, reference: str
) -> JobLocation | None:
    """Return the job that `reference`, an id or a name, refers to, or None."""
    query = _BY_ID if ID_PATTERN.fullmatch(reference) else _BY_NAME
    row = connection.execute(
        query, {"dataset_id": dataset_id, "kind": kind, "reference": reference}
    ).first()
    return None if row is None else JobLocation(*row)


def claim_name(connection: Connection, job: Job, name: str) -> None:
    """Add the job's claim on `name`, which takes effect once the job has succeeded."""
    connection.execute(delete(names).where(names.c.job_id == job.id, names.c.name == name))
    connection.execute(insert(names).values(job_id=job.id, name=name))
    if job.status == "succeeded":
        delete_earlier_claims(connection, job)


def delete_earlier_claims(connection: Connection, job: Job) -> None:
    """Delete the earlier claims on the names of `job`, which has succeeded."""
    sibling_ids = _select_siblings(job)
    for own_claim in connection.execute(select(names).where(names.c.job_id == job.id)).all():
        connection.execute(
            delete(names).where(
                names.c.name == own_claim.name,
                names.c.id < own_claim.id,
                names.c.job_id.in_(sibling_ids),
            )
        )


def get_latest_names(connection: Connection, job_ids: Collection[str]) -> dict[str, str]:
    """Return the name that each job was given last, by job id. Unnamed jobs are omitted."""
    query = select(names).where(names.c.job_id.in_(job_ids)).order_by(names.c.id)
    return {row.job_id: row.name for row in connection.execute(query)}


def list_names(connection: Connection, job_ids: Collection[str]) -> dict[str, list[str]]:
    """Return the names that point at each job, or will once it succeeds, oldest first."""
    other_claim, other_job = names.alias(), jobs.alias()
    succeeded, other_succeeded = jobs.c.status == "succeeded", other_job.c.status == "succeeded"
    superseded = exists().where(
        other_claim.c.name == names.c.name,
        other_claim.c.job_id == other_job.c.id,
        other_job.c.dataset_id == jobs.c.dataset_id,
        other_job.c.kind == jobs.c.kind,
        tuple_(other_succeeded, other_claim.c.id) > tuple_(succeeded, names.c.id),  # as _BY_NAME
    )
    query = select(names).join(jobs).where(jobs.c.id.in_(job_ids))
    query = query.where(jobs.c.status.in_(ACTIVE_STATUSES) | ~superseded).order_by(names.c.id)
    names_by_job: dict[str, list[str]] = {job_id: [] for job_id in job_ids}
    for row in connection.execute(query):
        names_by_job[row.job_id].append(row.name)
    return names_by_job


def get_newest_claimant(connection: Connection, job: Job, name: str) -> str | None:
    """Return the id of the last job of this dataset and kind that was submitted under `name`."""
    query = select(names.c.job_id).where(
        names.c.name == name, names.c.job_id.in_(_select_siblings(job))
    )
    job_id: str | None = connection.scalar(query.order_by(names.c.id.desc()).limit(1))
    return job_id


def release_name(connection: Connection, job: Job, name: str) -> None:
    """Remove the job's claim on `name`.

    If the name points at the job, the claims of ended jobs and of automatic refreshes go too, as
    they would bring it back. A caller's unfinished job keeps its claim.
    """
    claimants = jobs.c.id == job.id
    named_job = locate_job(connection, job.dataset_id, job.kind, name)
    if named_job is not None and named_job.id == job.id:
        claimants |= jobs.c.status.not_in(ACTIVE_STATUSES) | jobs.c.submitter.is_(None)
    job_ids = _select_siblings(job).where(claimants)
    connection.execute(delete(names).where(names.c.name == name, names.c.job_id.in_(job_ids)))


def _select_siblings(job: Job) -> Select[str]:
    return select(jobs.c.id).where(jobs.c.dataset_id == job.dataset_id, jobs.c.kind == job.kind)
