"""Hide erased objects in earlier results, until the scrub has rewritten their files."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from simfuse.services.context import Context
from simfuse.services.jobs.job_type import Artifact
from simfuse.store.control.jobs import Job
from simfuse.store.data import erasures
from simfuse.store.data.erasures import Erasure

REDACTED_DETAIL = (
    "The detail was removed when an object was erased, as it may have described that object."
)


def list_pending_erasures(context: Context, dataset_id: str) -> list[Erasure]:
    """Return the dataset's erasures whose object may still be in a result.

    Call this before reading the job table: the scrub updates a job first, and its erasure
    afterwards.
    """
    with context.database.data.connect() as connection:
        return erasures.list_pending_object_erasures(connection, dataset_id)


def get_hidden_ids(pending: Iterable[Erasure], revision: int) -> frozenset[str]:
    """Return the object ids to hide in a result of `revision`.

    An id whose suppression was lifted is not hidden in results of a revision after its erasure.
    """
    return frozenset(
        erasure.object
        for erasure in pending
        if erasure.object is not None and (erasure.is_suppressing or revision < erasure.revision)
    )


def may_contain_object(job: Job, erasure: Erasure) -> bool:
    """Return whether the job's row or files may still contain the object of `erasure`."""
    if job.state.get("scrubbed_to", 0) >= erasure.revision:
        return False
    may_predate_erasure = bool(job.uses) or job.created_at <= erasure.erased_at
    is_in_spec = erasure.object in (job.spec.get("objects") or ())
    return job.revision < erasure.revision or (
        erasure.is_suppressing and (may_predate_erasure or is_in_spec)
    )


def redact_job(job: Job, ids: Collection[str], artifact: Artifact | None) -> Job:
    """Return `job` without any data of the objects `ids`. `artifact` is already without them."""
    spec, result, error = job.spec, job.result, job.error
    if spec.get("objects") is not None:
        spec = spec | {"objects": [id_ for id_ in spec["objects"] if id_ not in ids]}
    if result is not None and artifact is not None:
        result = {**result, **artifact.build_result()}
    if error is not None:
        error = {name: error[name] for name in ("title", "status", "code")} | {
            "detail": REDACTED_DETAIL
        }
    return replace(job, spec=spec, result=result, error=error)
