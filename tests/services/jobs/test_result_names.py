"""The names of results, deletion by name, and the deletion of old automatic refreshes."""

from contextlib import contextmanager
from threading import Event

import pytest
from typer.testing import CliRunner

from simfuse import Client
from simfuse.cli import app
from simfuse.services.fusions import stages
from simfuse.services.fusions.auto_refresh import refresh_followers
from simfuse.services.jobs import lifecycle
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    fetch_all_items,
    post_csv,
)
from tests.support.datasets.randomized import HEADER
from tests.support.erasure import pause_purges
from tests.support.servers import ADMIN_KEY


def get_id(path):
    return path.rpartition("/")[2]


def get_names_by_id(api, dataset):
    return {item["id"]: item["names"] for item in fetch_all_items(api, f"{dataset}/fusions")}


@contextmanager
def pause_fusions():
    resumed, open_fusion = Event(), stages.load_calibrated_fusion
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            stages, "load_calibrated_fusion", lambda step: resumed.wait() and open_fusion(step)
        )
        try:
            yield
        finally:
            resumed.set()


@pytest.fixture
def fusion(api, small_dataset):
    """The path of a fusion with the names `current` and `trial`."""
    compute_resource(api, small_dataset, "fusions", name="current")
    return compute_resource(api, small_dataset, "fusions", name="trial")


def test_result_lists_all_names(api, fusion):
    resource = assert_success(api.get(fusion))
    assert (resource["name"], resource["names"]) == ("trial", ["current", "trial"])


def test_delete_by_name_keeps_result_until_last_name(api, small_dataset, fusion):
    assert_success(api.delete(f"{small_dataset}/fusions/trial"))
    assert_problem(
        api.get(f"{small_dataset}/fusions/trial"), 404, code="not_found", match="'trial'"
    )
    assert_success(api.get(f"{small_dataset}/fusions/current/matrices/fm"))
    assert_success(api.delete(f"{small_dataset}/fusions/current"))
    assert_problem(api.get(fusion), 404, code="not_found", match=get_id(fusion))


def test_delete_by_id_removes_all_names(api, small_dataset, fusion):
    assert_success(api.delete(fusion))
    assert get_names_by_id(api, small_dataset) == {}


def test_dependent_prevents_only_deletion_of_last_name(api, small_dataset, fusion):
    clustering = compute_resource(
        api, small_dataset, "clusterings", fusion="trial", k=2, resamples=0
    )
    assert_success(api.delete(f"{small_dataset}/fusions/trial"))
    assert_problem(
        api.delete(f"{small_dataset}/fusions/current"),
        409,
        code="conflict",
        match=get_id(clustering),
    )
    assert assert_success(api.get(fusion))["names"] == ["current"]


@pytest.mark.usefixtures("fusion")
def test_name_parameter_needs_id(api, small_dataset):
    response = api.delete(f"{small_dataset}/fusions/trial?name=current")
    assert_problem(response, code="invalid_input", match="name: requires an id")


def test_cancelled_job_neither_lists_nor_inherits_name(api, small_dataset, fusion):
    with pause_fusions():
        request = {"name": "trial", "store": "none"}
        cancelled = api.post(f"{small_dataset}/fusions", json=request).headers["location"]
        assert assert_success(api.get(cancelled))["names"] == ["trial"]
        assert assert_success(api.post(f"{cancelled}/cancel"))["names"] == []
    assert_success(api.delete(f"{small_dataset}/fusions/trial"))
    assert_problem(
        api.get(f"{small_dataset}/fusions/trial"), 404, code="not_found", match="'trial'"
    )


def test_unfinished_job_keeps_claim_on_deleted_name(api, small_dataset, fusion):
    with pause_fusions():
        request = {"name": "trial", "store": "none"}
        pending = api.post(f"{small_dataset}/fusions", json=request).headers["location"]
        assert_success(api.delete(f"{small_dataset}/fusions/trial"))
    assert_success(api.get(pending, params={"wait": 60}))
    assert get_names_by_id(api, small_dataset) == {
        get_id(pending): ["trial"],
        get_id(fusion): ["current"],
    }


@pytest.fixture
def client_dataset(api, small_dataset):
    with Client(str(api.base_url), ADMIN_KEY) as client:
        yield client.dataset(get_id(small_dataset))


@pytest.mark.parametrize("method", ["fuse", "fusion"])
def test_client_deletes_only_requested_name(client_dataset, fusion, method):
    getattr(client_dataset, method)("trial").delete()
    assert client_dataset.fusion(get_id(fusion)).names == ["current"]
    assert client_dataset.resources("fusions")["names"].to_list() == [["current"]]


def test_client_leaves_name_that_has_moved(api, small_dataset, client_dataset):
    old_fusion = client_dataset.fuse("current")
    new_fusion = client_dataset.fuse("current", store="none")
    old_fusion.delete()
    assert get_names_by_id(api, small_dataset) == {new_fusion.id: ["current"]}


def test_command_line_lists_and_deletes_names(api, small_dataset, fusion):
    def run_results(command, *arguments):
        environment = {"SIMFUSE_URL": str(api.base_url), "SIMFUSE_KEY": ADMIN_KEY}
        command_line = ["results", command, get_id(small_dataset), "fusions", *arguments]
        return CliRunner().invoke(app, command_line, env=environment).stdout

    assert "current, trial" in run_results("list")
    assert "stays as current" in run_results("delete", "trial")
    assert run_results("delete", "current") == f"Deleted {get_id(fusion)}.\n"
    assert get_names_by_id(api, small_dataset) == {}


@pytest.fixture
def follower(api, small_dataset, monkeypatch):
    """The path of the fusion `live`, which is refreshed only by `start_refresh`."""
    settings = api.context.settings.model_copy(update={"follow_seconds": 0})
    monkeypatch.setattr(api.context, "settings", settings)
    with pause_purges(api):
        yield compute_resource(api, small_dataset, "fusions", name="live", follow=True)


def start_refresh(api, dataset):
    revision = assert_success(api.get(dataset))["revision"]
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + f"new{revision},s,0,{revision}"))
    refresh_followers(api.context)
    return f"{dataset}/fusions/{next(iter(get_names_by_id(api, dataset)))}"


def finish_refresh(api, dataset):
    path = start_refresh(api, dataset)
    assert assert_success(api.get(path, params={"wait": 60}))["status"] == "succeeded"
    return path


def test_old_refreshes_are_deleted_once_unused(api, small_dataset, follower):
    refreshes, clusterings = [], []
    for _ in range(5):
        refreshes.append(finish_refresh(api, small_dataset))
        clusterings.append(
            compute_resource(api, small_dataset, "clusterings", fusion="live", k=2, resamples=0)
        )
    for clustering in clusterings[1:]:
        assert_success(api.delete(clustering))
    refresh_followers(api.context)
    retained = [follower, refreshes[0], *refreshes[-2:]]
    assert get_names_by_id(api, small_dataset).keys() == set(map(get_id, retained))
    assert not any(
        api.context.get_job_directory(get_id(path)).list_children() for path in refreshes[1:3]
    )


def test_deleted_name_stops_following_and_leaves_no_refresh(api, small_dataset, follower):
    finish_refresh(api, small_dataset)
    finish_refresh(api, small_dataset)
    with pause_fusions():
        pending = start_refresh(api, small_dataset)
        assert_success(api.delete(f"{small_dataset}/fusions/live"))
    assert_success(api.get(pending, params={"wait": 60}))
    refresh_followers(api.context)
    assert get_names_by_id(api, small_dataset) == {get_id(follower): []}


def test_refresh_does_not_restore_name_deleted_during_planning(
    api, small_dataset, follower, monkeypatch
):
    compute_resource(api, small_dataset, "fusions", name="other", follow=True)
    submit = lifecycle.submit_job

    def delete_name_and_submit(*arguments, name, **options):
        if name == "live":
            assert_success(api.delete(f"{small_dataset}/fusions/live"))
        return submit(*arguments, name=name, **options)

    monkeypatch.setattr(lifecycle, submit.__name__, delete_name_and_submit)
    refresh = finish_refresh(api, small_dataset)
    assert get_names_by_id(api, small_dataset) == {get_id(refresh): ["other"], get_id(follower): []}
