"""Caches on objects that threads share."""

from collections.abc import Callable, Hashable
from functools import cached_property  # noqa: TID251
from threading import Lock, RLock
from typing import Any, Self, cast, overload
from weakref import WeakValueDictionary

# The locks are not stored on the instances, which scikit-learn copies and pickles.
_property_locks = WeakValueDictionary[tuple[int, str | None], RLock]()
_registry_lock = Lock()


class locked_cached_property[Value](cached_property[Value]):
    """A `cached_property` that is computed once: concurrent threads wait for the first."""

    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Value: ...
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Self | Value:
        with _registry_lock:
            lock = _property_locks.setdefault((id(instance), self.attrname), RLock())
        with lock:
            return super().__get__(instance, owner)


class BoundedCache[Value]:
    """A cache of up to `MAX_SIZE` values, which is emptied when it is full."""

    MAX_SIZE = 3

    def __init__(self) -> None:
        self._values: dict[Hashable, Value] = {}

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value of `key`, calling `compute` if it is not cached."""
        if (value := self._values.get(key)) is None:
            value = compute()
            if len(self._values) >= self.MAX_SIZE:
                self._values.clear()
            self._values[key] = value
        return value


class Memoizing:
    """Caches derived values on an immutable instance. `dataclasses.replace` drops the cache."""

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the result of `compute`, cached under `key`. Callers must not modify it."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])

    @locked_cached_property
    def _cache(self) -> dict[Hashable, Any]:
        return {}
