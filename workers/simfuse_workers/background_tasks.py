"""The background threads of every worker process, which run for as long as any worker does."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from simfuse.allocator import release_freed_memory
from simfuse.services.context import Context
from simfuse.services.jobs.executors import resend_lost_steps, run_dispatcher
from simfuse.services.maintenance.cache_eviction import CacheEvictor
from simfuse.services.maintenance.health import create_readiness_checks
from simfuse.services.maintenance.tasks import run_maintenance_tasks
from simfuse.services.periodic import run_periodically

RESEND_INTERVAL_SECONDS = 1
HEALTH_INTERVAL_SECONDS = 10


@contextmanager
def run_background_tasks(context: Context) -> Iterator[None]:
    """Dispatch steps, run maintenance and report health on threads during the block."""
    assert context.broker is not None
    run_regularly = partial(
        run_periodically, interval_seconds=context.settings.housekeeping_seconds
    )
    with (
        run_dispatcher(context, context.broker),
        run_periodically(
            partial(resend_lost_steps, context, context.broker),
            interval_seconds=RESEND_INTERVAL_SECONDS,
        ),
        run_regularly(partial(run_maintenance_tasks, context)),
        run_regularly(CacheEvictor(context).evict_stale_entries),
        run_regularly(release_freed_memory),
        run_periodically(
            partial(_report_health, context), interval_seconds=HEALTH_INTERVAL_SECONDS
        ),
    ):
        yield


def _report_health(context: Context) -> None:
    """Touch `worker.ready` if all checks pass. A worker has no port, so probes read its age."""
    if all(check() for check in create_readiness_checks(context).values()):
        (context.settings.data / "worker.ready").touch()
