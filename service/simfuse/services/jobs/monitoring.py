"""List and count the jobs of all datasets.

`visible_datasets` holds the names of the datasets that the caller may access, or is None for all.
"""

from collections.abc import Collection
from operator import itemgetter
from typing import TypedDict

from simfuse.services.context import Context
from simfuse.services.pagination import ItemPage, build_page, decode_cursor
from simfuse.store.control import job_queries
from simfuse.store.control.job_queries import JobSummaryRow, QueueStatistics
from simfuse.store.control.jobs import Status
from simfuse.store.data import datasets, erasures
from simfuse.store.data.erasures import Erasure
from simfuse.store.ids import format_optional_timestamp, format_timestamp


class JobResponse(TypedDict):
    """A job of a resource, or the scrub of an erasure. `error` is a problem's code."""

    id: str
    dataset: str
    kind: str
    status: Status
    progress: float
    error: str | None
    created_at: str
    ended_at: str | None


def list_jobs(
    context: Context,
    *,
    visible_datasets: Collection[str] | None,
    status: Status | None,
    kind: str | None,
    limit: int,
    cursor: str | None,
) -> ItemPage[JobResponse]:
    """Return a page of jobs, newest first.

    Scrubs are included, as this list is the only way to follow that of a deleted dataset.
    """
    before_id = decode_cursor(cursor)
    dataset_names = _get_dataset_names(context, visible_datasets)
    with context.database.control.connect() as connection:
        rows = job_queries.list_summaries(
            connection,
            dataset_names,
            status=status,
            kind=kind,
            before_id=before_id,
            limit=limit + 1,
        )
    items = [_build_job_response(row, dataset_names[row.dataset_id]) for row in rows]
    if kind in (None, "erasures"):
        with context.database.data.connect() as connection:
            scrubs = erasures.list_erasures(
                connection,
                dataset_names=visible_datasets,
                status=status,
                before_id=before_id,
                limit=limit + 1,
            )
        items += map(_build_scrub_response, scrubs)
        items.sort(key=itemgetter("id"), reverse=True)
    return build_page(items, limit, itemgetter("id"))


def get_queue_statistics(
    context: Context, *, visible_datasets: Collection[str] | None
) -> QueueStatistics:
    """Return the counts of jobs and steps, and the age of the oldest active job."""
    dataset_ids = _get_dataset_names(context, visible_datasets).keys()
    with context.database.control.begin_read() as connection:
        return job_queries.get_queue_statistics(connection, list(dataset_ids))


def _build_job_response(row: JobSummaryRow, dataset_name: str) -> JobResponse:
    return {
        "id": row.id,
        "dataset": dataset_name,
        "kind": row.kind,
        "status": row.status,
        "progress": row.progress,
        "error": row.error["code"] if row.error else None,
        "created_at": format_timestamp(row.created_at),
        "ended_at": format_optional_timestamp(row.ended_at),
    }


def _build_scrub_response(erasure: Erasure) -> JobResponse:
    return {
        "id": erasure.id,
        "dataset": erasure.dataset,
        "kind": "erasures",
        "status": erasure.status,
        "progress": float(erasure.status == "succeeded"),
        "error": "job_failed" if erasure.status == "failed" else None,
        "created_at": format_timestamp(erasure.erased_at),
        "ended_at": format_optional_timestamp(erasure.scrubbed_at),
    }


def _get_dataset_names(context: Context, visible: Collection[str] | None) -> dict[str, str]:
    """Return the names of the visible datasets, by id."""
    with context.database.data.connect() as connection:
        all_datasets = datasets.list_all_datasets(connection)
    return {
        dataset.id: dataset.name
        for dataset in all_datasets
        if visible is None or dataset.name in visible
    }
