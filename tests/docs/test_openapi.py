"""docs/openapi.json is current and complete, and a working client can be generated from it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api_requests import assert_success
from tests.support.paths import ROOT
from tests.support.servers import ADMIN_KEY

OPENAPI_PATH = ROOT / "docs/openapi.json"
GENERATOR_BIN = Path(sys.prefix) / "generator/bin"


@pytest.fixture(scope="module")
def document(api):
    return assert_success(api.get("/openapi.json"))


@pytest.fixture(scope="module")
def operations(document):
    return [operation for methods in document["paths"].values() for operation in methods.values()]


def test_openapi_file_is_current(document):
    is_current = json.loads(OPENAPI_PATH.read_text()) == document
    assert is_current, "Run `make openapi`."


def test_operations_have_unique_summary_and_known_tag(document, operations):
    summaries = [operation["summary"] for operation in operations]
    tags = {tag["name"] for tag in document["tags"]}
    for operation in operations:
        summary, name = operation["summary"], operation["operationId"]
        assert len(summary.split()) >= 3, f"{name} needs a docstring"
        assert len(summary) <= 100, name
        assert summaries.count(summary) == 1, name
        assert set(operation["tags"]) <= tags, name


def test_request_bodies_have_examples(operations):
    for operation in filter(lambda operation: "requestBody" in operation, operations):
        media_types = operation["requestBody"]["content"].values()
        keys = {key for media_type in media_types for key in (*media_type, *media_type["schema"])}
        assert keys & {"example", "examples"}, operation["operationId"]


def test_responses_have_schemas(operations):
    for operation in operations:
        name = operation["operationId"]
        for status, response in operation["responses"].items():
            media_types = response.get("content", {}).values()
            assert status == "204" or (
                media_types and all(media_type["schema"] for media_type in media_types)
            ), name
        assert "4XX" in operation["responses"] or operation["tags"] == ["health"], name


@pytest.mark.skipif(not GENERATOR_BIN.is_dir(), reason="`make test` installs the generator")
def test_generated_client_runs_main_workflow(api, tmp_path):
    (tmp_path / "config.json").write_text('{"post_hooks": []}')  # no formatting
    generate = [
        GENERATOR_BIN / "openapi-python-client",
        "generate",
        "--path",
        OPENAPI_PATH,
        "--meta",
        "none",
    ]
    options = ["--output-path", "generated", "--config", "config.json"]
    subprocess.run([*generate, *options], cwd=tmp_path, check=True, capture_output=True)
    job = [GENERATOR_BIN / "python", Path(__file__).with_name("generated_job.py")]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([*job, str(api.base_url), ADMIN_KEY], env=environment)

    assert json.loads(output) == {
        "scale": "max",  # the generated defaults have not overridden the preset
        "neighbors": ["ward 3/12", "cyd"],
        "query": "cyd",
        "matrix": assert_success(api.get("/v1/datasets/generated/fusions/main/matrices/fm"))[
            "values"
        ],
        "problem": "not_found",
    }
