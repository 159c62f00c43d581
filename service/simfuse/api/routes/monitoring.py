"""The job list of all datasets, and Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, override

from fastapi import Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from simfuse.api.middleware.authentication import Caller
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page
from simfuse.api.routing import AppContext, create_guarded_router
from simfuse.services.jobs import monitoring
from simfuse.store.control.job_queries import QueueStatistics
from simfuse.store.control.jobs import Status

router = create_guarded_router("", tag="operations")


class JobSummary(BaseModel):
    """A job of any kind, without its spec and result."""

    id: str
    dataset: str
    kind: str
    status: Status
    progress: float
    error: str | None = Field(description="The problem's code; the resource has its detail")
    created_at: datetime
    ended_at: datetime | None


@router.get("/v1/jobs", response_model=Page[JobSummary])
def list_jobs(
    context: AppContext,
    caller: Caller,
    status: Status | None = None,
    kind: Annotated[str | None, Query(description="The path segment, such as `fusions`")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JsonResponse:
    """List the jobs of all datasets that the key may access, newest first."""
    visible = caller.datasets
    return JsonResponse(
        monitoring.list_jobs(
            context, visible_datasets=visible, status=status, kind=kind, limit=limit, cursor=cursor
        )
    )


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def get_metrics(context: AppContext, caller: Caller, request: Request) -> Response:
    """Get Prometheus metrics. Request metrics cover this process; job metrics cover all."""
    text = generate_latest(
        LoadGauges(monitoring.get_queue_statistics(context, visible_datasets=caller.datasets))
    )
    if caller.datasets is None:  # request metrics reveal the use of every dataset
        text += generate_latest(request.app.state.metrics)
    return Response(text, media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class LoadGauges(Collector):
    """A Prometheus collector of job and step counts."""

    load: QueueStatistics

    @override
    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("simfuse_jobs", "Jobs", labels=["kind", "status"])
        for labels, count in self.load.jobs.items():
            jobs.add_metric(labels, count)
        yield jobs
        steps = GaugeMetricFamily("simfuse_steps", "Steps of current stages", labels=["state"])
        steps.add_metric(["waiting"], self.load.steps_waiting)
        steps.add_metric(["running"], self.load.steps_running)
        yield steps
        yield GaugeMetricFamily(
            "simfuse_oldest_job_seconds",
            "The age of the oldest job that has not ended",
            self.load.oldest_seconds,
        )
