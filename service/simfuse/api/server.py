"""Startup and shutdown of the service and its HTTP server."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import FrameType

import uvicorn

from simfuse.allocator import release_freed_memory
from simfuse.api.app import create_app
from simfuse.errors import Misconfigured
from simfuse.logs import configure_logs
from simfuse.services.context import Context
from simfuse.services.jobs.executors import run_dispatcher, run_embedded_workers
from simfuse.services.maintenance.cache_eviction import CacheEvictor
from simfuse.services.maintenance.health import validate_stores
from simfuse.services.maintenance.process_setup import load_kernels
from simfuse.services.maintenance.tasks import run_maintenance_tasks
from simfuse.services.periodic import run_periodically
from simfuse.settings import Settings
from simfuse.store.database import Database
from simfuse.store.migrate import check_schema, migrate_database

SHUTDOWN_TIMEOUT_SECONDS = 20  # for requests in progress


@contextmanager
def run_service(settings: Settings) -> Iterator[Context]:
    """Open the stores, start the background tasks and yield the context.

    Jobs run on threads of this process, or are dispatched to Celery if there is a broker.
    """
    configure_logs(settings.log_level)
    context = Context.from_settings(settings)
    run_at_maintenance_interval = partial(
        run_periodically, interval_seconds=settings.housekeeping_seconds
    )
    with closing(context), _prepare_schema(context.database), ExitStack() as exit_stack:
        validate_stores(context)
        exit_stack.callback(context.audit_buffer.flush)
        exit_stack.enter_context(run_at_maintenance_interval(context.audit_buffer.recover_journal))
        exit_stack.enter_context(
            run_periodically(context.audit_buffer.flush, interval_seconds=settings.audit_seconds)
        )
        if context.broker is None:
            exit_stack.enter_context(run_embedded_workers(context))
            exit_stack.enter_context(
                run_at_maintenance_interval(partial(run_maintenance_tasks, context))
            )
        else:
            exit_stack.enter_context(run_dispatcher(context, context.broker))
        exit_stack.enter_context(
            run_at_maintenance_interval(CacheEvictor(context).evict_stale_entries)
        )
        exit_stack.enter_context(run_at_maintenance_interval(release_freed_memory))
        exit_stack.enter_context(
            run_periodically(partial(load_kernels, context), interval_seconds=None)
        )
        yield context


@contextmanager
def _prepare_schema(database: Database) -> Iterator[None]:
    """Lock and migrate SQLite. Only check PostgreSQL, which its operator migrates."""
    if not database.data.is_embedded:
        check_schema(database)
        yield
        return
    with database.data.try_lock("serve") as lock_acquired:
        if not lock_acquired:
            raise Misconfigured(
                f"Another simfuse process is using {database.data.engine.url.database}. Stop it, "
                "or choose another --data directory. Several servers can share PostgreSQL."
            )
        migrate_database(database)
        yield


class Server(uvicorn.Server):
    """A uvicorn server whose shutdown also ends long polls."""

    def __init__(self, config: uvicorn.Config, context: Context) -> None:
        super().__init__(config)
        self.context = context

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start a graceful shutdown, or force one on a second signal.

        uvicorn's handler raises the signal again, which would end the process before cleanup.
        """
        self.force_exit = self.should_exit
        self.should_exit = True
        self.context.stopping.set()


def create_http_server(context: Context, *, host: str, port: int) -> uvicorn.Server:
    """Return an HTTP server for `context`, which has not been started."""
    config = uvicorn.Config(
        create_app(context),
        host=host,
        port=port,
        access_log=False,  # it would log object ids
        log_config=None,
        log_level="warning",
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return Server(config, context)
