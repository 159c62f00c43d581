"""Liveness and readiness probes, which need no key."""

import asyncio
from collections.abc import Callable
from typing import Any

from anyio import CapacityLimiter, move_on_after, to_thread
from fastapi import APIRouter

from simfuse.api.problems import PROBLEM_MEDIA_TYPE, Problem
from simfuse.api.routing import AppContext
from simfuse.errors import Unavailable
from simfuse.services.maintenance.health import create_readiness_checks

PROBE_TIMEOUT_SECONDS = 3

router = APIRouter(tags=["health"])


@router.get("/healthz", name="live")
async def check_liveness() -> dict[str, str]:
    """Check that the process responds."""
    return {"status": "ok"}


@router.get(
    "/readyz",
    name="ready",
    responses={
        503: {
            "description": "`checks` shows which checks failed",
            "content": {PROBLEM_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
        }
    },
)
async def check_readiness(context: AppContext) -> dict[str, Any]:
    """Check that the kernels are loaded and the database, storage and broker respond."""
    probes_by_name = create_readiness_checks(context)
    checks = dict(
        zip(
            probes_by_name,
            await asyncio.gather(*map(_run_probe, probes_by_name.values())),
            strict=True,
        )
    )
    if failing := [name for name, passed in checks.items() if not passed]:
        raise Unavailable(f"Not ready: {', '.join(failing)}.", checks=checks)
    return {"status": "ok", "checks": checks}


async def _run_probe(probe: Callable[[], bool]) -> bool:
    with move_on_after(PROBE_TIMEOUT_SECONDS):
        # A separate limiter, because a server whose threads are all busy is still ready.
        return await to_thread.run_sync(probe, abandon_on_cancel=True, limiter=CapacityLimiter(1))
    return False
