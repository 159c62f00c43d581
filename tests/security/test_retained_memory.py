"""Reservations are checked against the memory that the process has left."""

import re
import subprocess
import sys

import pytest

from simfuse import memory_budget
from simfuse.errors import OverLimit, Unavailable
from simfuse.limits import MIB, Limits
from simfuse.memory_budget import MARGIN_BYTES, MemoryBudget, reserve_memory
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.servers import run_server_thread

RETENTION_SCRIPT = """
import resource
from simfuse.limits import MIB, Limits
from simfuse.memory_budget import MemoryBudget, reserve_memory
from simfuse.services.cache import Cache

resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
cache = Cache(1024 * MIB)
cache.get(("result",), lambda: bytes(600 * MIB))
with MemoryBudget(Limits(), cache.limit_excess, cache.reclaim_memory).open_scope():
    reserve_memory(100 * MIB, "a test")
    assert cache.peek(("result",)) is not None
    reserve_memory(600 * MIB, "a test")
    bytes(600 * MIB)
"""


class FakeProcess:
    """A process with 200 MiB for reservations, and nothing to reclaim."""

    def __init__(self):
        self.free_bytes = MARGIN_BYTES + 200 * MIB
        self.budget = MemoryBudget(Limits(), lambda _: None, lambda: None)


@pytest.fixture
def process(monkeypatch):
    process = FakeProcess()
    monkeypatch.setattr(memory_budget, "measure_free_bytes", lambda: process.free_bytes)
    return process


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    limits = {"max_working_memory_bytes": 40 * MIB, "max_response_values": 500_000}
    with run_server_thread(data=tmp_path_factory.mktemp("budget"), **limits) as api:
        yield api


@pytest.fixture(scope="module")
def distances_url(small_server):
    dataset = create_empty_dataset(small_server)
    rows = (f"p{n},e{e},series,0,{n}\n" for e in range(100) for n in range(3))
    content = "object,element,type,field,value\n" + "".join(rows)
    assert_success(post_csv(small_server, f"{dataset}/tuples", content))
    return compute_resource(small_server, dataset, "fusions", store="none") + "/distances"


def post_pairs(api, url, pair_count):
    return api.post(url, json={"pairs": [["p1", "p2"]] * pair_count})


def parse_max_pair_count(response):
    pattern = r"at most ([\d,]+) pairs"
    detail = assert_problem(response, code="over_limit", match=pattern)
    return int(re.search(pattern, detail)[1].replace(",", ""))


def test_cache_is_evicted_when_resource_limit_requires_it():
    subprocess.run([sys.executable, "-c", RETENTION_SCRIPT], check=True)


def test_retained_memory_reduces_capacity(process):
    with process.budget.open_scope():
        reserve_memory(150 * MIB, "a test")
    process.free_bytes -= 100 * MIB
    with process.budget.open_scope(), pytest.raises(OverLimit, match="has 104,857,600 left"):
        reserve_memory(150 * MIB, "a test")


@pytest.mark.parametrize("allocated_bytes", [0, 60 * MIB, 120 * MIB])
def test_reservation_counts_once_whether_allocated_or_not(process, allocated_bytes):
    with process.budget.open_scope():
        reserve_memory(120 * MIB, "a test")
        process.free_bytes -= allocated_bytes
        with process.budget.open_scope():
            reserve_memory(80 * MIB, "a test")
            with pytest.raises(Unavailable, match="Other requests and jobs"):
                reserve_memory(81 * MIB, "a test")


def test_small_scope_needs_no_free_memory(process):
    process.free_bytes = 0
    with process.budget.open_scope():
        reserve_memory(MIB, "a test")
        assert process.budget.reserved_bytes == MIB


def test_upload_reserves_its_staged_rows(api, dataset, process):
    process.free_bytes = MARGIN_BYTES + 120 * MIB
    series = [[time, 1] for time in range(2000)]
    body = {"objects": [{"id": f"p{n}", "elements": {"e": series}} for n in range(200)]}
    assert_problem(
        api.post(f"{dataset}/tuples", json=body), code="over_limit", match="the staged rows"
    )


@pytest.mark.parametrize("pair_count", [4000, 10_000])  # over the memory, and over the values
def test_suggested_pair_count_passes_both_limits(small_server, distances_url, pair_count):
    max_count = parse_max_pair_count(post_pairs(small_server, distances_url, pair_count))
    assert (
        len(assert_success(post_pairs(small_server, distances_url, max_count))["results"])
        == max_count
    )
    response = post_pairs(small_server, distances_url, max_count + 10)
    assert_problem(response, code="over_limit", match="the response")


def test_suggested_pair_count_fits_free_memory(small_server, distances_url, process):
    process.free_bytes = MARGIN_BYTES + 30 * MIB
    max_count = parse_max_pair_count(post_pairs(small_server, distances_url, 2800))
    assert (
        len(assert_success(post_pairs(small_server, distances_url, max_count))["results"])
        == max_count
    )


def test_rejected_pair_request_loads_no_fusion(small_server, distances_url):
    small_server.context.cache.clear()
    response = post_pairs(small_server, distances_url, 10_000)
    assert_problem(response, code="over_limit", match="1,090,000 values")
    assert small_server.context.cache.list_keys() == []
