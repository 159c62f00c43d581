"""Find how much memory this process can use, and divide it."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

# Libraries, compiled kernels, thread stacks and the allocators' unused pages.
BASELINE_BYTES = 640 * 2**20
CACHE_FRACTION = 0.25
_STATM_PATH = Path("/proc/self/statm")


def get_memory_limit() -> int:
    """Return the smallest of physical memory, the resource limits and the cgroup limits."""
    return min([_get_resident_limit(), *get_resource_limits()])


def measure_free_bytes() -> int:
    """Return the bytes that this process can allocate before it reaches one of its limits.

    Each limit is compared with the usage that it counts. Only Linux reports that usage.
    """
    if not _STATM_PATH.exists():
        return get_memory_limit()
    mapped_bytes, resident_bytes, file_bytes, _, _, data_bytes, _ = (
        int(page_count) * resource.getpagesize() for page_count in _STATM_PATH.read_bytes().split()
    )
    free_bytes = _get_resident_limit() - (resident_bytes - file_bytes)
    for kind, usage in ((resource.RLIMIT_DATA, data_bytes), (resource.RLIMIT_AS, mapped_bytes)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free_bytes = min(free_bytes, limit - usage)
    return free_bytes


def get_resource_limits() -> list[int]:
    """Return the limits on mapped memory that are set, as by `ulimit -d` or `ulimit -v`."""
    soft_limits = [resource.getrlimit(n)[0] for n in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    return [limit for limit in soft_limits if limit != resource.RLIM_INFINITY]


def get_default_cache_bytes() -> int:
    """Return the memory for cached results."""
    return min(2 * 2**30, int(CACHE_FRACTION * _get_usable_bytes()))


def get_default_working_bytes() -> int:
    """Return the memory for the requests and job steps that are in progress."""
    return _get_usable_bytes() - get_default_cache_bytes()


def read_cgroup_limits(root: Path) -> Iterator[int]:
    """Yield the memory limits of this process's cgroup (v1 or v2) and of its ancestors."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents):
            # A container mounts only its own subtree, and "max" means no limit.
            with suppress(OSError, ValueError):
                yield int(
                    (root / "sys/fs/cgroup" / controllers / directory / file_name).read_text()
                )


@cache
def _get_resident_limit() -> int:
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical_bytes, *read_cgroup_limits(Path("/"))])


def _get_usable_bytes() -> int:
    limit = get_memory_limit()
    return max(limit - BASELINE_BYTES, limit // 4)
