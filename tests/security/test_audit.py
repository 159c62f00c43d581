"""The audit trail."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from simfuse.store.control import audit, audit_buffer
from tests.support.access import build_bearer_headers, create_key
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.servers import run_server_thread, wait_until

TABLE = "object,element,field,value\n" + "".join(
    f"{id_},record,weight,{weight}\n"
    for id_, weight in {"ann": 61.125, "bob": 62.375, "cy": 99.625}.items()
)


def search_entries(api, **search):
    return assert_success(api.get("/v1/audit", params=search))["items"][::-1]


@pytest.fixture(scope="module")
def trail(api):
    """The outcome of an upload, reads and rejected requests by a read key, and an erasure."""
    dataset, start = create_empty_dataset(api), datetime.now(UTC)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    fusion = compute_resource(api, dataset, "fusions")
    key_id, reader = create_key(api, "read")
    first_response = api.get(f"{dataset}/objects/ann", headers=reader)
    assert_success(api.get(f"{fusion}/distance", params={"a": "ann", "b": "cy"}, headers=reader))
    assert_success(api.get(f"{fusion}/neighbors", params={"object": "ann", "k": 1}, headers=reader))
    assert_success(api.post(f"{fusion}/distances", json={"pairs": [["bob", "cy"]]}, headers=reader))
    body = {"objects": [{"elements": {"record": {"weight": 98.875}}}]}
    assert_success(api.post(f"{fusion}/query", params={"k": 1}, json=body, headers=reader))
    assert_success(api.get(f"{fusion}/matrices/fm", headers=reader))
    url = f"{dataset}/objects/cy"
    assert_problem(api.delete(url, headers=reader), 403, code="forbidden", match="scope 'write'")
    assert_problem(
        api.get(url, headers=build_bearer_headers("simfuse_wrong")),
        401,
        code="unauthorized",
        match="valid key",
    )
    assert_success(api.delete(url))
    return SimpleNamespace(
        dataset_name=dataset.rsplit("/", 1)[1],
        fusion_id=fusion.rsplit("/", 1)[1],
        key_id=key_id,
        start=start,
        first_request_id=first_response.headers["x-request-id"],
        key_entries=search_entries(api, key=key_id),
    )


def test_entries_record_access_status_and_objects(trail):
    assert [(e["access"], e["status"], sorted(e["objects"])) for e in trail.key_entries] == [
        ("read", 200, ["ann"]),
        ("read", 200, ["ann", "cy"]),
        ("read", 200, ["ann", "bob"]),
        ("read", 200, ["bob", "cy"]),
        ("read", 200, ["cy"]),
        ("read", 200, []),
        ("erase", 403, ["cy"]),
    ]


def test_entry_records_caller_request_and_time(trail):
    entry = trail.key_entries[0]
    assert (entry["key_name"], entry["address"]) == ("read", "127.0.0.1")
    assert entry["request"] == trail.first_request_id
    assert trail.start <= datetime.fromisoformat(entry["at"]) <= datetime.now(UTC)


def test_entry_records_dataset_and_target(trail):
    assert trail.key_entries[0]["dataset"] == trail.dataset_name
    assert trail.key_entries[1]["target"] == trail.fusion_id


def test_search_by_object_returns_every_access(api, trail):
    entries = search_entries(api, object="cy", dataset=trail.dataset_name)
    assert [(entry["key"], entry["access"]) for entry in entries] == [
        ("admin", "write"),
        *[(trail.key_id, "read")] * 3,
        (trail.key_id, "erase"),
        (None, "read"),
        ("admin", "erase"),
    ]


def test_search_with_whole_includes_matrix_reads(api, trail):
    entries = search_entries(api, object="cy", dataset=trail.dataset_name, whole=True)
    assert trail.key_entries[5] in entries


def test_search_filters_rejected_requests(api, trail):
    entries = search_entries(api, dataset=trail.dataset_name, refused=True)
    assert [entry["status"] for entry in entries] == [403, 401]


def test_search_filters_by_time(api, trail):
    start = trail.start.isoformat()
    assert search_entries(api, key=trail.key_id, until=start) == []
    assert search_entries(api, key=trail.key_id, since=start) == trail.key_entries


def test_entries_contain_no_values(api, trail):
    text = str(search_entries(api, dataset=trail.dataset_name))
    assert not any(value in text for value in ("61.125", "99.625", "98.875"))


def test_pages_contain_each_entry_once(api):
    key_id, headers = create_key(api, "read")
    for _ in range(5):
        assert_success(api.get("/v1/me", headers=headers))
    paged_entries, cursor = [], {}
    while cursor is not None:
        page = assert_success(api.get("/v1/audit", params={"key": key_id, "limit": 2} | cursor))
        paged_entries += page["items"]
        cursor = page["next"] and {"cursor": page["next"]}
    assert paged_entries[::-1] == search_entries(api, key=key_id)
    assert len(paged_entries) == 5


def read_stored_access_types(data):
    with closing(sqlite3.connect(data / "data.control.sqlite")) as database:
        return [access for (access,) in database.execute("SELECT access FROM audit ORDER BY id")]


def test_write_entry_is_stored_before_response(tmp_path):
    with run_server_thread(data=tmp_path, audit_seconds=3600) as api:
        create_empty_dataset(api)
        assert read_stored_access_types(tmp_path) == ["write"]


def test_read_entry_is_buffered_until_shutdown(tmp_path):
    with run_server_thread(data=tmp_path, audit_seconds=3600) as api:
        assert_success(api.get("/v1/me"))
        assert read_stored_access_types(tmp_path) == []
    assert read_stored_access_types(tmp_path) == ["read"]


def test_unwritable_trail_rejects_requests_and_loses_no_entry(tmp_path):
    def raise_disk_error(*_):
        raise OSError

    with run_server_thread(data=tmp_path, audit_seconds=0.05) as api:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(audit, "insert_entries", raise_disk_error)
            patch.setattr(audit_buffer, "MAX_PENDING_ENTRIES", 3)
            statuses = [api.get("/v1/me").status_code for _ in range(5)]
        assert statuses == [200, 200, 200, 503, 503]
        wait_until(lambda: read_stored_access_types(tmp_path) == ["read"] * 3)
        assert_success(api.get("/v1/me"))
