"""The decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit

from simfuse.core.utils.kernel_cache import KernelCache


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial function that releases the GIL; tiles supply the parallelism.

    `parallel` aborts the process under threads or after a fork, and `fastmath` deletes NaN checks.
    """
    dispatcher = njit(nogil=True, error_model="numpy")(function)
    dispatcher._cache = KernelCache(dispatcher)  # `cache=True` sets this to numba's own class
    return cast(Function, dispatcher)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper into each kernel that calls it."""
    return cast(Function, njit(inline="always", error_model="numpy")(function))
