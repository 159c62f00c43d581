"""The Celery worker. Its parent process only forwards messages; its child processes run the steps.

The parent never imports polars, whose threads would not survive the fork.
"""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context

from celery import Celery, signals

from simfuse.broker import TASK_NAME, Broker
from simfuse.errors import Misconfigured
from simfuse.logs import configure_logs, log_failure
from simfuse.settings import Settings
from simfuse.store.database import Database
from simfuse.store.migrate import check_schema
lazy from simfuse.services.context import Context
lazy from simfuse.services.jobs.runner import run_step
lazy from simfuse.services.maintenance.health import validate_stores
lazy from simfuse.services.maintenance.process_setup import load_kernels
lazy from simfuse_workers.background_tasks import run_background_tasks


@dataclass
class WorkerProcess:
    """One forked worker process, with its own connections."""

    settings: Settings
    run_step: Callable[[int], None] = field(init=False)
    exit_stack: ExitStack = field(default_factory=ExitStack)

    def start(self, **_: object) -> None:
        """Open the stores and start the background tasks. Exit the process if that fails."""
        try:
            self._initialize()
        except Exception as error:  # Celery would keep sending steps to this process
            log_failure("worker process could not start", error)
            os._exit(1)

    def _initialize(self) -> None:
        context = Context.from_settings(self.settings)
        load_kernels(context)
        self.exit_stack.enter_context(run_background_tasks(context))
        self.run_step = partial(run_step, context)

    def run(self, step_id: int) -> None:
        """Run one step, and log any exception."""
        try:
            self.run_step(step_id)
        except Exception as error:  # the step is still in the table, and will be sent again
            log_failure("step not recorded", error)


def run_worker(settings: Settings) -> int:
    """Run steps until SIGTERM, finish those in progress, and return the exit status."""
    if settings.broker_url is None:
        raise Misconfigured(
            "Set SIMFUSE_BROKER_URL. Without it `simfuse serve` runs the jobs, and needs no worker."
        )
    configure_logs(settings.log_level)
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(Database.from_settings(settings)) as database:
        check_schema(database)
    # In a child process, as obstore's threads would not survive the workers' fork either.
    with ProcessPoolExecutor(1, get_context("fork")) as executor:
        executor.submit(_open_and_validate_stores, settings).result()
    worker = _configure_celery_app(
        Broker(settings.broker_url.get_secret_value()), WorkerProcess(settings)
    ).Worker(
        pool_cls="prefork",
        concurrency=settings.threads,
        quiet=True,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


def _open_and_validate_stores(settings: Settings) -> None:
    with closing(Context.from_settings(settings)) as context:
        validate_stores(context)


def _configure_celery_app(broker: Broker, worker_process: WorkerProcess) -> Celery:
    app = broker.celery
    app.conf.update(
        # A busy process reserves nothing that an idle one could run.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_proc_alive_timeout=1800,  # a first start compiles the kernels
        broker_connection_max_retries=None,
    )

    @app.task(name=TASK_NAME)  # type: ignore[untyped-decorator]
    def run_step_task(step_id: int) -> None:
        worker_process.run(step_id)

    signals.setup_logging.connect(lambda **_: None, weak=False)  # disables Celery's own
    signals.worker_process_init.connect(worker_process.start)
    return app
