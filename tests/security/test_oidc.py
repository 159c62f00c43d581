"""Tokens from a mock issuer."""

import time
from datetime import datetime

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from simfuse.services.auth import oidc
from simfuse.settings import Settings
from tests.support.access import (
    AUDIENCE,
    MockIssuer,
    build_bearer_headers,
    create_key,
    generate_signing_key,
)
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    create_empty_dataset,
    fetch_all_items,
)
from tests.support.servers import run_server_thread, wait_until


@pytest.fixture(scope="module")
def issuer():
    with MockIssuer.start_server() as server:
        yield server


@pytest.fixture(scope="module")
def api(issuer, tmp_path_factory):
    data = tmp_path_factory.mktemp("oidc")
    with run_server_thread(data=data, oidc_issuer=issuer.url, oidc_audience=AUDIENCE) as client:
        yield client


def test_scope_claim_limits_access(api, issuer):
    reader = issuer.create_token()
    assert assert_success(api.get("/v1/jobs", headers=reader))["items"] == []
    assert_problem(api.get("/v1/keys", headers=reader), 403, code="forbidden", match="'admin'")


def test_scope_claim_may_be_list(api, issuer):
    assert_success(
        api.get("/v1/keys", headers=issuer.create_token(scope=["simfuse:read", "simfuse:admin"]))
    )


def test_scope_without_prefix_is_rejected(api, issuer):
    response = api.get("/v1/jobs", headers=issuer.create_token(scope="admin"))
    assert_problem(response, 403, code="forbidden", match="simfuse:read")


def test_datasets_claim_limits_created_keys(api, issuer):
    token = issuer.create_token(scope="simfuse:admin", simfuse_datasets=["icu"])
    body = {"name": "n", "scope": "read"}
    assert_success(api.post("/v1/keys", json=body | {"datasets": ["icu"]}, headers=token))
    assert_problem(
        api.post("/v1/keys", json=body, headers=token), 403, code="forbidden", match="datasets"
    )


def test_token_requests_are_audited_by_subject(api, issuer):
    token = issuer.create_token(sub="audited")
    for path in ("/v1/jobs", "/v1/keys"):
        api.get(path, headers=token)
    entries = assert_success(api.get("/v1/audit", params={"key": "oidc:audited"}))["items"]
    assert [entry["status"] for entry in entries] == [403, 200]


@pytest.mark.parametrize(
    "claims",
    [{}, {"simfuse_dataset": "*"}, {"simfuse_datasets": []}, {"simfuse_datasets": {"*": True}}],
    ids=["absent", "misspelt", "empty", "object"],
)
def test_token_without_datasets_claim_gets_no_dataset(api, issuer, claims):
    dataset = create_empty_dataset(api)
    assert_success(
        api.delete(f"{dataset}?confirm={dataset.rsplit('/', 1)[1]}")
    )  # creates an erasure job
    assert_success(api.put(dataset))
    create_key(api, "read")
    token = issuer.create_token(sub="bea", scope="simfuse:admin", **claims)

    response = api.get(dataset, headers=token)
    assert_problem(response, 403, code="forbidden", match="SIMFUSE_OIDC_DATASETS_CLAIM")
    for path in ("/v1/datasets", "/v1/jobs", "/v1/keys", "/v1/audit"):
        assert assert_success(api.get(path))["items"]
        assert assert_success(api.get(path, headers=token))["items"] == []
    assert "process_" not in api.get("/metrics", headers=token).text
    response = api.post("/v1/keys", json={"name": "n", "scope": "read"}, headers=token)
    assert_problem(response, 403, code="forbidden", match="datasets")
    assert assert_success(api.delete("/v1/keys?created_by=admin", headers=token)) == {"revoked": []}


@pytest.mark.parametrize("claim", ["*", ["icu", "*"]])
def test_wildcard_grants_every_dataset(api, issuer, claim):
    assert_success(
        api.get(
            create_empty_dataset(api),
            headers=issuer.create_token(sub="bea", simfuse_datasets=claim),
        )
    )


@pytest.mark.parametrize(
    ("claims", "expected_scope"),
    [
        ({"scope": None, "scp": "openid simfuse:write"}, "write"),
        ({"scope": None, "roles": ["simfuse:read"]}, "read"),
        ({"scp": "simfuse:write", "roles": ["simfuse:admin"]}, "admin"),
    ],
)
def test_highest_scope_of_all_scope_claims_applies(api, issuer, claims, expected_scope):
    token = issuer.create_token(sub="bea", **claims)
    assert assert_success(api.get("/v1/me", headers=token))["scope"] == expected_scope


def test_scope_claim_setting_replaces_default_claims(issuer):
    settings = Settings(oidc_issuer=issuer.url, oidc_audience=AUDIENCE, oidc_scope_claim="a, b")
    headers = issuer.create_token(b="simfuse:write", roles=["simfuse:admin"])
    assert (
        oidc.TokenVerifier(settings).authenticate_token(headers["Authorization"].split()[1]).scope
        == "write"
    )


def test_key_and_its_child_expire_with_token(api, issuer):
    expiry = int(time.time()) + 300
    token = issuer.create_token(sub="cy", scope="simfuse:admin", simfuse_datasets="*", exp=expiry)
    body = {"name": "n", "scope": "admin"}
    key = assert_success(api.post("/v1/keys", json=body, headers=token))
    child = assert_success(
        api.post("/v1/keys", json=body, headers=build_bearer_headers(key["key"]))
    )
    assert {datetime.fromisoformat(k["expires_at"]).timestamp() for k in (key, child)} == {expiry}
    creators = {k["id"]: k["created_by"] for k in fetch_all_items(api, "/v1/keys")}
    assert (creators[key["id"]], creators[child["id"]]) == ("oidc:cy", key["id"])


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"exp": time.time() - 60}, "expired"),
        ({"exp": None}, "exp"),
        ({"nbf": time.time() + 3600}, "not yet valid"),
        ({"aud": "another-service"}, "Audience"),
        ({"aud": None}, "aud"),
        ({"iss": "https://elsewhere.example"}, "issuer"),
        ({"sub": None}, "sub"),
    ],
)
def test_each_claim_is_checked(api, issuer, overrides, cause):
    response = api.get("/v1/jobs", headers=issuer.create_token(**overrides))
    assert_problem(response, 401, code="unauthorized", match=cause)


def test_token_without_issuer_signature_is_rejected(api, issuer):
    key_header, curve_key = {"kid": "first"}, ec.generate_private_key(ec.SECP256R1())
    invalid_headers = [
        issuer.create_token(key=generate_signing_key()),
        build_bearer_headers(jwt.encode(issuer.build_claims(), None, "none", headers=key_header)),
        build_bearer_headers(
            jwt.encode(
                issuer.build_claims(), jwt.Key.from_secret(b"s" * 32, "HS256"), headers=key_header
            )
        ),
        build_bearer_headers(
            jwt.encode(issuer.build_claims(), jwt.Key.load(curve_key, "ES256"), headers=key_header)
        ),
        build_bearer_headers("not.a.token"),
    ]
    for headers in invalid_headers:
        assert_problem(
            api.get("/v1/jobs", headers=headers), 401, code="unauthorized", match="token"
        )


def test_unknown_key_ids_do_not_trigger_fetches(api, issuer, monkeypatch):
    assert_success(api.get("/v1/jobs", headers=issuer.create_token()))
    monkeypatch.setattr(oidc, "RETRY_SECONDS", 3600)
    initial_count = issuer.key_fetch_count
    for number in range(5):
        token = issuer.create_token(kid=f"unknown-{number}", key=issuer.keys["first"])
        assert_problem(api.get("/v1/jobs", headers=token), 401, code="unauthorized", match="token")
    assert issuer.key_fetch_count == initial_count


def test_new_signing_key_is_fetched(api, issuer, monkeypatch):
    assert_success(api.get("/v1/jobs", headers=issuer.create_token()))
    monkeypatch.setattr(oidc, "RETRY_SECONDS", 0)
    issuer.keys["second"] = generate_signing_key()
    assert_success(api.get("/v1/jobs", headers=issuer.create_token(kid="second")))


def test_issuer_outage_affects_tokens_but_not_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(oidc, "RETRY_SECONDS", 0)
    options = {"oidc_audience": AUDIENCE, "oidc_scope_claim": "realm_access.roles"}
    with (
        MockIssuer.start_server() as issuer,
        run_server_thread(data=tmp_path, oidc_issuer=issuer.url, **options) as api,
    ):
        token = issuer.create_token(realm_access={"roles": ["simfuse:write"]})
        issuer.is_available = False
        assert_problem(
            api.get("/v1/jobs", headers=token), 503, code="unavailable", match="identity provider"
        )
        assert_success(api.get("/v1/jobs"))
        issuer.is_available = True
        wait_until(lambda: api.get("/v1/jobs", headers=token).is_success)


@pytest.mark.parametrize(
    "settings",
    [
        {"oidc_issuer": "https://login.example"},
        {"oidc_issuer": "http://login.example", "oidc_audience": AUDIENCE},
        {"oidc_issuer": "http://localhost.example", "oidc_audience": AUDIENCE},
    ],
)
def test_issuer_setting_requires_tls_and_audience(settings):
    with pytest.raises(ValidationError, match="SIMFUSE_OIDC_ISSUER"):
        Settings(**settings)
