"""An LRU cache of loaded artifacts, bounded by their size."""

import gc
from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock, RLock
from typing import Any, cast
from weakref import WeakValueDictionary

from simfuse.allocator import release_freed_memory

# The size counted for a small value or one without `nbytes`, which bounds the number of entries.
MIN_ENTRY_BYTES = 32 * 2**20


class Cache:
    """A thread-safe cache. Keys start with a job id and directory, or a dataset id and revision.

    The newest entry is retained whatever its size, until requests or jobs need the memory.
    """

    def __init__(self, budget_bytes: int) -> None:
        self._budget_bytes = budget_bytes
        self._entries: OrderedDict[tuple[Hashable, ...], tuple[Any, int]] = OrderedDict()
        self._load_locks: WeakValueDictionary[Hashable, RLock] = WeakValueDictionary()
        self._lock = Lock()

    def get[Value](self, key: tuple[Hashable, ...], load: Callable[[], Value]) -> Value:
        """Return the value of `key`, calling `load` if it is not cached."""
        with self._lock:
            load_lock = self._load_locks.setdefault(key, RLock())
        with load_lock:  # concurrent requests for one key share one load
            if (value := self.peek(key)) is None:
                self._add_entry(key, value := load())
            return cast(Value, value)

    def peek(self, key: tuple[Hashable, ...]) -> Any:
        """Return the value of `key` if it is cached, or None."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def list_keys(self) -> list[tuple[Hashable, ...]]:
        """Return the cached keys, least recently used first."""
        with self._lock:
            return list(self._entries)

    def evict_key(self, key: tuple[Hashable, ...]) -> None:
        """Evict the entry of `key`, if there is one."""
        with self._lock:
            self._entries.pop(key, None)

    def evict_job(self, job_id: str) -> None:
        """Evict every entry of the job."""
        for key in self.list_keys():
            if key[0] == job_id:
                self.evict_key(key)

    def clear(self) -> None:
        """Evict every entry."""
        with self._lock:
            self._entries.clear()

    def reclaim_memory(self) -> None:
        """Evict every entry, and return the freed memory to the system."""
        self.clear()
        gc.collect()
        release_freed_memory()

    def limit_excess(self, excess_bytes: int) -> None:
        """Evict an entry that exceeds the whole budget by more than `excess_bytes`."""
        with self._lock:
            if self._sum_sizes() > self._budget_bytes + excess_bytes:
                self._entries.clear()

    def _add_entry(self, key: tuple[Hashable, ...], value: Any) -> None:
        size = max(getattr(value, "nbytes", 0), MIN_ENTRY_BYTES)
        with self._lock:
            while self._entries and size + self._sum_sizes() > self._budget_bytes:
                self._entries.popitem(last=False)
            self._entries[key] = (value, size)

    def _sum_sizes(self) -> int:
        return sum(size for _, size in self._entries.values())
