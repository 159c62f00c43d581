"""Run work on all cores. Kernels release the GIL, so threads are sufficient."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int | None = None
) -> list[Result]:
    """Return `function(item)` for each item, in order; by default with one thread per core."""
    if len(items) < 2 or thread_count == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count or get_core_count()) as pool:
        return list(pool.map(function, items))
