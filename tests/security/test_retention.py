"""Removal of old results and audit entries under the retention settings."""

import time
from itertools import count

import pytest

from simfuse.services.maintenance.retention import (
    SECONDS_PER_DAY,
    delete_old_audit_entries,
    delete_superseded_fusions,
)
from tests.support.api_requests import assert_success, compute_resource, post_csv
from tests.support.servers import run_server_thread


@pytest.fixture
def api(tmp_path):
    settings = {"retention_days": 7, "audit_days": 30, "housekeeping_seconds": 3600}
    with run_server_thread(data=tmp_path, **settings) as client:
        yield client


def apply_retention(api, elapsed_days):
    future_time = time.time() + elapsed_days * SECONDS_PER_DAY
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: future_time)
        delete_superseded_fusions(api.context)
        delete_old_audit_entries(api.context)


def test_only_old_superseded_unused_results_are_removed(api, dataset, tmp_path):
    weights = count()

    def create_fusion(**spec):
        rows = "".join(f"p{n},{next(weights)}\n" for n in range(4))
        assert_success(post_csv(api, f"{dataset}/tables/record", f"id,weight\n{rows}", id="id"))
        return compute_resource(api, dataset, "fusions", **spec).rsplit("/", 1)[1]

    def list_fusion_ids():
        return {item["id"] for item in assert_success(api.get(f"{dataset}/fusions"))["items"]}

    superseded, named, used = (
        create_fusion(name="main"),
        create_fusion(name="study"),
        create_fusion(),
    )
    compute_resource(api, dataset, "clusterings", fusion=used, method="kmedoids", k=2)
    current, newest = create_fusion(name="main"), create_fusion()

    apply_retention(api, 6)
    assert list_fusion_ids() == {superseded, named, used, current, newest}
    apply_retention(api, 8)
    assert list_fusion_ids() == {named, used, current, newest}
    assert not (tmp_path / "blobs/jobs" / superseded).exists()


def test_audit_entries_are_removed_after_audit_days(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/record", "id,weight\np0,70", id="id"))
    apply_retention(api, 8)
    assert len(assert_success(api.get("/v1/audit", params={"object": "p0"}))["items"]) == 1
    apply_retention(api, 32)
    assert assert_success(api.get("/v1/audit", params={"access": "write"}))["items"] == []
