"""Get due steps executed: by threads of this process, or by sending them to Celery."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from simfuse.broker import Broker
from simfuse.services.context import Context
from simfuse.services.jobs.runner import run_step
from simfuse.services.periodic import run_periodically
from simfuse.store.control import steps

POLL_INTERVAL_SECONDS = 1  # the delay until an expired lease is noticed

# The steps of one job that wait in Celery's queue. Each is replaced as soon as a worker takes it,
# so a job still spreads over any number of workers, and a small job waits behind only these.
MAX_QUEUED_STEPS_PER_JOB = 3


@contextmanager
def run_embedded_workers(context: Context) -> Iterator[None]:
    """Run steps from the job table on `settings.threads` threads during the block."""
    control = context.database.control
    if control.is_embedded:  # no other process uses this database
        with control.begin_write() as connection:
            steps.expire_all_leases(connection)
    run_next_step = partial(_run_next_step, context)
    with run_periodically(
        run_next_step, interval_seconds=POLL_INTERVAL_SECONDS, thread_count=context.settings.threads
    ) as wake:
        context.wake_workers = wake
        try:
            yield
        finally:
            context.stopping.set()


def _run_next_step(context: Context) -> bool:
    if context.stopping.is_set() or not context.kernels_loaded.is_set():
        return False
    with context.database.control.connect() as connection:
        step_ids = steps.list_due_steps(connection, limit=1)
    for step_id in step_ids:
        run_step(context, step_id)
    return bool(step_ids)


@contextmanager
def run_dispatcher(context: Context, broker: Broker) -> Iterator[None]:
    """Send due steps from a thread during the block, so that no caller waits for the broker."""
    with run_periodically(
        partial(_send_due_steps, context, broker), interval_seconds=None
    ) as context.wake_workers:
        yield


def resend_lost_steps(context: Context, broker: Broker) -> None:
    """Resend the steps whose lease has expired or whose message was lost."""
    with context.database.control.connect() as connection:
        sent_count, overdue_count = steps.count_sent_steps(connection)
    # If the queue holds as many messages as were sent, none is lost: the workers are busy.
    if overdue_count and broker.get_queue_length() < sent_count:
        with context.database.control.begin_write() as connection:
            steps.mark_overdue_unsent(connection)
    context.wake_workers()


def _send_due_steps(context: Context, broker: Broker) -> None:
    with context.database.control.begin_write() as connection:
        step_ids = steps.mark_steps_sent(
            connection, window=MAX_QUEUED_STEPS_PER_JOB, seconds=context.settings.lease_seconds / 4
        )
    broker.send_steps(step_ids)
