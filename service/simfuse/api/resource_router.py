"""The life cycle routes of every type of computed resource, and shared fusion parameters."""

from functools import partial
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Body, Path, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, create_model

from simfuse.api.dependencies import Wait, wait_while_active
from simfuse.api.problems import Problem
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.core.cluster.clustering import ClusteringResult
from simfuse.core.fusion.result import FusionResult
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.preprocessing.time_window import TimeBound
from simfuse.core.similarity_space.space import SpaceResult
from simfuse.core.supervised.results import ClassifierResult
from simfuse.core.utils.base_model import Model
from simfuse.services.context import Context
from simfuse.services.fusions import JOB_TYPE
from simfuse.services.jobs import lifecycle, lookup
from simfuse.services.jobs.job_type import Artifact, JobType
from simfuse.store.control.jobs import ACTIVE_STATUSES, Status
from simfuse.store.data.datasets import Dataset

DryRun = Annotated[
    bool, Query(description="Validate the spec and estimate its cost, without starting a job")
]
Reference = Annotated[str, Path(description="An id or a name")]
RemovedName = Annotated[
    str | None,
    Query(
        min_length=1, max_length=200, description="If `reference` is an id, remove only this name"
    ),
]
Name = Annotated[str | None, Field(min_length=1, max_length=200)]


class Resource(BaseModel):
    """A fusion, space, clustering or classifier, with the state of its job."""

    id: str
    name: str | None = Field(description="The most recently assigned name")
    names: list[str] = Field(
        description="All names that refer to it, or will once it has succeeded"
    )
    status: Status
    progress: float
    revision: int
    stale: bool
    spec: dict[str, Any]
    result: FusionResult | SpaceResult | ClusteringResult | ClassifierResult | None = Field(
        description="The schema depends on the resource's type. Null until the job has succeeded"
    )
    error: Problem | None


class Rehearsal(BaseModel):
    """The response to `dry_run`. Only a fusion has a cost estimate."""

    spec: dict[str, Any]
    revision: int
    objects: int | None = None
    store: str | None = None
    disk_bytes: int | None = None
    memory_bytes: int | None = None
    core_seconds: float | None = None
    refusal: Problem | None = Field(
        description="The error that the request would get without `dry_run`"
    )


class ResourceRoutes[Spec: Model, Loaded: Artifact]:
    """A `router` with one job type's life cycle routes, to which its module adds the reads."""

    def __init__(
        self, job_type: JobType[Spec, Loaded], spec_type: type[Spec], *, example: dict[str, Any]
    ) -> None:
        self.job_type = job_type
        self.router = create_guarded_router(f"{DATASET_PATH}/{job_type.name}", tag=job_type.name)
        _add_create_route(self.router, job_type, spec_type, example)
        _add_management_routes(self.router, job_type)

    def open_artifact(self, context: Context, dataset: str, reference: str) -> Loaded:
        """Return the loaded result that `reference`, an id or a name, refers to in `dataset`."""
        dataset_id = lookup.find_dataset(context, dataset).id
        return lookup.open_artifact(context, self.job_type, dataset_id, reference)


def _add_create_route[Spec: Model](
    router: APIRouter, job_type: JobType[Any, Any], spec_type: type[Spec], example: dict[str, Any]
) -> None:
    noun = job_type.name.removesuffix("s")
    request_model = create_model(f"{noun.title()}Request", __base__=spec_type, name=(Name, None))
    request_body = Annotated[request_model, Body(examples=[example])]  # type: ignore[valid-type]

    @router.post(
        "",
        name=f"create_{noun}",
        description=f"Compute a {noun}. The same spec and data return the existing one. "
        "A `name` refers to it once it has succeeded.",
        response_model=Resource | Rehearsal,
        responses={202: {"model": Resource, "description": "The job is queued or running"}},
    )
    async def create_resource(
        context: AppContext,
        dataset: str,
        request: request_body,
        wait: Wait = 0,
        dry_run: DryRun = False,
    ) -> JsonResponse:
        fields: dict[str, Any] = dict(request)
        name = fields.pop("name")
        fields_set = request.model_fields_set - {"name"}  # type: ignore[attr-defined]
        spec = spec_type.model_construct(fields_set, **fields)
        stored_dataset = await run_in_threadpool(lookup.find_dataset, context, dataset)
        if dry_run:
            return JsonResponse(
                await run_in_threadpool(
                    lifecycle.dry_run_job, context, job_type, stored_dataset, spec
                )
            )
        job_id = await run_in_threadpool(
            lifecycle.submit_job, context, job_type, stored_dataset, spec, name=name
        )
        resource = await _wait_for_resource(context, job_type, stored_dataset, job_id, wait)
        location = f"/v1/datasets/{quote(dataset, safe='')}/{job_type.name}/{job_id}"
        has_finished = wait > 0 and resource["status"] not in ACTIVE_STATUSES
        return JsonResponse(resource, 200 if has_finished else 202, {"Location": location})


def _add_management_routes(router: APIRouter, job_type: JobType[Any, Any]) -> None:
    noun = job_type.name.removesuffix("s")

    def find_job(context: Context, dataset: str, reference: str) -> tuple[Dataset, str]:
        stored_dataset = lookup.find_dataset(context, dataset)
        return stored_dataset, lookup.locate_job(context, job_type, stored_dataset.id, reference).id

    @router.get(
        "",
        name=f"list_{job_type.name}",
        description=f"List a dataset's {job_type.name}, newest first.",
        response_model=Page[Resource],
    )
    def list_resources(
        context: AppContext, dataset: str, limit: Limit = 100, cursor: Cursor = None
    ) -> JsonResponse:
        stored_dataset = lookup.find_dataset(context, dataset)
        return JsonResponse(
            lifecycle.list_resources(context, job_type, stored_dataset, limit=limit, cursor=cursor)
        )

    @router.get(
        "/{reference}",
        name=f"get_{noun}",
        description=f"Get a {noun}'s status, spec and result.",
        response_model=Resource,
    )
    async def get_resource(
        context: AppContext, dataset: str, reference: Reference, wait: Wait = 0
    ) -> JsonResponse:
        stored_dataset, job_id = await run_in_threadpool(find_job, context, dataset, reference)
        return JsonResponse(
            await _wait_for_resource(context, job_type, stored_dataset, job_id, wait)
        )

    @router.post(
        "/{reference}/cancel",
        name=f"cancel_{noun}",
        description=f"Cancel the job of a {noun}.",
        response_model=Resource,
    )
    def cancel_resource(context: AppContext, dataset: str, reference: Reference) -> JsonResponse:
        stored_dataset, job_id = find_job(context, dataset, reference)
        lifecycle.cancel_job(context, job_id)
        return JsonResponse(lifecycle.get_resource(context, stored_dataset, job_id))

    @router.delete(
        "/{reference}",
        name=f"delete_{noun}",
        description=f"Delete a {noun}. Results computed from it must be deleted first. "
        "Deleting by name removes only that name while another remains.",
        status_code=204,
    )
    def delete_resource(
        context: AppContext, dataset: str, reference: Reference, name: RemovedName = None
    ) -> None:
        dataset_id = lookup.find_dataset(context, dataset).id
        lifecycle.delete_resource(context, job_type, dataset_id, reference, name=name)


async def _wait_for_resource(
    context: Context,
    job_type: JobType[Any, Any],
    dataset: Dataset,
    job_id: str,
    timeout_seconds: float,
) -> lifecycle.ResourceResponse:
    locate_job = partial(lookup.locate_job, context, job_type, dataset.id, job_id)
    await wait_while_active(context, lambda: locate_job().status, timeout_seconds)
    current_dataset = await run_in_threadpool(lookup.find_dataset, context, dataset.name)
    return await run_in_threadpool(lifecycle.get_resource, context, current_dataset, job_id)


FUSION_ROUTES = ResourceRoutes(
    JOB_TYPE, FusionSpec, example={"name": "current", "preset": "robust", "weights": {"PSA": 2}}
)

MaxUfm = Annotated[
    float | None, Query(ge=0, le=2, description="The `ufm` threshold for uncertain pairs")
]
MaxDfm = Annotated[
    float | None, Query(ge=0, le=2, description="The `dfm` threshold for uncertain pairs")
]
TimeCutoff = Annotated[
    TimeBound | None, Query(description="Ignore both objects' data after this time")
]
