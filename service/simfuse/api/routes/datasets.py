"""Datasets and their data quality reports."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from simfuse.api.dependencies import run_in_writer_pool
from simfuse.api.middleware.authentication import Caller
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page
from simfuse.api.routing import AppContext, create_guarded_router
from simfuse.core.parsing.identifiers import is_valid_name
from simfuse.errors import NotFound
from simfuse.services.datasets import datasets, quality
from simfuse.services.datasets.quality import Quality

router = create_guarded_router("/v1/datasets", tag="datasets")


class ElementSummary(BaseModel):
    """An element's name, type and object count."""

    name: str
    type: str
    objects: int


class DatasetView(BaseModel):
    """A dataset's revision, size and elements."""

    name: str
    revision: int
    objects: int
    tuples: int
    elements: list[ElementSummary]


@router.get("", response_model=Page[DatasetView])
def list_datasets(
    context: AppContext, caller: Caller, limit: Limit = 100, cursor: Cursor = None
) -> JsonResponse:
    """List the datasets that the key may access, ordered by name."""
    return JsonResponse(
        datasets.list_datasets(context, limit=limit, cursor=cursor, allowed_names=caller.datasets)
    )


@router.put("/{dataset}", response_model=DatasetView)
async def create_dataset(request: Request, context: AppContext, dataset: str) -> JsonResponse:
    """Create an empty dataset. An existing dataset is not changed."""
    if is_valid_name(dataset):
        with suppress(NotFound):  # an existing dataset is not queued behind its uploads
            return JsonResponse(
                await run_in_threadpool(datasets.describe_dataset, context, dataset)
            )
    return JsonResponse(
        await run_in_writer_pool(request, partial(datasets.create_dataset, context, dataset))
    )


@router.get("/{dataset}", response_model=DatasetView)
def get_dataset(context: AppContext, dataset: str) -> JsonResponse:
    """Get a dataset's revision, size and elements."""
    return JsonResponse(datasets.describe_dataset(context, dataset))


@router.delete("/{dataset}", status_code=204)
async def delete_dataset(
    request: Request,
    context: AppContext,
    dataset: str,
    confirm: Annotated[str | None, Query(description="Must equal the dataset's name")] = None,
) -> None:
    """Delete a dataset and all its results. /v1/jobs lists the job that purges the bytes."""
    await run_in_writer_pool(
        request, partial(datasets.delete_dataset, context, dataset, confirm=confirm)
    )


@router.get("/{dataset}/quality")
def get_quality(context: AppContext, dataset: str) -> Quality:
    """Get each element's coverage, and the data problems that could distort distances."""
    return quality.get_quality_report(context, dataset)
