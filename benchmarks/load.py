"""Many clients read for a minute while uploads and fusions run. Then a patient is erased.

A peak shows what the work needs, and a leak shows in what the server holds at rest afterwards.
Memory at rest leaves out the pages of mapped files, which the system can take back.
"""

import asyncio
import random
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event
from urllib.parse import quote

import httpx
import psutil

from benchmarks.harness import SET_A, SET_B, Row, sample_memory_megabytes, start_server
from tests.support.access import create_key
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)

CLIENT_COUNT = 64
DURATION_SECONDS = 60
WARMUP_SECONDS = 5
IDLE_SECONDS = 6  # three rounds of housekeeping
ROUNDS = 3


def run(duration_seconds: float = DURATION_SECONDS) -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    with start_server(warm_up=True) as api, ThreadPoolExecutor(1) as background:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
        fusion = compute_resource(api, dataset, "fusions", store="fused")
        ids = assert_success(api.get(f"{fusion}/objects"))["ids"]
        keys = [create_key(api, "read", [dataset])[1] for _ in range(CLIENT_COUNT)]
        write_dataset, stop_event = create_empty_dataset(api), Event()
        create_read_load = partial(_ReadLoad, str(api.base_url), dataset, fusion, ids)
        # The same work once before, so that all code is loaded and every pool is full.
        asyncio.run(create_read_load(WARMUP_SECONDS).run_clients(keys))
        _write_rounds(api, write_dataset)
        idle_usage = {"before": _measure_idle_usage(api)}
        with sample_memory_megabytes(api.process.pid) as memory:
            writer = background.submit(_write_until, api, write_dataset, stop_event)
            try:
                asyncio.run((reads := create_read_load(duration_seconds)).run_clients(keys))
            finally:
                stop_event.set()
            rounds = writer.result()
        idle_usage["after it"] = _measure_idle_usage(api)
        _write_rounds(api, write_dataset)
        idle_usage[f"after {ROUNDS} more rounds"] = _measure_idle_usage(api)
        start = time.perf_counter()
        assert_success(api.delete(f"{dataset}/objects/{ids[0]}"))
        assert_success(api.get(f"{fusion}/neighbors", params={"object": ids[1]}))
        redaction_seconds = time.perf_counter() - start
        state = assert_success(api.get(f"{dataset}/erasures/{ids[0]}", params={"wait": 600}))
        purge_seconds = time.perf_counter() - start
        assert state["status"] == "succeeded"

    title = f"{CLIENT_COUNT} clients for {duration_seconds:g} s"
    errors = reads.outcomes.total() - reads.outcomes[200]
    yield Row(f"{title}: reads answered", reads.outcomes[200] / duration_seconds, "a second")
    yield Row(f"{title}: errors", errors, "requests", target="0")
    yield Row(f"{title}: median latency", statistics.median(reads.latencies))
    yield Row(f"{title}: 99th percentile", statistics.quantiles(reads.latencies, n=100)[-1])
    yield Row(f"{title}: uploads of 1.76M rows meanwhile, each then fused", rounds, "rounds")
    yield Row(f"{title}: peak memory", max(memory), "MB")
    for phase, (megabytes, _) in idle_usage.items():
        yield Row(f"{title}: memory at rest, {phase}", megabytes, "MB", target="flat")
    for phase, (_, files) in idle_usage.items():
        yield Row(f"{title}: open files at rest, {phase}", files, "files", target="flat")
    yield Row("Erase a patient of 4,000, and read the fusion without them", redaction_seconds)
    yield Row("Until the bytes are gone from a fusion and a database of 3.5M rows", purge_seconds)
    assert not errors, reads.outcomes


def _measure_idle_usage(api: httpx.Client) -> tuple[float, int]:
    """Return the idle server's private megabytes and file descriptor count."""
    time.sleep(IDLE_SECONDS)
    process = psutil.Process(api.process.pid)
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6, process.num_fds()


def _write_once(api: httpx.Client, dataset: str) -> None:
    """Replace the data and fuse it. The work is constant, so memory must not grow."""
    for element in assert_success(api.get(dataset))["elements"]:
        assert_success(api.delete(f"{dataset}/elements/{element['name']}"))
    assert_success(post_csv(api, f"{dataset}/tuples", SET_B))
    assert_success(api.delete(compute_resource(api, dataset, "fusions", store="fused")))


def _write_rounds(api: httpx.Client, dataset: str) -> None:
    for _ in range(ROUNDS):
        _write_once(api, dataset)


def _write_until(api: httpx.Client, dataset: str, stop_event: Event) -> int:
    rounds = 0
    while not stop_event.is_set():
        rounds += 1
        _write_once(api, dataset)
    return rounds


class _ReadLoad:
    """Clients that each have a key and a connection, and send requests without a pause."""

    def __init__(
        self, url: str, dataset: str, fusion: str, ids: Sequence[str], duration_seconds: float
    ) -> None:
        self.url, self.dataset, self.fusion, self.ids = url, dataset, fusion, ids
        self.end = time.monotonic() + duration_seconds
        self.outcomes: Counter[int | str] = Counter()
        self.latencies: list[float] = []

    async def run_clients(self, keys: Sequence[dict[str, str]]) -> None:
        await asyncio.gather(*(self._run_client(index, key) for index, key in enumerate(keys)))

    async def _run_client(self, index: int, key: dict[str, str]) -> None:
        rng = random.Random(index)
        # Plain HTTP: `verify` would only load the certificates once for each client.
        options = {"base_url": self.url, "headers": key, "timeout": 60, "verify": False}
        async with httpx.AsyncClient(**options) as client:
            while (start := time.monotonic()) < self.end:
                try:
                    self.outcomes[(await client.get(self._choose_path(rng))).status_code] += 1
                except httpx.TransportError as error:
                    self.outcomes[type(error).__name__] += 1
                self.latencies.append(time.monotonic() - start)

    def _choose_path(self, rng: random.Random) -> str:
        a, b = map(quote, rng.sample(self.ids, 2))
        paths = [
            f"{self.fusion}/distance?a={a}&b={b}",
            f"{self.fusion}/neighbors?object={a}",
            f"{self.dataset}/objects/{a}",
        ]
        return rng.choices(paths, weights=[6, 3, 1])[0]
