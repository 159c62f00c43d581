"""Erasure of objects. No response contains the erased id."""

from datetime import datetime
from functools import partial

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from simfuse.api.dependencies import Wait, run_in_writer_pool, wait_while_active
from simfuse.api.responses import JsonResponse
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.services.erasure import requests
from simfuse.store.data.erasures import Status

router = create_guarded_router(DATASET_PATH, tag="erasure")


class ErasureView(BaseModel):
    """The state of an object's erasure."""

    job: str = Field(description="The id of the purge job in /v1/jobs")
    status: Status = Field(description="The status of the job that purges the stored bytes")
    error: str | None = Field(description="Why the purge failed. It is retried every minute")
    revision: int = Field(description="The first revision without the object")
    erased_at: datetime
    scrubbed_at: datetime | None


@router.delete("/objects/{id}", status_code=202, response_model=ErasureView)
async def erase_object(
    request: Request, context: AppContext, dataset: str, id: str
) -> JsonResponse:
    """Erase an object from the data and all results, and exclude its id from later uploads."""
    return JsonResponse(
        await run_in_writer_pool(request, partial(requests.erase_object, context, dataset, id)), 202
    )


@router.get("/erasures/{id}", response_model=ErasureView)
async def get_erasure(context: AppContext, dataset: str, id: str, wait: Wait = 0) -> JsonResponse:
    """Get the status of an erasure. It has succeeded once the object's bytes are purged."""
    describe_erasure = partial(requests.get_erasure, context, dataset, id)
    await wait_while_active(context, lambda: describe_erasure()["status"], wait)
    return JsonResponse(await run_in_threadpool(describe_erasure))


@router.delete("/erasures/{id}", status_code=204)
async def lift_erasure(request: Request, context: AppContext, dataset: str, id: str) -> None:
    """Allow uploads to use an erased id again. The erased data is not restored."""
    await run_in_writer_pool(request, partial(requests.lift_erasure, context, dataset, id))
