"""The life cycle that fusions, spaces, clusterings and classifiers share."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypedDict, cast

import structlog
from sqlalchemy import Connection

from simfuse.core.utils.base_model import Model
from simfuse.errors import Conflict, Invalid, NotFound, TooManyRequests
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.services.jobs import redaction
from simfuse.services.jobs.job_type import JobPlan, JobType, get_job_type
from simfuse.services.jobs.lookup import open_artifact
from simfuse.services.pagination import ItemPage, build_page, decode_cursor
from simfuse.store.control import aliases, jobs, steps
from simfuse.store.control.jobs import ACTIVE_STATUSES, Job, Status
from simfuse.store.data import erasures
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.erasures import Erasure


class ResourceResponse(TypedDict):
    """A computed resource. The shapes of `spec` and `result` depend on its type."""

    id: str
    name: str | None
    names: list[str]
    status: Status
    progress: float
    revision: int
    stale: bool
    spec: dict[str, Any]
    result: dict[str, Any] | None
    error: dict[str, Any] | None


class CostEstimate(TypedDict, total=False):
    """The keys of `JobPlan.estimate`. Only a fusion has them."""

    objects: int
    store: str
    disk_bytes: int
    memory_bytes: int
    core_seconds: float


class DryRunResponse(CostEstimate):
    """The plan of a job. `refusal` is the problem that submitting it would raise."""

    spec: dict[str, Any]
    revision: int
    refusal: dict[str, Any] | None


def submit_job[Spec: Model](
    context: Context,
    job_type: JobType[Spec, Any],
    dataset: Dataset,
    spec: Spec,
    *,
    name: str | None,
    precondition: Callable[[Connection], None] = lambda connection: None,
) -> str:
    """Queue a job unless an identical one exists, and return its id.

    `precondition` runs in the transaction that queues the job, and raises to prevent that.
    """
    if name is not None and (aliases.ID_PATTERN.fullmatch(name) or name in (".", "..")):
        raise Invalid(
            f"name: must not be 32 hexadecimal digits (an id), '.' or '..', got {name!r}."
        )
    if name is None and job_type.requires_name(spec):
        raise Invalid("name: is required, because this spec refreshes a name automatically.")
    plan, submitter = _plan_job(context, job_type, dataset, spec), request_context.get_caller_id()
    if plan.limit_error is not None:
        raise plan.limit_error
    with context.database.control.begin_write() as connection:
        precondition(connection)
        job, created = jobs.get_or_create_job(
            connection,
            dataset_id=dataset.id,
            kind=job_type.name,
            spec=plan.spec.model_dump(mode="json"),
            revision=plan.revision,
            uses=plan.uses,
            submitter=submitter,
        )
        if created and submitter is not None:
            active_count = jobs.count_active_jobs(connection, submitter)
            message = "This key would have {} jobs under way"
            context.settings.check_limit("max_queued_jobs", active_count, message, TooManyRequests)
        if created:
            steps.start_stage(connection, job.id, stage=0, part_count=1)
        if name is not None:
            aliases.claim_name(connection, job, name)
    structlog.get_logger().info("job submitted", job=job.id, kind=job_type.name, new=created)
    request_context.set_audit_target(job.id)
    context.wake_workers()
    return job.id


def dry_run_job[Spec: Model](
    context: Context, job_type: JobType[Spec, Any], dataset: Dataset, spec: Spec
) -> DryRunResponse:
    """Return the plan that `submit_job` would queue, without queuing it."""
    plan = _plan_job(context, job_type, dataset, spec)
    return {
        "spec": plan.spec.model_dump(mode="json"),
        "revision": plan.revision,
        **cast(CostEstimate, plan.estimate),
        "refusal": plan.limit_error.to_problem() if plan.limit_error else None,
    }


def _plan_job[Spec: Model](
    context: Context, job_type: JobType[Spec, Any], dataset: Dataset, spec: Spec
) -> JobPlan[Spec]:
    _validate_objects_not_erased(context, dataset, spec)
    with context.memory.open_scope():  # released before the request waits for the job
        plan = job_type.plan(context, dataset, spec)
    # Again, because a whole scrub may have run during planning.
    _validate_objects_not_erased(context, dataset, plan.spec)
    return plan


def _validate_objects_not_erased(context: Context, dataset: Dataset, spec: Model) -> None:
    """Raise if `spec` lists an erased object, whose id the job's row would store again."""
    if not (object_ids := getattr(spec, "objects", None)):
        return
    with context.database.data.connect() as connection:
        is_erased = erasures.create_suppression_check(connection, dataset.id)
    for index, object_id in enumerate(object_ids):
        if is_erased and is_erased(object_id):
            raise Invalid(f"objects.{index}: this object has been erased.")


def get_resource(context: Context, dataset: Dataset, job_id: str) -> ResourceResponse:
    """Return the resource with this id, or raise `NotFound`."""
    list_jobs = partial(jobs.list_dataset_jobs, job_id=job_id)
    if not (resources := _read_resources(context, dataset, list_jobs)):
        raise NotFound(f"{job_id!r} has been deleted.")
    return resources[0]


def list_resources(
    context: Context,
    job_type: JobType[Any, Any],
    dataset: Dataset,
    *,
    limit: int,
    cursor: str | None,
) -> ItemPage[ResourceResponse]:
    """Return a page of the dataset's resources of one type, newest first."""
    list_jobs = partial(
        jobs.list_dataset_jobs, kind=job_type.name, before_id=decode_cursor(cursor), limit=limit + 1
    )
    return build_page(_read_resources(context, dataset, list_jobs), limit, itemgetter("id"))


def cancel_job(context: Context, job_id: str) -> None:
    """Cancel the job and delete its files, unless it has ended."""
    with context.database.control.begin_write() as connection:
        job = jobs.get_job(connection, job_id, lock=True)
        if job is None or job.status not in ACTIVE_STATUSES:
            return
        jobs.end_job(connection, job_id, "cancelled")
    context.delete_job_files(job_id)


def delete_resource(
    context: Context,
    job_type: JobType[Any, Any],
    dataset_id: str,
    reference: str,
    *,
    name: str | None = None,
) -> None:
    """Delete a result, or remove only one of its names while another remains.

    The name to remove is `reference`, or `name` if `reference` is an id. An id alone deletes the
    result with all its names.
    """
    if not aliases.ID_PATTERN.fullmatch(reference):
        if name is not None:
            raise Invalid(f"name: requires an id in the path, got the name {reference!r}.")
        name = reference
    with context.database.control.begin_write() as connection:
        job = _lock_referenced_job(connection, job_type, dataset_id, reference)
        job_names = aliases.list_names(connection, [job.id])[job.id]
        for released_name in job_names if name is None else [name]:
            aliases.release_name(connection, job, released_name)
        if name is not None and set(job_names) - {name}:
            return
        if dependents := _list_dependents(connection, job):
            raise Conflict(f"Delete what was computed from this first: {', '.join(dependents)}.")
        jobs.delete_job(connection, job.id)
    context.delete_job_files(job.id)


def _lock_referenced_job(
    connection: Connection, job_type: JobType[Any, Any], dataset_id: str, reference: str
) -> Job:
    job = None
    while location := aliases.locate_job(connection, dataset_id, job_type.name, reference):
        if job is not None and job.id == location.id:  # a name may move until the lock is held
            return job
        job = jobs.get_job(connection, location.id, lock=True)
    raise NotFound(f"There is no {reference!r} among this dataset's {job_type.name}.")


def delete_if_unused(context: Context, job_id: str) -> bool:
    """Delete a result unless it has a name or a dependent. Return whether it was deleted."""
    with context.database.control.begin_write() as connection:
        job = jobs.get_job(connection, job_id, lock=True)
        if (
            job is None
            or aliases.get_latest_names(connection, [job_id])
            or _list_dependents(connection, job)
        ):
            return False
        jobs.delete_job(connection, job_id)
    context.delete_job_files(job_id)
    return True


def _list_dependents(connection: Connection, job: Job) -> list[str]:
    return [f"{other.kind}/{other.id}" for other in jobs.list_dependents(connection, job)]


def delete_dataset_jobs(context: Context, dataset_id: str) -> None:
    """Delete every job of the dataset, with its files."""
    with context.database.control.begin_write() as connection:
        dataset_jobs = jobs.list_dataset_jobs(connection, dataset_id)
        for job in dataset_jobs:
            jobs.delete_job(connection, job.id)
    for job in dataset_jobs:
        context.delete_job_files(job.id)


def _read_resources(
    context: Context,
    dataset: Dataset,
    list_jobs: Callable[..., list[Job]],
    deleted_ids: Sequence[str] = (),
) -> list[ResourceResponse]:
    """Return the redacted jobs of `list_jobs`, which is `jobs.list_dataset_jobs` with filters."""
    pending_erasures = redaction.list_pending_erasures(context, dataset.id)
    with context.database.control.begin_read() as connection:
        rows = list_jobs(connection, dataset.id, excluded_ids=deleted_ids)
        latest_names = aliases.get_latest_names(connection, [job.id for job in rows])
        names_by_job = aliases.list_names(connection, [job.id for job in rows])
    redacted_jobs = []
    for row in rows:
        try:
            redacted_jobs.append(_redact_if_affected(context, row, pending_erasures))
        except NotFound:  # the job was deleted after its row was read
            return _read_resources(context, dataset, list_jobs, [*deleted_ids, row.id])
    return [
        {
            "id": job.id,
            "name": latest_names.get(job.id),
            "names": names_by_job[job.id],
            "status": job.status,
            "progress": job.progress,
            "revision": job.revision,
            "stale": job.revision < dataset.revision,
            "spec": job.spec,
            "result": job.result,
            "error": job.error,
        }
        for job in redacted_jobs
    ]


def _redact_if_affected(context: Context, job: Job, pending_erasures: Sequence[Erasure]) -> Job:
    if not any(redaction.may_contain_object(job, erasure) for erasure in pending_erasures):
        return job
    artifact = None
    if job.status == "succeeded":
        artifact = open_artifact(context, get_job_type(job.kind), job.dataset_id, job.id)
    return redaction.redact_job(
        job, redaction.get_hidden_ids(pending_erasures, job.revision), artifact
    )
