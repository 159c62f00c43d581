"""Run a function periodically on background threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from simfuse.logs import log_failure

JOIN_TIMEOUT_SECONDS = 5


@contextmanager
def run_periodically(
    task: Callable[[], object], *, interval_seconds: float | None, thread_count: int = 1
) -> Iterator[Callable[[], None]]:
    """Call `task` at once, after each pause of `interval_seconds`, and when woken.

    Yields the function that wakes the threads. There is no pause after a call that returns a true
    value, and an exception is logged without ending its thread.
    """
    stopped = Event()
    wake_events = [Event() for _ in range(thread_count)]

    def run_loop(wake_event: Event) -> None:
        while not stopped.is_set():
            wake_event.clear()
            try:
                if task():
                    continue
            except Exception as error:
                log_failure("background work failed", error)
            if not stopped.is_set():
                wake_event.wait(interval_seconds)

    def wake_threads() -> None:
        for wake_event in wake_events:
            wake_event.set()

    worker_threads = [
        Thread(target=run_loop, args=(wake_event,), daemon=True) for wake_event in wake_events
    ]
    for thread in worker_threads:
        thread.start()
    try:
        yield wake_threads
    finally:
        stopped.set()
        wake_threads()
        for thread in worker_threads:
            thread.join(JOIN_TIMEOUT_SECONDS)
