"""The life cycle of a fusion: validation of its spec, reuse, names, cancellation and deletion."""

import re
from threading import Event

import numpy as np
import pytest

from simfuse.services.fusions import stages
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets.randomized import HEADER
from tests.support.servers import wait_until


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"weights": {"typo": 1}}, "'typo' is unknown"),
        ({"weights": {"died": 1}}, "label"),
        ({"weights": {"s": 0, "r": 0}}, "weight 0"),
        ({"weights": {"s": -1}}, "weights.s"),
        ({"only": []}, "nothing to fuse"),
        ({"elements": {"s": {"bend": 1}}}, "elements.s.bend"),
        ({"time": {"from": 5, "to": 1}}, "after"),
        ({"time": {"to": "PT48H"}}, "index"),
        ({"time": {"index": "nowhere.date"}}, "no structured element"),
        ({"objects": ["a", "nobody"]}, "'nobody'"),
        ({"learn_weights": "s"}, "not a label"),
        ({"learn_weights": "died"}, "two classes or more"),
        ({"objects": []}, "at least one"),
        ({"elements": {"r": {"weights": {"aeg": 2}}}}, "'aeg'"),
        ({"elements": {"r": {"weights": {"age": 0}}}}, "weight 0"),
        ({"time": {"index": "r.age"}, "only": ["r"]}, "holds dates"),
        ({"time": {"index": "r.typo"}, "only": ["r"]}, "holds dates"),
        ({"min_coverage": 0.9, "only": ["r"]}, "coverage"),
        ({"follow": True}, "name"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_invalid_spec_is_rejected(api, small_dataset, spec, cause):
    assert_problem(
        api.post(f"{small_dataset}/fusions", json=spec),
        code="invalid_input",
        match=re.escape(cause),
    )
    assert assert_success(api.get(f"{small_dataset}/fusions"))["items"] == []


def test_empty_dataset_is_rejected(api, dataset):
    assert_problem(api.post(f"{dataset}/fusions", json={}), code="invalid_input", match="empty")


def test_single_object_is_fused(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "a,s,0,1"))
    fusion = compute_resource(api, dataset, "fusions")
    assert fetch_matrix(api, fusion).tolist() == [[0]]
    assert assert_success(api.get(f"{fusion}/neighbors?object=a"))["neighbors"] == []


def test_only_objects_and_time_restrict_fusion(api, small_dataset):
    fusion = compute_resource(
        api, small_dataset, "fusions", only=["s"], objects=["b", "a"], time={"to": 10}
    )
    assert assert_success(api.get(f"{fusion}/objects"))["ids"] == ["a", "b"]
    assert assert_success(api.get(f"{fusion}/distance?a=a&b=b"))["elements"] == {"s": 0}


def test_min_coverage_excludes_sparse_elements(api, small_dataset):
    result = assert_success(
        api.get(compute_resource(api, small_dataset, "fusions", min_coverage=0.7))
    )["result"]
    assert (result["weights"], result["left_out"]["sparse_elements"]) == ({"s": 1}, ["r"])


@pytest.fixture
def dated_dataset(api, dataset):
    rows = [
        "a,stay,admitted,2101-01-01T10:00:00",
        "a,K,2101-01-03T10:00:00,4",
        "a,K,2101-01-03T10:00:01,9",
        "b,stay,admitted,2150-06-01T00:00:00",
        "b,K,2150-05-31T23:59:00,7",
        "b,K,2150-06-01T00:00:00,4",
        "c,K,2150-06-01T00:00:00,4",
    ]
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "\n".join(rows)))
    return dataset


def test_window_on_dates_requires_index(api, dated_dataset):
    response = api.post(f"{dated_dataset}/fusions", json={"time": {"to": 2}})
    assert_problem(response, code="invalid_input", match="index")


def test_window_is_relative_to_each_objects_index_date(api, dated_dataset):
    window = {"index": "stay.admitted", "from": "PT0H", "to": "PT48H"}
    fusion = compute_resource(api, dated_dataset, "fusions", only=["K"], time=window)
    assert assert_success(api.get(fusion))["result"]["left_out"]["objects_without_index"] == 1
    assert fetch_matrix(api, fusion).tolist() == [[0, 0], [0, 0]]


def test_same_spec_and_revision_reuse_resource(api, small_dataset):
    response = api.post(f"{small_dataset}/fusions", json={})
    assert response.status_code == 202
    assert (
        compute_resource(api, small_dataset, "fusions", preset="robust")
        == response.headers["location"]
    )


def test_upload_leaves_fusion_stale_and_unchanged(api, small_dataset):
    fusion = compute_resource(api, small_dataset, "fusions")
    expected = fetch_matrix(api, fusion)
    assert_success(post_csv(api, f"{small_dataset}/tuples", HEADER + "d,s,0,100"))
    assert compute_resource(api, small_dataset, "fusions") != fusion
    assert assert_success(api.get(fusion))["stale"]
    np.testing.assert_array_equal(fetch_matrix(api, fusion), expected)


@pytest.fixture
def resume_bands(monkeypatch):
    """An event that the computation of every band waits for."""
    resumed, band = Event(), stages.compute_band
    monkeypatch.setattr(
        stages, "compute_band", lambda *arguments: resumed.wait(60) and band(*arguments)
    )
    yield resumed
    resumed.set()


def get_current_fusion(api, dataset):
    return f"{dataset}/fusions/{assert_success(api.get(f'{dataset}/fusions/current'))['id']}"


def test_name_moves_when_job_succeeds(api, small_dataset, resume_bands):
    old_fusion = compute_resource(api, small_dataset, "fusions", name="current", store="none")
    new_fusion = api.post(f"{small_dataset}/fusions", json={"name": "current"}).headers["location"]
    assert get_current_fusion(api, small_dataset) == old_fusion
    resume_bands.set()
    assert_success(api.get(new_fusion, params={"wait": 60}))
    assert get_current_fusion(api, small_dataset) == new_fusion


def test_name_moves_back_only_when_resubmitted_with_name(api, small_dataset):
    old_fusion = compute_resource(api, small_dataset, "fusions", name="current", store="none")
    new_fusion = compute_resource(api, small_dataset, "fusions", name="current")
    assert compute_resource(api, small_dataset, "fusions", store="none") == old_fusion
    assert get_current_fusion(api, small_dataset) == new_fusion
    assert (
        compute_resource(api, small_dataset, "fusions", name="current", store="none") == old_fusion
    )
    assert get_current_fusion(api, small_dataset) == old_fusion


@pytest.fixture
def running_fusion(api, small_dataset, resume_bands):
    """The path of a fusion that reports partial progress, and waits for `resume_bands`."""
    fusion = api.post(f"{small_dataset}/fusions", json={}).headers["location"]
    wait_until(lambda: 0.2 < assert_success(api.get(fusion))["progress"] < 1)
    return fusion


def test_running_fusion_has_no_result(api, running_fusion):
    assert_problem(api.get(f"{running_fusion}/objects"), 409, code="not_ready", match="running")


def test_cancelled_fusion_is_not_reused(api, small_dataset, running_fusion, resume_bands):
    assert assert_success(api.post(f"{running_fusion}/cancel"))["status"] == "cancelled"
    resume_bands.set()
    assert compute_resource(api, small_dataset, "fusions") != running_fusion
    assert assert_success(api.get(running_fusion))["status"] == "cancelled"


def test_cancelled_fusion_leaves_no_files(api, running_fusion, resume_bands):
    assert_success(api.post(f"{running_fusion}/cancel"))
    resume_bands.set()
    wait_until(
        lambda: not api.context.get_job_directory(running_fusion.rpartition("/")[2]).list_children()
    )


def test_fusions_are_paged_newest_first(api, small_dataset):
    fusions = [
        compute_resource(api, small_dataset, "fusions", weights={"s": weight})
        for weight in (1, 2, 3)
    ]
    first_page = assert_success(api.get(f"{small_dataset}/fusions", params={"limit": 2}))
    last_page = assert_success(
        api.get(f"{small_dataset}/fusions", params={"limit": 2, "cursor": first_page["next"]})
    )
    items = first_page["items"] + last_page["items"]
    assert [f"{small_dataset}/fusions/{item['id']}" for item in items] == fusions[::-1]
    assert last_page["next"] is None


def test_deleted_fusion_is_not_found(api, small_dataset):
    fusion = compute_resource(api, small_dataset, "fusions")
    assert_success(api.delete(fusion))
    assert_problem(api.get(fusion), 404, code="not_found", match=fusion.rpartition("/")[2])
