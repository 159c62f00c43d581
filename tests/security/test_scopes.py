"""Every operation of the OpenAPI document against no key, each scope and another dataset's key."""

import re

import pytest

from tests.support.access import build_bearer_headers, create_key
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)

PUBLIC_OPERATIONS = {"GET /healthz", "GET /readyz"}
# Independent of the server's rule. Any other GET needs `read`, and the rest need `write`.
ADMIN_PATTERNS = [
    r"\w+ /v1/keys.*",
    r"GET /v1/audit",
    r"DELETE /v1/datasets/\{dataset\}",
    r"DELETE /v1/datasets/\{dataset\}/erasures/\{\w+\}",
]
READ_ONLY_POST_PATTERN = r"POST .*/\{reference\}/(query|distances|assign|predict|evaluate)"
SCOPES = ["read", "write", "admin"]
TABLE = "object,element,field,value\na,record,age,50\nb,record,age,60\n"


def get_required_scope(operation):
    if any(re.fullmatch(pattern, operation) for pattern in ADMIN_PATTERNS):
        return "admin"
    return (
        "read"
        if operation.startswith("GET") or re.fullmatch(READ_ONLY_POST_PATTERN, operation)
        else "write"
    )


@pytest.fixture(scope="module")
def operations(api):
    paths = assert_success(api.get("/openapi.json"))["paths"]
    all_operations = {
        f"{method.upper()} {path}" for path, methods in paths.items() for method in methods
    }
    assert all_operations > PUBLIC_OPERATIONS
    return sorted(all_operations - PUBLIC_OPERATIONS)


def send_request(api, operation, headers, dataset="any"):
    method, template = operation.split()
    path = re.sub(r"\{\w+\}", "x", template.replace("{dataset}", dataset))
    request = api.build_request(method, path)
    del request.headers["Authorization"]
    request.headers.update(headers)
    return api.send(request)


@pytest.mark.parametrize(
    "headers", [{}, build_bearer_headers("simfuse_unknown")], ids=["none", "unknown"]
)
def test_only_probes_respond_without_key(api, operations, headers):
    responses = {name: send_request(api, name, headers) for name in operations}
    assert {name: r.status_code for name, r in responses.items()} == dict.fromkeys(operations, 401)
    assert {r.headers["www-authenticate"] for r in responses.values()} == {"Bearer"}


@pytest.mark.parametrize("is_restricted", [False, True])
@pytest.mark.parametrize("scope", SCOPES)
def test_key_is_denied_exactly_operations_above_its_scope(
    api, operations, dataset, scope, is_restricted
):
    _, headers = create_key(api, scope, [dataset] if is_restricted else None)
    name = dataset.rsplit("/", 1)[1]
    statuses = {
        operation: send_request(api, operation, headers, name).status_code
        for operation in operations
    }
    forbidden = {
        operation
        for operation in operations
        if SCOPES.index(get_required_scope(operation)) > SCOPES.index(scope)
    }
    assert {operation for operation, status in statuses.items() if status == 403} == forbidden
    assert not {
        operation for operation, status in statuses.items() if status == 401 or status >= 500
    }


def test_restricted_key_cannot_detect_other_dataset(api, operations, dataset):
    _, headers = create_key(api, "admin", [create_empty_dataset(api)])
    for operation in (operation for operation in operations if "{dataset}" in operation):
        response = send_request(api, operation, headers, dataset.rsplit("/", 1)[1])
        assert_problem(response, 403, code="forbidden", match="other datasets")
        assert response.content == send_request(api, operation, headers, "never-made").content


def test_global_routes_reveal_nothing_about_other_datasets(api, operations, dataset):
    own_dataset = create_empty_dataset(api)
    _, headers = create_key(api, "admin", [own_dataset])
    global_operations = [
        operation for operation in operations if re.fullmatch(r"GET [^{]*", operation)
    ]
    global_operations.remove("GET /v1/audit")  # it changes with the key's own requests
    expected = {
        operation: send_request(api, operation, headers).text for operation in global_operations
    }

    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    compute_resource(api, dataset, "fusions", name="main")
    create_key(api, "read", [dataset])
    create_key(api, "read", [dataset, own_dataset])
    assert_success(api.delete(f"{dataset}/objects/a"))

    assert {
        operation: send_request(api, operation, headers).text for operation in global_operations
    } == expected
    entries = assert_success(api.get("/v1/audit", headers=headers))["items"]
    assert {entry["dataset"] for entry in entries} == {own_dataset.rsplit("/", 1)[1]}


def test_fusion_id_does_not_resolve_in_other_dataset(api, dataset):
    own_dataset = create_empty_dataset(api)
    _, headers = create_key(api, "admin", [own_dataset])
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    fusion_id = compute_resource(api, dataset, "fusions").rsplit("/", 1)[1]
    spec = {"fusion": fusion_id, "method": "kmedoids", "k": 2}
    for response in (
        api.get(f"{own_dataset}/fusions/{fusion_id}", headers=headers),
        api.get(f"{own_dataset}/fusions/{fusion_id}/objects", headers=headers),
        api.post(f"{own_dataset}/clusterings", json=spec, headers=headers),
    ):
        assert_problem(response, 404, code="not_found", match=fusion_id)
