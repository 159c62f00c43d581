"""Share a process's working memory among its requests and job steps.

Code that is about to allocate in proportion to its input calls `reserve_memory` first, because a
failed allocation in native code, or the kernel's OOM killer, ends the whole process.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Lock

from simfuse.errors import OverLimit, Unavailable
from simfuse.limits import MIB, Limits
from simfuse.memory_limit import measure_free_bytes

# A scope that needs no more than this is admitted even when the others use the whole budget.
SMALL_SCOPE_BYTES = 16 * MIB
MARGIN_BYTES = 64 * MIB  # stays free for small scopes, new threads and errors of estimates
BYTES_PER_RESPONSE_VALUE = 100  # a Python object, its dictionary entry and its JSON
_SETTING = "max_working_memory_bytes"
_RESPONSE_PURPOSE = "the response"


@dataclass
class MemoryBudget:
    """The reservations of one process.

    They add up to at most `max_working_memory_bytes`, and to at most `capacity_bytes`, which is
    what the process's limit leaves after the memory that the process retains between requests.
    """

    limits: Limits
    on_reserve: Callable[[int], None]  # gets the bytes that are still unreserved
    reclaim_memory: Callable[[], None]  # frees retained memory, such as cached results
    reserved_bytes: int = 0
    capacity_bytes: int = 0
    lock: Lock = field(default_factory=Lock)

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        """Charge `reserve_memory` calls in this context to the budget, until the block ends."""
        scope = _Scope(self)
        token = _SCOPE.set(scope)
        try:
            yield
        finally:
            _SCOPE.reset(token)
            scope.close()

    def update_capacity(self) -> None:
        """Measure the free memory, and correct `capacity_bytes`. The caller holds `lock`.

        Between none and all of `reserved_bytes` is allocated already, which bounds the capacity.
        Within those bounds, a change of the free memory is attributed to the reservations.
        """
        free_bytes = measure_free_bytes() - MARGIN_BYTES
        upper_bound = free_bytes + self.reserved_bytes
        self.capacity_bytes = min(max(self.capacity_bytes, free_bytes), upper_bound)

    def ensure_capacity(self, byte_count: int) -> None:
        """Reclaim retained memory if the capacity lacks `byte_count` unreserved bytes."""
        with self.lock:
            self.update_capacity()
            if self.reserved_bytes + byte_count <= self.capacity_bytes:
                return
        previous_free_bytes = measure_free_bytes()
        self.reclaim_memory()
        with self.lock:
            self.capacity_bytes += max(0, measure_free_bytes() - previous_free_bytes)
            self.update_capacity()


class _CapacityExceeded(OverLimit):
    """A scope is within `max_working_memory_bytes`, but exceeds the measured capacity."""


@dataclass
class _Scope:
    """The reservations of one request or job step."""

    budget: MemoryBudget
    bytes_by_purpose: dict[tuple[str, Hashable], int] = field(default_factory=dict)
    reserved_bytes: int = 0
    is_closed: bool = False

    def reserve(self, byte_count: int, purpose: str, key: Hashable) -> None:
        budget = self.budget
        increase = self.check_limit(byte_count, purpose, key)
        if increase <= 0 or self.is_closed:
            return
        if self.reserved_bytes + increase > SMALL_SCOPE_BYTES:
            budget.ensure_capacity(increase)
        with budget.lock:
            increase = self.check_limit(byte_count, purpose, key)  # threads can share a scope
            if increase <= 0 or self.is_closed:
                return
            if is_large := self.reserved_bytes + increase > SMALL_SCOPE_BYTES:
                self._check_availability(increase, purpose)
            budget.reserved_bytes += increase
            self.reserved_bytes += increase
            self.bytes_by_purpose[purpose, key] = byte_count
            unreserved_bytes = budget.limits.max_working_memory_bytes - budget.reserved_bytes
        if is_large:
            budget.on_reserve(unreserved_bytes)

    def check_limit(self, byte_count: int, purpose: str, key: Hashable) -> int:
        """Check a reservation against `max_working_memory_bytes`. Return the bytes it adds."""
        increase = byte_count - self.bytes_by_purpose.get((purpose, key), 0)
        if increase > 0 and not self.is_closed:
            message = f"There is not enough memory for {purpose}: about {{}} bytes are needed"
            self.budget.limits.check_limit(_SETTING, self.reserved_bytes + increase, message)
        return increase

    def _check_availability(self, increase: int, purpose: str) -> None:
        budget, scope_bytes = self.budget, self.reserved_bytes + increase
        available_bytes = min(budget.limits.max_working_memory_bytes, budget.capacity_bytes)
        if budget.reserved_bytes + increase <= available_bytes:
            return
        other_bytes = budget.reserved_bytes - self.reserved_bytes
        if scope_bytes > available_bytes and other_bytes <= SMALL_SCOPE_BYTES:
            raise _CapacityExceeded(
                f"There is not enough memory for {purpose}: about {scope_bytes:,} bytes are "
                f"needed, and the process has {max(0, available_bytes):,} left. "
                "Use less data, or raise the process's memory limit.",
                limit=f"SIMFUSE_{_SETTING.upper()}",
            )
        raise Unavailable(f"Other requests and jobs are using the memory for {purpose}. Try again.")

    def release(self, purpose: str) -> None:
        with self.budget.lock:
            if not self.is_closed:
                byte_count = self.bytes_by_purpose.pop((purpose, None), 0)
                self.reserved_bytes -= byte_count
                self.budget.reserved_bytes -= byte_count

    def close(self) -> None:
        with self.budget.lock:
            self.budget.reserved_bytes -= self.reserved_bytes
            self.is_closed = True


_SCOPE: ContextVar[_Scope | None] = ContextVar("memory_scope", default=None)


def reserve_memory(byte_count: float, purpose: str, *, key: Hashable = None) -> None:
    """Reserve memory until the current request or job step ends. The library has no budget.

    `purpose` is a noun phrase for the error message, without ids or values. Reservations with one
    `purpose` and `key` are assumed to reuse their memory, so the largest counts; others add up.

    Raises `OverLimit` if the scope alone exceeds the budget or the memory that the process has
    left, and `Unavailable` if it does so only together with other scopes.
    """
    if (scope := _SCOPE.get()) is not None:
        scope.reserve(int(byte_count), purpose, key)


def release_memory(purpose: str) -> None:
    """Release the current scope's reservation for `purpose`, whose memory has been freed."""
    if (scope := _SCOPE.get()) is not None:
        scope.release(purpose)


def fit_batch_size(max_row_count: int, row_bytes: int, *, budget_fraction: float) -> int:
    """Return the rows that fit in `budget_fraction` of the budget, at most `max_row_count`."""
    if (scope := _SCOPE.get()) is None:
        return max_row_count
    byte_count = int(scope.budget.limits.max_working_memory_bytes * budget_fraction)
    return max(1, min(max_row_count, byte_count // row_bytes))


def reserve_response(
    limits: Limits,
    item_count: int,
    keys: Sequence[str],
    *,
    item_name: str | None = None,
    dry_run: bool = False,
) -> None:
    """Check and reserve a response of `item_count` items, each with one value for every key.

    With `item_name`, a plural noun, the error states how many items pass every check. With
    `dry_run`, the limits are checked and nothing is reserved.
    """
    item_bytes = len(keys) * BYTES_PER_RESPONSE_VALUE + 2 * len("".join(keys).encode())
    scope = _SCOPE.get()
    try:
        message = "The response would have {} values"
        limits.check_limit("max_response_values", item_count * len(keys), message)
        if scope is not None:
            apply_reservation = scope.check_limit if dry_run else scope.reserve
            apply_reservation(item_count * item_bytes, _RESPONSE_PURPOSE, None)
    except OverLimit as error:
        if item_name is None or scope is None:
            raise
        available_bytes = limits.max_working_memory_bytes
        if isinstance(error, _CapacityExceeded):  # the next measurement may be lower
            available_bytes = max(0, scope.budget.capacity_bytes - SMALL_SCOPE_BYTES)
        # The scope's earlier reservations are for the request's body, which shrinks in proportion.
        item_bytes += scope.reserved_bytes // item_count + 1
        max_count = min(limits.max_response_values // len(keys), available_bytes // item_bytes)
        detail = f"{error.detail} Send at most {max_count:,} {item_name} in one request."
        raise OverLimit(detail, **error.extra) from None
