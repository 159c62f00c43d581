"""Every `result` conforms to its schema in the OpenAPI document, with no unlisted key."""

import tarfile

import jsonschema_rs
import pytest

from tests.compatibility.create_archive import ARCHIVE_DIRECTORY, build_registry_patient
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
)
from tests.support.datasets import upload_objects
from tests.support.servers import run_server_thread

SCHEMA_NAMES = {
    "fusions": "FusionResult",
    "spaces": "SpaceResult",
    "clusterings": "ClusteringResult",
    "classifiers": "ClassifierResult",
}


def compute_results(api):
    """Compute results that together have the optional keys of each schema."""
    dataset = create_empty_dataset(api)
    for name, element_type in {"note": "text", "dx": "set", "outcome": "label"}.items():
        assert_success(api.put(f"{dataset}/elements/{name}", json={"type": element_type}))
    objects = {f"p{number:02}": build_registry_patient(number) for number in range(30)}
    objects["p01"]["record"]["volume"] = 1e9  # a suspect value
    upload_objects(api, dataset, objects)
    window = {"index": "record.diagnosed", "to": "P100D"}
    classifier = {"label": "outcome", "folds": 2}
    for kind, spec in [
        ("fusions", {"name": "main", "time": window, "learn_weights": "outcome"}),
        ("fusions", {"base": "main"}),
        ("spaces", {"element": "record"}),
        ("spaces", {"fusion": "main", "axes": {"numeric": ["psa"], "categorical": ["dx"]}}),
        ("clusterings", {"fusion": "main", "k": "auto", "compare_with": "outcome"}),
        ("classifiers", classifier | {"element": "record", "method": "2dss"}),
        ("classifiers", classifier | {"fusion": "main", "method": "knn"}),
        ("classifiers", classifier | {"fusion": "main", "method": "auto", "folds": 0}),
    ]:
        compute_resource(api, dataset, kind, **spec)


@pytest.fixture(scope="module", params=["current", "0.1.0"])
def server(request, tmp_path_factory):
    """A client of a server with every type of result, computed now or stored by a release."""
    directory = tmp_path_factory.mktemp("results")
    if request.param != "current":
        with tarfile.open(ARCHIVE_DIRECTORY / f"{request.param}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
    with run_server_thread(data=directory / "data") as api:
        if request.param == "current":
            compute_results(api)
        yield api


@pytest.fixture(scope="module")
def schemas(server):
    return assert_success(server.get("/openapi.json"))["components"]["schemas"]


def build_strict_validator(schemas, name):
    """Return a validator of the component `name` that also rejects unlisted keys."""
    closed = {key: schema | {"additionalProperties": False} for key, schema in schemas.items()}
    root = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": closed}}
    return jsonschema_rs.Draft202012Validator(root)


def list_results(api, kind):
    names = [dataset["name"] for dataset in fetch_all_items(api, "/v1/datasets")]
    resources = [
        item for name in names for item in fetch_all_items(api, f"/v1/datasets/{name}/{kind}")
    ]
    results = [resource["result"] for resource in resources if resource["status"] == "succeeded"]
    assert results
    return results


@pytest.mark.parametrize("kind", SCHEMA_NAMES)
def test_results_conform_to_schema(server, schemas, kind):
    validator = build_strict_validator(schemas, SCHEMA_NAMES[kind])
    errors = [
        (error.instance_path, error.message)
        for result in list_results(server, kind)
        for error in validator.iter_errors(result)
    ]
    assert errors == []


@pytest.mark.parametrize("kind", SCHEMA_NAMES)
def test_results_lack_required_key_of_other_schemas(server, schemas, kind):
    """Generated clients choose the first member of the union whose required keys are present."""
    for result in list_results(server, kind):
        matches = [n for n in SCHEMA_NAMES.values() if result.keys() >= set(schemas[n]["required"])]
        assert matches == [SCHEMA_NAMES[kind]]


def test_resource_refers_to_every_result_schema(schemas):
    members = schemas["Resource"]["properties"]["result"]["anyOf"]
    references = [{"$ref": f"#/components/schemas/{name}"} for name in SCHEMA_NAMES.values()]
    assert members == [*references, {"type": "null"}]
