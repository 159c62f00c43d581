"""Shared route dependencies: query models, long polling and the pool that runs writes."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Annotated, Any
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid
from simfuse.services.context import Context
from simfuse.store.control.jobs import ACTIVE_STATUSES
from simfuse.store.data.datasets import DatasetLocked, lock_without_waiting


def depend_on_query_model(model: type[Model]) -> Any:
    """Return a dependency that builds `model` from query parameters.

    Unlike FastAPI's query models, it can be combined with a route's other query parameters.
    """

    async def build_model(**parameters: Any) -> Model:
        try:
            return model(**{name: value for name, value in parameters.items() if value is not None})
        except ValidationError as error:
            raise Invalid.from_validation_errors(error.errors(), "query") from None

    build_model.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=Annotated[field.annotation, Query(description=field.description)],
            )
            for name, field in model.model_fields.items()
        ]
    )
    return Depends(build_model)


LOCK_RETRY_SECONDS = 0.1

Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the job to finish")]


async def wait_while_active(
    context: Context, get_status: Callable[[], str], timeout_seconds: float
) -> None:
    """Wait until `get_status()` is final, the timeout expires or the server stops.

    The job may run in any process, so this polls the database. It holds no thread between polls.
    """
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < timeout_seconds:
        if await run_in_threadpool(get_status) not in ACTIVE_STATUSES or context.stopping.is_set():
            break
        await asyncio.sleep(min(0.005 + elapsed / 100, 0.25))


class WriterPool:
    """A pool of dedicated threads for writes, so that they never delay reads.

    A write that waits for its dataset holds none of the `slot_count` slots.
    """

    def __init__(self, slot_count: int) -> None:
        self._slots = CapacityLimiter(slot_count)
        # Polling alone could starve behind another server's continuous writes, so one write at a
        # time may wait in the database's lock queue.
        self._blocking_slot = CapacityLimiter(1)
        self._dataset_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run_write[Result](self, dataset: str, write: Callable[[], Result]) -> Result:
        """Run `write`, which must be repeatable up to its `datasets.lock`."""
        async with self._dataset_locks.setdefault(dataset, asyncio.Lock()):
            while True:
                with suppress(DatasetLocked), lock_without_waiting():
                    return await to_thread.run_sync(write, limiter=self._slots)
                if self._blocking_slot.available_tokens:
                    return await to_thread.run_sync(write, limiter=self._blocking_slot)
                await asyncio.sleep(LOCK_RETRY_SECONDS)


async def run_in_writer_pool[Result](request: Request, write: Callable[[], Result]) -> Result:
    """Run a write after the earlier writes to the dataset in the request's path."""
    writers: WriterPool = request.app.state.writers
    return await writers.run_write(request.path_params["dataset"], write)
