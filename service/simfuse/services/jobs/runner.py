"""Run one step of a job. The embedded workers and Celery's workers both call `run_step`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread

import structlog
from sqlalchemy import Connection

from simfuse.errors import JobFailed, Overtaken, SimfuseError, Unavailable
from simfuse.logs import log_failure
from simfuse.services.context import Context
from simfuse.services.jobs.cleanup import ATTEMPT_PREFIX, delete_unused_job_files
from simfuse.services.jobs.job_type import Stage, Step, StepAbandoned, StepOutcome, get_job_type
from simfuse.store.control import aliases, jobs, steps
from simfuse.store.control.jobs import Job
from simfuse.store.control.steps import Lease
from simfuse.store.error_mapping import CATCHABLE_EXCEPTIONS, translate_exception

log = structlog.get_logger()


def run_step(context: Context, step_id: int) -> None:
    """Run the step and record its outcome. It is skipped unless due, so redelivery is harmless."""
    with context.database.control.begin_write() as connection:
        lease = steps.acquire_lease(connection, step_id, context.settings.lease_seconds)
        job = jobs.get_job(connection, lease.job_id) if lease else None
    if lease is None or job is None:
        return
    context.wake_workers()  # the job's next step can now be queued
    with structlog.contextvars.bound_contextvars(job=job.id, stage=lease.stage, part=lease.part):
        log.debug("step started", attempt=lease.attempts)
        job_continues = _record_outcome(context, lease, _attempt_step(context, job, lease))
        context.wake_workers()
        if not job_continues:
            delete_unused_job_files(context, job.id)  # including this step's late writes


def restart_job(connection: Connection, job_id: str, **state: int) -> None:
    """Reset the job to its first stage, which gets a new directory, with the given `state`."""
    jobs.update_job(connection, job_id, status="queued", progress=0, folder=None, state=state)
    steps.start_stage(connection, job_id, stage=0, part_count=1)


def _attempt_step(context: Context, job: Job, lease: Lease) -> StepOutcome | BaseException | None:
    """Run the step. Return its outcome or its exception, or None if it was abandoned."""
    if lease.attempts > _get_max_attempts(context):
        return JobFailed(
            f"A step was started {lease.attempts - 1} times and its worker was lost each time. "
            "The process may be crashing, or running out of memory."
        )
    try:
        if job.status == "queued":
            _mark_running(context, job.id)
        with _maintain_lease(context, lease) as lease_lost, context.memory.open_scope():
            stage = get_job_type(job.kind).stages[lease.stage]
            directory = context.get_job_directory(job.id) / _get_directory_name(job, lease)
            return stage.run(Step(context, job, lease.part, directory, lease_lost)) or StepOutcome()
    except StepAbandoned:
        return None
    except CATCHABLE_EXCEPTIONS as error:
        if (known_error := translate_exception(error)) is None:
            return error
        # The frames refer to the step's data, whose memory is no longer reserved.
        known_error.__context__ = None
        return known_error.with_traceback(None)


def _get_max_attempts(context: Context) -> int:
    """Without a broker, a step that crashes ends the server, so it is retried only once."""
    max_attempts = context.settings.max_attempts
    return min(max_attempts, 2) if context.broker is None else max_attempts


def _report_failure(error: BaseException) -> JobFailed:
    """Log an unexpected exception of a step, and return the job's error."""
    log_failure("step failed", error)
    # An exception's message may quote patient values; `strerror` cannot.
    cause = getattr(error, "strerror", None) or type(error).__name__
    return JobFailed(f"The job failed: {cause}.")


def _get_directory_name(job: Job, lease: Lease) -> str:
    return job.folder or ATTEMPT_PREFIX + lease.token


def _mark_running(context: Context, job_id: str) -> None:
    with context.database.control.begin_write() as connection:
        job = jobs.get_job(connection, job_id, lock=True)
        if job is not None and job.status == "queued":
            jobs.update_job(connection, job_id, status="running")


@contextmanager
def _maintain_lease(context: Context, lease: Lease) -> Iterator[Event]:
    """Extend the lease while the block runs. Yield an event that is set if the lease is lost."""
    lease_seconds, ended, lease_lost = context.settings.lease_seconds, Event(), Event()

    def extend_periodically() -> None:
        while not lease_lost.is_set() and not ended.wait(min(lease_seconds / 8, 2.5)):
            try:
                with context.database.control.begin_write() as connection:
                    if context.stopping.is_set():
                        steps.release_lease(connection, lease, delay_seconds=0)
                    if not steps.extend_lease(connection, lease, lease_seconds):
                        lease_lost.set()
            except Exception as error:  # the next attempt may succeed in time
                log_failure("lease not extended", error, job=lease.job_id)

    Thread(target=extend_periodically, daemon=True).start()
    try:
        yield lease_lost
    finally:
        ended.set()


def _record_outcome(
    context: Context, lease: Lease, outcome: StepOutcome | BaseException | None
) -> bool:
    """Store the step's outcome. Return whether the job is known to continue."""
    with context.database.control.begin_write() as connection:
        job = jobs.get_job(connection, lease.job_id, lock=True)
        if isinstance(outcome, Unavailable):  # a store is down, so the attempt does not count
            log.warning("step put off", cause=outcome.detail)
            steps.release_lease(connection, lease, delay_seconds=context.settings.lease_seconds / 4)
            return False
        if job is None or outcome is None or not steps.finish_step(connection, lease):
            log.info("step no longer wanted")  # it may have raised: cancelling deletes files
            return False
        start_count = job.state.get("starts", 1)
        if isinstance(outcome, Overtaken) and start_count < context.settings.max_attempts:
            restart_job(connection, job.id, starts=start_count + 1)
            return True
        if isinstance(outcome, BaseException):
            error = outcome if isinstance(outcome, SimfuseError) else _report_failure(outcome)
            jobs.end_job(connection, job.id, "failed", error=error.to_problem())
            log.warning("job failed", kind=job.kind, code=error.code)
            return False
        return _advance_job(connection, job, lease, outcome)


def _advance_job(connection: Connection, job: Job, lease: Lease, outcome: StepOutcome) -> bool:
    """Store the outcome, and after a stage's last step start the next stage or end the job.

    Returns whether the job continues.
    """
    stages = get_job_type(job.kind).stages
    state = job.state | dict(outcome.state)
    done_fraction = steps.get_done_fraction(connection, job.id)
    jobs.update_job(
        connection,
        job.id,
        state=state,
        folder=_get_directory_name(job, lease),
        revision=job.revision if outcome.revision is None else outcome.revision,
        progress=_compute_progress(stages, lease.stage, done_fraction),
    )
    if done_fraction < 1:
        return True
    for stage_index in range(lease.stage + 1, len(stages)):
        if part_count := stages[stage_index].count_parts(state):
            steps.start_stage(connection, job.id, stage_index, part_count)
            return True
    jobs.end_job(connection, job.id, "succeeded", result=outcome.result)
    aliases.delete_earlier_claims(connection, job)
    log.info("job succeeded", kind=job.kind)
    return False


def _compute_progress(stages: Sequence[Stage], stage_index: int, done_fraction: float) -> float:
    weights = [stage.weight for stage in stages]
    return (sum(weights[:stage_index]) + done_fraction * weights[stage_index]) / sum(weights)
