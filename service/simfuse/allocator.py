"""Configure the process's allocators and garbage collector, and return freed memory."""

import ctypes
import gc
import os
import platform

from simfuse.memory_limit import get_resource_limits

MMAP_THRESHOLD_BYTES = 2**20
MAX_ARENAS = 2
GC_THRESHOLD_OBJECTS = 20_000

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def limit_malloc_arenas() -> None:
    """Limit glibc to `MAX_ARENAS` arenas. Call this before any thread starts.

    By default each thread gets an arena, whose free top `malloc_trim` does not release.
    """
    if _GLIBC is not None and "MALLOC_ARENA_MAX" not in os.environ:
        _GLIBC.mallopt(_M_ARENA_MAX, MAX_ARENAS)


def configure_glibc_allocator() -> None:
    """Make glibc unmap large freed blocks if a resource limit counts them.

    By default, blocks of up to 32 MiB come from heaps, which stay mapped after trimming.
    """
    if _GLIBC is not None and get_resource_limits():
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2 * MMAP_THRESHOLD_BYTES)


def configure_polars_allocator() -> None:
    """Make polars unmap freed pages if a resource limit counts them. Call before its import."""
    if get_resource_limits():
        os.environ.setdefault("_RJEM_MALLOC_CONF", "retain:false,dirty_decay_ms:0,muzzy_decay_ms:0")


def configure_garbage_collector() -> None:
    """Raise the collection threshold. At the default, collection is a third of JSON parsing."""
    gc.set_threshold(GC_THRESHOLD_OBJECTS)


def release_freed_memory() -> None:
    """Return free heap pages to the system. glibc retains those below an allocated block."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(ctypes.c_size_t(0))
