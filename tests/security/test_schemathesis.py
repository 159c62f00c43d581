"""Generated requests to every operation get no 500, and responses that conform to the document.

The seed is fixed. For a longer search: EXAMPLES=200 pytest tests/security/test_schemathesis.py
"""

import os
import re
from itertools import product

import pytest
import requests
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.support.access import build_bearer_headers
from tests.support.api_requests import assert_problem, assert_success
from tests.support.datasets import all_types
from tests.support.images import build_uniform_png
from tests.support.servers import ADMIN_KEY, run_server_thread, wait_until

EXAMPLES = int(os.environ.get("EXAMPLES", 2))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
IDS = [f"p{number:02}" for number in range(24)]
REFERENCES = {"fusions": "all", "spaces": "space", "clusterings": "clusters", "classifiers": "tree"}
# With random values, every request would get a 404.
EXISTING_PATH_VALUES = {"dataset": "clinic", "id": IDS[0], "element": "lab", "matrix": "fm"}
EXISTING_BODY_VALUES = {"fusion": "all", "base": "all", "element": "record", "label": "outcome"}
EXISTING_BODY_VALUES |= {"learn_weights": "outcome", "compare_with": "doctor", "group": "doctor"}
EXISTING_QUERY_VALUES = {"a": IDS[1], "b": IDS[2], "object": IDS[3]}

schemathesis.serializer.alias("application/zip", "application/octet-stream")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with run_server_thread(data=tmp_path_factory.mktemp("generated")) as client:
        assert_success(client.put("/v1/datasets/clinic"))
        all_types.populate_dataset(client, "/v1/datasets/clinic", IDS)
        all_types.compute_all_resources(client, "/v1/datasets/clinic")
        yield client


def get_path_values(path):
    kind = re.search(r"(\w+)/\{reference\}", path)
    return EXISTING_PATH_VALUES | ({"reference": REFERENCES[kind[1]]} if kind else {})


def substitute_existing_values(case):
    """Make a request refer to existing resources, and remove its `wait`."""
    path_values = get_path_values(case.path)
    case.path_parameters |= {
        name: path_values[name] for name in case.path_parameters if name in path_values
    }
    if isinstance(case.body, dict):
        case.body |= {
            name: EXISTING_BODY_VALUES[name]
            for name in EXISTING_BODY_VALUES
            if isinstance(case.body.get(name), str)
        }
    if isinstance(case.query, dict):
        case.query.pop("wait", None)
        if case.method == "GET":
            case.query |= {
                name: EXISTING_QUERY_VALUES[name]
                for name in case.query
                if name in EXISTING_QUERY_VALUES
            }


def find_failure(operation, mode, session):
    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(operation.as_strategy(generation_mode=mode))
    def check_case(case):
        substitute_existing_values(case)
        case.call_and_validate(
            session=session, headers=build_bearer_headers(ADMIN_KEY), checks=CHECKS, timeout=600
        )

    try:
        check_case()
    except Unsatisfiable, pytest.skip.Exception, schemathesis.core.control.SkipTest:
        assert mode is GenerationMode.NEGATIVE  # the operation has no invalid input
    except (Exception, BaseExceptionGroup) as error:
        return f"{operation.label}: {getattr(error, 'message', None) or repr(error)}"
    return None


@pytest.mark.parametrize(
    "text", ["%00", "%ED%A0%80%FF", "%F0%9F%98%80" * 1000], ids=lambda s: s[:6]
)
def test_unusable_path_value_causes_no_server_error(api, text):
    failures = []
    for template, methods in assert_success(api.get("/openapi.json"))["paths"].items():
        names = re.findall(r"\{(\w+)\}", template)
        for method, name in product(methods, names):
            path = template.format(
                **dict.fromkeys(names, "x") | get_path_values(template) | {name: text}
            )
            if api.request(method, path).status_code >= 500:
                failures.append(f"{method} {template}: {name}")
    assert failures == []


def test_empty_image_element_name_is_rejected(api):
    response = api.post(
        "/v1/datasets/clinic/spaces/space/assign?images=", content=build_uniform_png(9)
    )
    assert_problem(response, code="invalid_input", match="images")


@pytest.mark.timeout(3000)
def test_generated_requests_conform_to_openapi_document(api):
    schema = schemathesis.openapi.from_url(f"{api.base_url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    operations.sort(
        key=lambda operation: ["get", "post", "put", "patch", "delete"].index(operation.method)
    )
    with requests.Session() as session:
        failures = [
            find_failure(operation, mode, session)
            for operation in operations
            for mode in GenerationMode
        ]
    assert not any(failures), "\n\n".join(filter(None, failures))

    def list_jobs():
        return assert_success(api.get("/v1/jobs", params={"limit": 10_000}))["items"]

    wait_until(lambda: all(job["status"] not in ("queued", "running") for job in list_jobs()))
    assert [job for job in list_jobs() if job["error"] == "job_failed"] == []
