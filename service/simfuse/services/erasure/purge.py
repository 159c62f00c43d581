"""The scrub: remove the bytes of erased objects and datasets from results and the database.

It may be interrupted anywhere: each part is idempotent, and an erasure is marked as scrubbed last.
"""

import time
from collections import defaultdict
from secrets import token_hex

import structlog

from simfuse.core.utils.serialization import to_builtins
from simfuse.errors import DiskFull, Misconfigured, NotFound, Unavailable
from simfuse.logs import log_failure
from simfuse.services.context import Context
from simfuse.services.jobs import lifecycle, lookup, redaction
from simfuse.services.jobs.cleanup import delete_unused_job_files
from simfuse.services.jobs.job_type import get_job_type
from simfuse.store.control import cleanup_queue, jobs
from simfuse.store.control.jobs import ACTIVE_STATUSES, Job
from simfuse.store.data import datasets, erasures
from simfuse.store.data.erasures import Erasure
from simfuse.store.error_mapping import translate_exception
from simfuse.store.vacuum import vacuum_database

MAX_DEBOUNCE_SECONDS = 60  # for a burst of erasures to end, as one pass handles all
RETRY_SECONDS = 60


def scrub_due_erasures(context: Context) -> None:
    """Scrub the results and then the database for the erasures that are due."""
    by_dataset = defaultdict(list)
    for erasure in _list_due_erasures(context):
        by_dataset[erasure.dataset_id].append(erasure)
    cleared = []
    for dataset_id, pending in by_dataset.items():
        try:
            cleared += _scrub_results(context, dataset_id, pending)
        except Exception as error:
            _schedule_retry(context, pending, error)
    if cleared:
        try:
            _scrub_database(context, cleared)
        except Exception as error:
            _schedule_retry(context, cleared, error)


def rescrub_results(context: Context) -> None:
    """Rewrite the results of each dataset that has had an erasure and has a rescrub flag."""
    with context.database.control.connect() as connection:
        dataset_ids = jobs.list_rescrub_dataset_ids(connection)
    for dataset_id in dataset_ids:
        try:
            _rescrub_dataset(context, dataset_id)
        except NotFound:  # a result was deleted meanwhile; the next pass continues
            pass
        except Exception as error:
            log_failure("rescrub failed", error, dataset_id=dataset_id)


def _rescrub_dataset(context: Context, dataset_id: str) -> None:
    """The flags are cleared last, so an interrupted pass is repeated."""
    with context.database.data.connect() as connection:
        has_erasure = erasures.has_erasures(connection, dataset_id)
    if has_erasure:
        # Results with no flag too: a loaded one may refer to a fusion whose files move.
        for job in reversed(_list_jobs(context, dataset_id)):
            if context.stopping.is_set():
                return
            if job.status == "succeeded":
                _rewrite_job(context, job, [])
        context.stopping.wait(context.settings.housekeeping_seconds)  # for reads of the old files
        _delete_old_files(context, _list_jobs(context, dataset_id))
    with context.database.control.begin_write() as connection:
        jobs.clear_rescrub_flags(connection, dataset_id)


def _list_due_erasures(context: Context) -> list[Erasure]:
    with context.database.data.connect() as connection:
        pending = erasures.list_unscrubbed(connection)
    now = time.time()
    ages = [now - erasure.erased_at for erasure in pending if erasure.status == "queued"]
    debounce_seconds = context.settings.housekeeping_seconds / 2
    if ages and min(ages) < debounce_seconds and max(ages) < MAX_DEBOUNCE_SECONDS:
        return []
    # A result is marked as scrubbed up to a revision, so a dataset's erasures are one batch.
    delayed_dataset_ids = {erasure.dataset_id for erasure in pending if erasure.due_at > now}
    return [erasure for erasure in pending if erasure.dataset_id not in delayed_dataset_ids]


def _scrub_results(context: Context, dataset_id: str, pending: list[Erasure]) -> list[Erasure]:
    """Rewrite the dataset's results, and return the erasures that no job is affected by.

    The other erasures wait for an active job to end.
    """
    _set_status(context, [erasure for erasure in pending if erasure.status != "running"], "running")
    with context.database.data.connect() as connection:
        dataset_exists = bool(datasets.list_datasets_by_id(connection, [dataset_id]))
    if not dataset_exists:
        lifecycle.delete_dataset_jobs(context, dataset_id)
    object_erasures = [erasure for erasure in pending if erasure.object is not None]
    was_rewritten = False
    for job in reversed(_list_jobs(context, dataset_id)):  # a fusion before its dependents
        if context.stopping.is_set():
            return []
        if job.status not in ACTIVE_STATUSES and any(
            redaction.may_contain_object(job, erasure) for erasure in object_erasures
        ):
            _rewrite_job(context, job, object_erasures)
            was_rewritten = True
    if was_rewritten:  # let reads of the old files finish
        context.stopping.wait(context.settings.housekeeping_seconds)
    dataset_jobs = _list_jobs(context, dataset_id)
    blocked_ids = {
        erasure.id
        for erasure in object_erasures
        if any(redaction.may_contain_object(job, erasure) for job in dataset_jobs)
    }
    cleared = [erasure for erasure in pending if erasure.id not in blocked_ids]
    if cleared:
        _delete_old_files(context, dataset_jobs)
    return cleared


def _rewrite_job(context: Context, job: Job, pending: list[Erasure]) -> None:
    """Write the result to a new directory, as published files never change, and update its row."""
    erased_ids, artifact, directory_name = (
        redaction.get_hidden_ids(pending, job.revision),
        None,
        job.folder,
    )
    if job.status == "succeeded":
        job_type = get_job_type(job.kind)
        artifact = lookup.open_artifact(context, job_type, job.dataset_id, job.id)
        artifact = job_type.prune_values(context, job.dataset_id, artifact)
        directory_name = f"scrubbed-{token_hex(8)}"
        new_directory = context.get_job_directory(job.id) / directory_name
        try:
            with new_directory.stage_files() as directory:
                artifact.save(directory)
        except Exception:
            new_directory.delete()
            # Raises `NotFound` instead if the job has been deleted.
            lookup.locate_job(context, job_type, job.dataset_id, job.id)
            raise
    redacted_job = redaction.redact_job(job, erased_ids, artifact)
    with context.database.control.begin_write() as connection:
        cleanup_queue.enqueue_job(connection, job.id)  # it may have been deleted meanwhile
        current_job = jobs.get_job(connection, job.id, lock=True)
        # The maintenance lock is lost with its connection, so another scrub may have rewritten
        # the job, and deleted the files that this one wrote.
        if current_job is None or current_job.folder != job.folder:
            return
        progress = {"scrubbed_to": max(erasure.revision for erasure in pending)} if pending else {}
        jobs.update_job(
            connection,
            job.id,
            folder=directory_name,
            spec=redacted_job.spec,
            result=to_builtins(redacted_job.result),
            error=redacted_job.error,
            state=current_job.state | progress,
        )


def _delete_old_files(context: Context, dataset_jobs: list[Job]) -> None:
    for job in dataset_jobs:
        if job.status == "succeeded":
            job_directory = context.get_job_directory(job.id)
            for child in set(job_directory.list_children()) - {job.folder}:
                (job_directory / child).delete()
    with context.database.control.connect() as connection:
        ended_job_ids = {
            job_id for _, job_id in cleanup_queue.list_entries_older_than(connection, -1)
        }
    for job_id in ended_job_ids:
        delete_unused_job_files(context, job_id)


def _scrub_database(context: Context, cleared: list[Erasure]) -> None:
    with context.database.data.begin_write() as connection:
        erasures.update_erasures(connection, cleared, object=None)
    full = context.settings.vacuum_full
    if all(
        vacuum_database(engine, context.stopping, full=full)
        for engine in context.database.schema_engines
    ):
        _set_status(context, cleared, "succeeded", scrubbed_at=time.time())
        structlog.get_logger().info("erasures scrubbed", count=len(cleared))


def _schedule_retry(context: Context, pending: list[Erasure], error: Exception) -> None:
    """Mark the erasures as failed and set `due_at`. Their objects stay hidden."""
    if isinstance(error, NotFound):  # a result was deleted meanwhile; the next pass continues
        return
    translated = translate_exception(error)
    # The messages of other errors may quote patient values.
    is_safe = isinstance(translated, DiskFull | Misconfigured | Unavailable)
    detail = (
        translated.detail
        if translated and is_safe
        else f"The scrub failed: {type(error).__name__}."
    )
    log_failure(
        "scrub failed", error, detail=detail, erasures=[erasure.id for erasure in pending[:10]]
    )
    _set_status(context, pending, "failed", error=detail, due_at=time.time() + RETRY_SECONDS)


def _set_status(
    context: Context,
    targets: list[Erasure],
    status: erasures.Status,
    error: str | None = None,
    **times: float,
) -> None:
    if targets:
        with context.database.data.begin_write() as connection:
            erasures.update_erasures(connection, targets, status=status, error=error, **times)


def _list_jobs(context: Context, dataset_id: str) -> list[Job]:
    with context.database.control.connect() as connection:
        return jobs.list_dataset_jobs(connection, dataset_id)
