"""Per-process rate limiting of callers."""

import time
from collections import OrderedDict
from dataclasses import dataclass

MAX_CALLERS = 100_000


@dataclass
class _TokenBucket:
    tokens: float
    refilled_at: float
    reported_at: float = 0


class RateLimiter:
    """A token bucket per caller, with a capacity of one second. It is not thread-safe."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[str, _TokenBucket] = OrderedDict()

    def try_acquire(self, caller: str, rate: float) -> bool:
        """Take a token if one is available. The bucket gains `rate` tokens per second."""
        now, capacity = time.monotonic(), max(rate, 1)
        bucket = self._buckets.setdefault(caller, _TokenBucket(capacity, now))
        self._buckets.move_to_end(caller)
        if len(self._buckets) > MAX_CALLERS:
            self._buckets.popitem(last=False)
        bucket.tokens = min(capacity, bucket.tokens + (now - bucket.refilled_at) * rate)
        bucket.refilled_at = now
        acquired = bucket.tokens >= 1
        bucket.tokens -= acquired
        return acquired

    def should_report(self, caller: str) -> bool:
        """Return True at most once per second, so that rejections cannot flood the audit trail."""
        now, bucket = time.monotonic(), self._buckets[caller]
        if is_due := now - bucket.reported_at >= 1:
            bucket.reported_at = now
        return is_due
