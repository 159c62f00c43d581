"""The memory that each element retains adds up, even where one element fits in the budget."""

import pytest

from tests.support.api_requests import assert_success, create_empty_dataset, post_csv
from tests.support.servers import run_server_thread


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("budget")
    with run_server_thread(data=data_directory, max_working_memory_bytes=40 * 2**20) as api:
        yield api


def build_notes(name):
    notes = (" ".join(f"{n}x{word:x}" for word in range(5000)) for n in range(8))
    rows = (f"p{n},{name},text,{note}\n" for n, note in enumerate(notes))
    return "object,element,type,value\n" + "".join(rows)


def build_unaligned_channels(name):
    rows = (f"p{n % 101},{name},{n},{n % 7},c{n % 100}\n" for n in range(7000))
    return "object,element,time,value,channel\n" + "".join(rows)


@pytest.mark.parametrize(
    ("build_table", "cause"),
    [(build_notes, "the words of a text element"), (build_unaligned_channels, "aligned channels")],
)
def test_reservations_of_elements_add_up(small_server, build_table, cause):
    dataset = create_empty_dataset(small_server)
    for number in range(4):
        assert_success(post_csv(small_server, f"{dataset}/tuples", build_table(f"e{number}")))

    def run_fusion(**spec):
        body = {"store": "none", **spec}
        return assert_success(
            small_server.post(f"{dataset}/fusions", json=body, params={"wait": 300})
        )

    assert run_fusion(weights={"e1": 0, "e2": 0, "e3": 0})["status"] == "succeeded"
    error = run_fusion()["error"]
    assert (error["code"], error["limit"]) == ("over_limit", "SIMFUSE_MAX_WORKING_MEMORY_BYTES")
    assert cause in error["detail"]
