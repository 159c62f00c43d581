"""Resolve the names in a request to a dataset, a job and its loaded artifact."""

from contextlib import suppress
from functools import partial
from typing import Any

from simfuse.errors import NotFound, NotReady
from simfuse.services.context import Context
from simfuse.services.jobs import redaction
from simfuse.services.jobs.job_type import Artifact, JobType
from simfuse.store.control import aliases
from simfuse.store.control.aliases import JobLocation
from simfuse.store.data import datasets
from simfuse.store.data.datasets import Dataset
from simfuse.store.error_mapping import CATCHABLE_EXCEPTIONS


class _FilesReplaced(Exception):
    """The result was deleted, or rewritten by an erasure, while its files were being loaded."""


def find_dataset(context: Context, name: str) -> Dataset:
    """Return the dataset of this name, or raise `NotFound`."""
    with context.database.data.connect() as connection:
        return datasets.get_dataset(connection, name)


def locate_job(
    context: Context, job_type: JobType[Any, Any], dataset_id: str, reference: str
) -> JobLocation:
    """Return the job that `reference`, an id or a name, refers to, or raise `NotFound`."""
    with context.database.control.connect() as connection:
        location = aliases.locate_job(connection, dataset_id, job_type.name, reference)
    if location is None:
        raise NotFound(f"There is no {reference!r} among this dataset's {job_type.name}.")
    return location


def locate_succeeded_job(
    context: Context, job_type: JobType[Any, Any], dataset_id: str, reference: str
) -> JobLocation:
    """Return the job that `reference` refers to. Raise `NotReady` unless it has succeeded."""
    location = locate_job(context, job_type, dataset_id, reference)
    if location.status != "succeeded":
        raise NotReady(f"{reference!r} has no results to read: its status is {location.status}.")
    return location


def open_artifact[Loaded: Artifact](
    context: Context, job_type: JobType[Any, Loaded], dataset_id: str, reference: str
) -> Loaded:
    """Return the loaded result without erased objects. It stays readable after a deletion.

    Every read of a result, by a route or by another job, uses this function.
    """
    while True:
        pending_erasures = redaction.list_pending_erasures(context, dataset_id)
        job = locate_succeeded_job(context, job_type, dataset_id, reference)
        key = (job.id, job.folder)
        with suppress(_FilesReplaced):
            artifact = context.cache.get(
                key, partial(_load_artifact, context, job_type, dataset_id, job)
            )
            if erased_ids := redaction.get_hidden_ids(pending_erasures, job.revision):
                return context.cache.get(
                    (*key, erased_ids), partial(artifact.drop_objects, erased_ids)
                )
            return artifact


def _load_artifact[Loaded: Artifact](
    context: Context, job_type: JobType[Any, Loaded], dataset_id: str, job: JobLocation
) -> Loaded:
    """Load the job's files, which are deleted only after its row stops referring to them."""

    def raise_if_replaced() -> None:
        with context.database.control.connect() as connection:
            if aliases.locate_job(connection, dataset_id, job_type.name, job.id) != job:
                raise _FilesReplaced

    try:
        artifact = job_type.load(
            context, dataset_id, context.get_job_directory(job.id) / str(job.folder)
        )
    except CATCHABLE_EXCEPTIONS:
        raise_if_replaced()
        raise
    raise_if_replaced()  # a loader may mistake a deleted file for an optional one
    return artifact


def get_cached_artifact[Loaded: Artifact](
    context: Context, job_type: JobType[Any, Loaded], dataset: str, reference: str
) -> Loaded | None:
    """Return what `open_artifact` would, or None if that needs the network, a load or redaction."""
    if not context.database.data.is_embedded:
        return None
    dataset_id = find_dataset(context, dataset).id
    if redaction.list_pending_erasures(context, dataset_id):
        return None
    location = locate_succeeded_job(context, job_type, dataset_id, reference)
    artifact: Loaded | None = context.cache.peek((location.id, location.folder))
    return artifact
