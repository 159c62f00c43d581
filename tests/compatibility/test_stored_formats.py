"""Data directories and backups of earlier releases must open and give their recorded responses."""

import copy
import json
import tarfile
from itertools import product

import pytest

from tests.compatibility.create_archive import (
    ARCHIVE_DIRECTORY,
    CLINIC,
    REGISTRY,
    build_registry_patient,
    send_request,
)
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    fetch_matrix,
)
from tests.support.servers import run_command, run_server_thread

ARCHIVES = sorted(file.name for file in ARCHIVE_DIRECTORY.iterdir())
SOURCES = ("directory", "backup-sqlite", "backup-postgresql")


def assert_contains(actual, expected, location):
    """Compare recursively. Later releases may add fields, and other CPUs may round differently."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value, f"{location}.{name}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-5), location
    else:
        assert actual == expected, location


@pytest.fixture(scope="module", params=list(product(ARCHIVES, SOURCES)), ids="-".join)
def archived_server(request, tmp_path_factory):
    """A client of a server on an archive's data, with its recorded responses as `recording`."""
    archive_name, source = request.param
    directory = tmp_path_factory.mktemp("archive")
    with tarfile.open(ARCHIVE_DIRECTORY / archive_name) as archive:
        archive.extractall(directory, filter="data")
    settings = {"data": directory / ("data" if source == "directory" else "restored")}
    if source == "backup-postgresql":
        settings["database_url"] = request.getfixturevalue("postgres").create_database(
            migrated=False
        )
    if source != "directory":
        restore = run_command(
            "restore", directory / "backup", "--later", directory / "data", **settings
        )
        assert restore.returncode == 0, restore.stderr
    with run_server_thread(**settings) as api:
        api.recording = json.loads((directory / "expected.json").read_text())
        yield api


def test_archive_gives_recorded_responses(archived_server):
    api = archived_server
    for path, body, expected in api.recording["responses"]:
        assert_contains(send_request(api, api.recording["headers"], path, body), expected, path)


def test_archive_keeps_erasures(archived_server):
    response = archived_server.put(f"{CLINIC}/objects/p00", json={"elements": {}})
    assert_problem(response, 409, code="conflict", match="erased")


def test_archive_keeps_revocations(archived_server):
    response = archived_server.get(CLINIC, headers=archived_server.recording["revoked_headers"])
    assert_problem(response, 401, code="unauthorized", match="valid key")


def test_archive_keeps_audit_trail(archived_server):
    assert assert_success(archived_server.get("/v1/audit", params={"access": "erase"}))["items"]


def test_archived_classifiers_give_support(archived_server):
    api = archived_server
    for path, body, _ in api.recording["responses"]:
        if path.endswith("/predict"):
            query = copy.deepcopy(body)
            query["objects"][0]["elements"]["record"] |= {"age": 500, "volume": 1e6}
            (prediction,) = assert_success(api.post(path, json=query))["results"]
            assert prediction["support"]["out_of_range"] in (["record.age"], ["record.volume"])
        elif path.endswith("/predictions"):
            supports = [item["support"] for item in assert_success(api.get(path))["items"]]
            assert sum(support["sufficient"] for support in supports) > 0.7 * len(supports)


def test_archived_classifier_specs_are_retrospective(archived_server):
    classifiers = assert_success(archived_server.get(f"{CLINIC}/classifiers"))["items"]
    assert {classifier["spec"]["retrospective"] for classifier in classifiers} == {True}


def test_refresh_of_archived_fusion_keeps_distances(archived_server):
    """This modifies the shared server's data, so it must be the module's last test."""
    api = archived_server
    base = compute_resource(api, REGISTRY, "fusions", base="indexed", store="none")
    elements = build_registry_patient(1)
    assert_success(api.put(f"{REGISTRY}/objects/p99", json={"elements": elements}))
    refreshed = fetch_matrix(
        api, compute_resource(api, REGISTRY, "fusions", base="indexed"), "expected"
    )
    assert (refreshed[:-1, :-1] == fetch_matrix(api, base, "expected")).all()
    assert (refreshed[-1, 2:-1] == refreshed[1, 2:-1]).all()  # p99 is a copy of p01
