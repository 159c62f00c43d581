"""Ids and names that look like paths, markup, SQL or formulas."""

import csv
import io
import re

import pytest

from tests.support.access import create_key
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
)
from tests.support.datasets.all_types import join_path
from tests.support.erasure import list_paths_under
from tests.support.servers import run_server_thread

SPECIAL_NAMES = [
    "../../escaped",
    "a/elements/record",
    "/v1/keys",
    "100%25 %2F?x=1#y",
    "back\\slash",
    'it\'s "quoted"; DROP TABLE objects; --',
    "two\r\nSet-Cookie: lines",
    "<script>alert(1)</script>",
    "=1+1",
    "$\\frac{$ {} {0} %s",
    "^.*$",
    "Zoë 患者",
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("injection")


@pytest.fixture(scope="module")
def api(root):
    with run_server_thread(data=root / "deep/data") as client:
        yield client


def assert_no_user_named_file(root):
    allowed_pattern = r"deep|deep/data(/data[\w.-]*|/audit-journal(/\w+\.ndjson)?"
    allowed_pattern += r"|/blobs(/jobs(/[0-9a-f]{32}(/[\w.-]+)*)?)?)?"
    paths = [path.relative_to(root).as_posix() for path in list_paths_under(root)]
    assert [
        path for path in paths if not re.fullmatch(allowed_pattern, path) or "escaped" in path
    ] == []


def build_elements(number):
    elements = {name: {name: number, "kind": SPECIAL_NAMES[number % 3]} for name in SPECIAL_NAMES}
    return elements | {"outcome": SPECIAL_NAMES[7 + number % 2 * 2]}


def create_fused_dataset(api):
    """Return the paths of a dataset and its fusion, with special ids, elements and classes."""
    dataset = create_empty_dataset(api)
    assert_success(api.put(f"{dataset}/elements/outcome", json={"type": "label"}))
    for number, id_ in enumerate(SPECIAL_NAMES):
        assert_success(
            api.put(join_path(dataset, "objects", id_), json={"elements": build_elements(number)})
        )
    return dataset, compute_resource(api, dataset, "fusions")


@pytest.fixture(scope="module")
def paths(api):
    return create_fused_dataset(api)


def test_special_names_round_trip(api, paths):
    dataset, _ = paths
    for number, name in enumerate(SPECIAL_NAMES):
        expected = {"id": name, "elements": build_elements(number)}
        assert assert_success(api.get(join_path(dataset, "objects", name))) == expected
        assert assert_success(api.get(join_path(dataset, "elements", name)))["name"] == name


def test_fusion_accepts_special_names(api, paths):
    _, fusion = paths
    assert assert_success(api.get(f"{fusion}/objects"))["ids"] == sorted(SPECIAL_NAMES)
    for name in SPECIAL_NAMES:
        pair = assert_success(
            api.get(f"{fusion}/distance", params={"a": name, "b": SPECIAL_NAMES[0]})
        )
        assert (pair["a"], set(pair["elements"])) == (name, set(SPECIAL_NAMES))
        assert assert_success(api.get(join_path(fusion, "elements", name, "matrix")))[
            "rows"
        ] == sorted(SPECIAL_NAMES)


def test_audit_search_accepts_special_ids(api, paths):
    dataset, fusion = paths
    for id_ in SPECIAL_NAMES:
        assert_success(api.get(join_path(dataset, "objects", id_)))
        assert_success(api.get(f"{fusion}/distance", params={"a": id_, "b": id_}))
        entries = assert_success(api.get("/v1/audit", params={"object": id_}))["items"]
        assert {e["action"] for e in entries} >= {"replace_object", "get_object", "get_distance"}


def test_csv_export_escapes_special_ids(api, paths):
    _, fusion = paths
    text = api.get(f"{fusion}/matrices/fm", params={"format": "csv"}).text
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    expected = [f"'{id_}" if id_ == "=1+1" else id_ for id_ in sorted(SPECIAL_NAMES)]
    assert header[1:] == [row[0] for row in rows] == expected


def test_heatmap_renders_special_ids(api, paths):
    _, fusion = paths
    assert api.get(f"{fusion}/heatmap.png").content.startswith(b"\x89PNG")


def test_classifier_accepts_special_names(api, paths, root):
    dataset, _ = paths
    spec = {"label": "outcome", "element": SPECIAL_NAMES[10], "folds": 2}
    classifier = compute_resource(api, dataset, "classifiers", **spec)
    predictions = assert_success(api.get(f"{classifier}/predictions"))["items"]
    assert {item["id"] for item in predictions} == set(SPECIAL_NAMES)
    assert_no_user_named_file(root)


def test_erasure_accepts_special_ids(api, root):
    dataset, fusion = create_fused_dataset(api)
    for id_ in SPECIAL_NAMES[:-2]:
        assert_success(api.delete(join_path(dataset, "objects", id_)))
    assert assert_success(api.get(f"{fusion}/objects"))["ids"] == sorted(SPECIAL_NAMES[-2:])
    assert_no_user_named_file(root)


@pytest.mark.parametrize("name", SPECIAL_NAMES)
def test_datasets_results_and_keys_accept_special_names(api, name, root):
    dataset = join_path("/v1/datasets", name)
    _, headers = create_key(api, "write", name=name)
    assert assert_success(api.put(dataset, headers=headers))["name"] == name
    assert_success(api.put(f"{dataset}/objects/p", json={"elements": {"record": {"age": 1}}}))
    created = api.post(f"{dataset}/fusions", json={"name": name}, params={"wait": 600})
    assert "set-cookie" not in created.headers
    assert created.headers["x-content-type-options"] == "nosniff"
    assert assert_success(api.get(created.headers["location"]))["name"] == name
    assert (
        assert_success(api.get(join_path(dataset, "fusions", name)))["id"]
        == assert_success(created)["id"]
    )
    assert assert_success(api.get("/v1/me", headers=headers))["name"] == name
    assert_no_user_named_file(root)


@pytest.mark.parametrize(
    ("method", "suffix", "status", "code", "cause"),
    [
        ("GET", "%2F..%2F{other}", 403, "forbidden", "other datasets"),
        ("GET", "/%2E%2E/{other}", 404, "not_found", "Not Found"),
        ("GET", "/fusions/..%2F..%2F{other}", 404, "not_found", "fusion"),
        ("PUT", "/objects/%2E%2E", 422, "invalid_input", r"\bid\b"),
    ],
)
def test_dot_segments_cannot_escape_dataset(api, dataset, method, suffix, status, code, cause):
    _, headers = create_key(api, "admin", ["own"])
    assert_success(api.put("/v1/datasets/own"))
    url = "/v1/datasets/own" + suffix.format(other=dataset.rsplit("/", 1)[1])
    body = {"elements": {}} if method == "PUT" else None
    assert_problem(
        api.request(method, url, json=body, headers=headers), status, code=code, match=cause
    )
