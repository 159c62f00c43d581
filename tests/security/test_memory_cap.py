"""Large inputs, one after another, on a server whose memory is capped at 1.5 GB.

Whether an input is processed or refused depends on what the process retains from the earlier ones.
"""

import json

import numpy as np
import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.datasets.basic import create_basic_dataset
from tests.support.servers import SIMFUSE_COMMAND, run_server_process
from tests.support.stores import find_program


@pytest.fixture(scope="module")
def capped_server(tmp_path_factory):
    command = (find_program("prlimit"), "--data=1500000000", *SIMFUSE_COMMAND)
    with run_server_process(tmp_path_factory.mktemp("capped"), command=command, threads=2) as api:
        yield api


def assert_memory_refusal(api, problem):
    """Assert that `problem` names the memory limit, and that the server still computes."""
    assert (problem["code"], problem["limit"]) == ("over_limit", "SIMFUSE_MAX_WORKING_MEMORY_BYTES")
    compute_resource(api, create_basic_dataset(api), "fusions")


def test_pairs_times_elements_over_limit_is_refused(capped_server):
    api, random = capped_server, np.random.default_rng(0)
    dataset = create_empty_dataset(api)
    rows = [
        f"o{owner},s{series},0,{random.normal():.3f}"
        for series in range(2000)
        for owner in ((series + offset) % 400 for offset in (0, 1, 2))
    ]
    assert_success(
        post_csv(api, f"{dataset}/tuples", "\n".join(["object,element,field,value", *rows]))
    )
    fusion = compute_resource(api, dataset, "fusions", store="none")
    pairs = [[f"o{a}", f"o{b}"] for a, b in random.integers(400, size=(100_000, 2))]
    response = api.post(f"{fusion}/distances", json={"pairs": pairs})
    assert_problem(response, code="over_limit", match="SIMFUSE_MAX_RESPONSE_VALUES")
    assert (
        len(assert_success(api.post(f"{fusion}/distances", json={"pairs": pairs[:10]}))["results"])
        == 10
    )


def test_300_notes_of_40000_words_are_fused_or_refused(capped_server):
    api, random = capped_server, np.random.default_rng(0)
    dataset, vocabulary = (
        create_empty_dataset(api),
        np.array([f"w{n:x}" for n in range(60_000)], object),
    )
    rows = [
        f"n{owner},note,text,{' '.join(random.choice(vocabulary, 40_000))}" for owner in range(300)
    ]
    assert_success(
        post_csv(api, f"{dataset}/tuples", "\n".join(["object,element,type,value", *rows]))
    )
    response = api.post(f"{dataset}/fusions", json={"store": "none"}, params={"wait": 600})
    fusion = assert_success(response)
    if fusion["error"] is not None:
        assert_memory_refusal(api, fusion["error"])
        return
    response = api.get(f"{dataset}/fusions/{fusion['id']}/neighbors", params={"object": "n0"})
    assert len(assert_success(response)["neighbors"]) == 10


def test_131_mb_of_long_series_in_json_are_read_or_refused(capped_server):
    api = capped_server
    values = (np.random.default_rng(0).random(100_000) * 100).tolist()
    series = json.dumps(list(enumerate(values)), separators=(",", ":"))
    object_count = 131_000_000 // len(series)
    objects = (f'{{"id":"p{n}","elements":{{"hr":{series}}}}}' for n in range(object_count))
    response = api.post(
        f"{create_empty_dataset(api)}/tuples",
        content=f'{{"objects":[{",".join(objects)}]}}',
        headers={"Content-Type": "application/json"},
    )
    if response.status_code == 422:
        assert_memory_refusal(api, response.json())
    else:
        assert assert_success(response)["stored"] == object_count * len(values)
