"""Aligned memory for SIMD: a load that crosses two cache lines costs twice as much."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simfuse.core.utils.jit import kernel

CACHE_LINE_BYTES = 64


@kernel
def allocate_aligned(like: NDArray[Any], size: int) -> NDArray[Any]:
    """Return zeros of shape (size,) with the dtype of `like`, starting on a cache line."""
    buffer = np.zeros(size + CACHE_LINE_BYTES, like.dtype)
    offset = -np.intp(buffer.ctypes.data) % CACHE_LINE_BYTES // like.itemsize
    return buffer[offset : offset + size]
