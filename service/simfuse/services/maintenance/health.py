"""Readiness checks of a server or worker."""

from collections.abc import Callable
from functools import partial

import structlog

from simfuse.errors import Misconfigured, Unavailable
from simfuse.services.context import Context
from simfuse.store.blobs.local import StorageAccessError
from simfuse.store.control import jobs


def create_readiness_checks(context: Context) -> dict[str, Callable[[], bool]]:
    """Return, by component name, a function that returns whether that component is ready."""
    store_probes: dict[str, Callable[[], object]] = {
        "database": partial(_read_job_table, context),
        "storage": context.storage.check_access,
    }
    if context.broker is not None:
        store_probes["broker"] = context.broker.get_queue_length
    store_checks = {name: partial(_run_probe, name, probe) for name, probe in store_probes.items()}
    return {"kernels": context.kernels_loaded.is_set, **store_checks}


def validate_stores(context: Context) -> None:
    """Raise `Misconfigured` for a wrong bucket or broker certificate. An outage is tolerated."""
    try:
        context.storage.check_access()
    except StorageAccessError as error:
        raise Misconfigured(error.detail) from None
    except Unavailable, OSError:
        pass  # the readiness probe reports it
    if context.broker is not None:
        context.broker.validate_certificate()


def _read_job_table(context: Context) -> None:
    with context.database.control.connect() as connection:
        jobs.list_ids(connection, limit=1)


def _run_probe(name: str, probe: Callable[[], object]) -> bool:
    try:
        probe()
    except Exception as error:
        structlog.get_logger().warning("not ready", check=name, cause=type(error).__name__)
        return False
    return True
