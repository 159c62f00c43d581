"""Cache the data that planning has read, so that the job need not read it again."""

from collections.abc import Callable, Hashable

from simfuse.core.utils.base_model import Model
from simfuse.services.context import Context
from simfuse.services.jobs.job_type import Step
from simfuse.store.data import datasets


def cache_plan_input(
    context: Context, dataset_id: str, revision: int, spec: Model, plan_input: object
) -> None:
    """Cache `plan_input`, which was read from `revision` to plan `spec`."""
    context.cache.get(_build_cache_key(dataset_id, revision, spec), lambda: plan_input)


def pop_plan_input[Value](
    step: Step, spec: Model, read: Callable[[], tuple[int, Value]]
) -> tuple[int, Value]:
    """Return the dataset's revision and the cached input, and evict that.

    If another process planned the job, or the dataset has changed, returns `read()` instead.
    """
    context, dataset_id = step.context, step.job.dataset_id
    with context.database.data.connect() as connection:
        revision = datasets.get_dataset_by_id(connection, dataset_id).revision
    key = _build_cache_key(dataset_id, revision, spec)
    plan_input = context.cache.peek(key)
    context.cache.evict_key(key)
    return read() if plan_input is None else (revision, plan_input)


def _build_cache_key(dataset_id: str, revision: int, spec: Model) -> tuple[Hashable, ...]:
    return dataset_id, revision, type(spec), spec.model_dump_json()
