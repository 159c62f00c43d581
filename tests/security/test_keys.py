"""Creation, use and revocation of API keys."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.access import build_bearer_headers, create_key
from tests.support.api_requests import assert_problem, assert_success
from tests.support.servers import run_server_thread, wait_until


def format_future_time(**duration):
    return (datetime.now(UTC) + timedelta(**duration)).isoformat()


KEY_REQUEST = {"name": "ward", "scope": "read", "datasets": ["a"]}


def test_identity_matches_key(api):
    key = assert_success(api.post("/v1/keys", json=KEY_REQUEST))
    assert assert_success(
        api.get("/v1/me", headers=build_bearer_headers(key["key"]))
    ) == KEY_REQUEST | {"id": key["id"]}


def test_secret_is_returned_once_and_never_stored(tmp_path):
    with run_server_thread(data=tmp_path) as api:
        key = assert_success(api.post("/v1/keys", json=KEY_REQUEST))
        secret = key.pop("key")
        assert_success(api.get("/v1/me", headers=build_bearer_headers(secret)))
        assert assert_success(api.get("/v1/keys")) == {"items": [key], "next": None}
        assert secret not in api.get("/v1/audit").text
        contents = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert any(key["id"].encode() in content for content in contents)
    assert not any(secret.encode() in content for content in contents)


def test_revoked_key_is_rejected_immediately(api):
    key_id, headers = create_key(api, "read")
    assert_success(api.get("/v1/me", headers=headers))
    assert_success(api.delete(f"/v1/keys/{key_id}"))
    assert_problem(api.get("/v1/me", headers=headers), 401, code="unauthorized", match="valid key")


def test_second_revocation_returns_404(api):
    key_id, _ = create_key(api, "read")
    assert_success(api.delete(f"/v1/keys/{key_id}"))
    assert_problem(api.delete(f"/v1/keys/{key_id}"), 404, code="not_found", match=key_id)


def test_key_is_valid_before_expiry(api):
    _, headers = create_key(api, "read", expires_at=format_future_time(hours=1))
    assert_success(api.get("/v1/me", headers=headers))


def test_key_is_rejected_after_expiry(api):
    _, headers = create_key(api, "read", expires_at=format_future_time(seconds=2))
    wait_until(lambda: api.get("/v1/me", headers=headers).status_code == 401)


def test_past_expiry_is_rejected(api):
    body = KEY_REQUEST | {"expires_at": format_future_time(seconds=-1)}
    assert_problem(api.post("/v1/keys", json=body), code="invalid_input", match="expires_at")


@pytest.mark.parametrize("datasets", [None, ["a", "another"]])
def test_key_cannot_grant_other_datasets(api, datasets):
    _, headers = create_key(api, "admin", ["a"])
    response = api.post("/v1/keys", json=KEY_REQUEST | {"datasets": datasets}, headers=headers)
    assert_problem(response, 403, code="forbidden", match="datasets")


def test_key_cannot_revoke_key_of_other_dataset(api):
    (_, headers), (other_id, _) = (
        create_key(api, "admin", ["a"]),
        create_key(api, "read", ["other"]),
    )
    response = api.delete(f"/v1/keys/{other_id}", headers=headers)
    assert_problem(response, 404, code="not_found", match=other_id)


def test_child_key_inherits_expiry_and_rate(api):
    expiry = format_future_time(hours=1)
    _, headers = create_key(api, "admin", ["a"], expires_at=expiry, requests_per_second=900)
    body = KEY_REQUEST | {"scope": "admin", "expires_at": format_future_time(days=9)}
    child = assert_success(api.post("/v1/keys", json=body, headers=headers))
    assert datetime.fromisoformat(child["expires_at"]) == datetime.fromisoformat(expiry)
    assert child["requests_per_second"] == 900


def test_responses_and_errors_forbid_caching(api, dataset):
    for path in (dataset, f"{dataset}/objects/nobody", f"{dataset}/objects?limit=ann"):
        assert api.get(path).headers["cache-control"] == "no-store"
