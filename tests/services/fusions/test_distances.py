"""Fused values over HTTP, against worked examples and the plain reference."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from simfuse.core.fusion.result import FusionResult
from simfuse.core.fusion.storage import cost_model
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets import to_csv
from tests.support.datasets.basic import MATRIX_NAMES
from tests.support.datasets.randomized import generate_random_objects
from tests.support.reference import compute_fused_matrices
from tests.support.servers import run_server_thread

OBJECTS = {
    id_: elements
    for id_, elements in generate_random_objects(5, 40, shapes=("plain", "typos")).items()
    if elements
}


@pytest.fixture(scope="module")
def cohort(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(OBJECTS)))
    return dataset


@pytest.fixture(scope="module")
def fusion(api, cohort):
    return compute_resource(api, cohort, "fusions")


@pytest.fixture(scope="module", params=["paper", "robust"])
def worked_example(request, api, shared):
    """A preset, and the fusion of the worked example under it."""
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", shared / "examples/cohort.csv"))
    options = {"missing_fill": "cohort_mean", "default_weight": "equal", "transform": "none"}
    return request.param, compute_resource(api, dataset, "fusions", preset=request.param, **options)


def test_distances_match_worked_example(api, shared, worked_example):
    preset, fusion = worked_example
    lines = (shared / "examples/cohort-distances.csv").read_text().splitlines()
    rows = [row for row in csv.DictReader(lines) if row.pop("preset") == preset]
    assert len(rows) == 21
    for row in rows:
        response = assert_success(
            api.get(f"{fusion}/distance", params={"a": row.pop("a"), "b": row.pop("b")})
        )
        actual = {name: (response | response["elements"])[name] for name in row}
        expected = {name: float(value) if value else None for name, value in row.items()}
        assert actual == pytest.approx(expected, abs=1e-5)


def test_suspects_match_worked_example(api, worked_example):
    preset, fusion = worked_example
    suspects = assert_success(api.get(fusion))["result"]["elements"]["Calcium"]["suspects"]
    assert suspects == [{"object": "p3", "field": None, "value": 4700}] * (preset == "robust")


def test_gower_matches_r_daisy(api, dataset, shared):
    assert_success(
        post_csv(api, f"{dataset}/tables/crx", shared / "data/tables/crx.csv", id="id", label="A16")
    )
    fusion = compute_resource(
        api, dataset, "fusions", preset="paper", elements={"crx": {"metric": "gower"}}
    )
    actual = assert_success(api.get(f"{fusion}/elements/crx/matrix", params={"raw": True}))
    table = pd.DataFrame(actual["values"], actual["rows"], actual["columns"])
    daisy = pd.read_csv(shared / "examples/crx-daisy.csv", dtype={"a": str, "b": str})
    actual = [table.loc[a, b] for a, b in zip(daisy.a, daisy.b, strict=True)]
    np.testing.assert_allclose(actual, daisy.gower, atol=1e-6)


@pytest.mark.parametrize("preset", ["paper", "robust"])
def test_matrices_match_reference(api, cohort, preset):
    fusion = compute_resource(
        api, cohort, "fusions", preset=preset, weights={"plain": 2, "typos": 0}
    )
    assert assert_success(api.get(f"{fusion}/objects"))["ids"] == sorted(OBJECTS)
    for name, expected in compute_fused_matrices(OBJECTS, preset, {"plain": 2, "typos": 0}).items():
        np.testing.assert_allclose(fetch_matrix(api, fusion, name), expected, atol=1e-5)


def read_all_endpoints(api, fusion):
    """Return one response of each kind: matrices, a distance and neighbors."""
    paths = [f"matrices/{name}" for name in MATRIX_NAMES]
    paths += ["elements/plain/matrix", "distance?a=o1&b=o2", "neighbors?object=o0&explain=true"]
    return [assert_success(api.get(f"{fusion}/{path}")) for path in paths]


@pytest.mark.parametrize("store", ["fused", "neighbors", "none"])
def test_store_does_not_change_values(api, dataset, fusion, store):
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(OBJECTS)))
    other = compute_resource(api, dataset, "fusions", store=store)
    assert [assert_success(api.get(f))["result"]["store"] for f in (fusion, other)] == [
        "all",
        store,
    ]
    assert read_all_endpoints(api, other) == read_all_endpoints(api, fusion)


@pytest.mark.parametrize("preset", ["paper", "robust"])
def test_row_order_bands_and_threads_do_not_change_values(
    api, cohort, tmp_path, monkeypatch, preset
):
    expected = read_all_endpoints(api, compute_resource(api, cohort, "fusions", preset=preset))
    header, *lines = to_csv(OBJECTS).splitlines()
    random.Random(0).shuffle(lines)
    monkeypatch.setattr(cost_model, "TARGET_STEP_SECONDS", 1e-6)
    with run_server_thread(data=tmp_path, threads=5) as other:
        dataset = create_empty_dataset(other)
        for part in (lines[:100], lines[100:]):
            assert_success(post_csv(other, f"{dataset}/tuples", "\n".join([header, *part])))
        assert (
            read_all_endpoints(other, compute_resource(other, dataset, "fusions", preset=preset))
            == expected
        )
        assert len(list(tmp_path.rglob("band-*.npy"))) > 10


def test_new_weights_reuse_the_element_matrices(api, cohort, fusion, dataset, monkeypatch):
    spec = {"weights": {"record": 3}, "only": ["record", "plain"], "thresholds": "fixed"}
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(OBJECTS)))
    expected = read_all_endpoints(api, compute_resource(api, dataset, "fusions", **spec))
    monkeypatch.delattr("simfuse.core.fusion.storage.band_writer.iterate_lower_triangle")
    assert read_all_endpoints(api, compute_resource(api, cohort, "fusions", **spec)) == expected


@pytest.mark.parametrize("format_", ["json", "csv", "parquet"])
def test_export_formats_contain_same_rows(api, fusion, format_):
    response = api.get(f"{fusion}/matrices/fm", params={"format": format_, "offset": 3, "limit": 9})
    if format_ == "json":
        table = pd.DataFrame(
            *(assert_success(response)[key] for key in ("values", "rows", "columns"))
        )
    else:
        read = pd.read_csv if format_ == "csv" else pd.read_parquet
        table = read(io.BytesIO(response.content)).set_index("id")
    assert list(table.columns) == sorted(OBJECTS)
    assert list(table.index) == sorted(OBJECTS)[3:12]
    np.testing.assert_array_equal(table.to_numpy(np.float32), fetch_matrix(api, fusion)[3:12])


def test_thresholds_mask_uncertain_pairs(api, fusion):
    fm, ufm, dfm = (fetch_matrix(api, fusion, name) for name in ("fm", "ufm", "dfm"))
    masked = fetch_matrix(api, fusion, max_ufm=0.5, max_dfm=0.2)
    np.testing.assert_array_equal(masked, np.where((ufm >= 0.5) | (dfm >= 0.2), np.nan, fm))
    np.testing.assert_array_equal(
        fetch_matrix(api, fusion, max_ufm=0.5), np.where(ufm >= 0.5, np.nan, fm)
    )


def test_robust_thresholds_are_the_95th_percentiles(api, dataset):
    assert_success(
        post_csv(api, f"{dataset}/tuples", to_csv(generate_random_objects(1, 60, missing=0.06)))
    )
    fusion = compute_resource(api, dataset, "fusions")
    result, pairs = assert_success(api.get(fusion))["result"], np.triu_indices(60, 1)
    for name in ("ufm", "dfm"):
        expected = np.nanpercentile(fetch_matrix(api, fusion, name)[pairs], 95)
        assert result[f"max_{name}"] == pytest.approx(expected)


def test_raised_max_ufm_is_capped(api, fusion):
    assert np.percentile(fetch_matrix(api, fusion, "ufm"), 95) > 0.8
    assert assert_success(api.get(fusion))["result"]["max_ufm"] == 0.6


def test_two_missing_of_five_is_at_the_threshold(api, dataset):
    rows = [f"{id_},e{n},0,1" for id_, count in (("a", 5), ("b", 3)) for n in range(count)]
    assert_success(
        post_csv(api, f"{dataset}/tuples", "\n".join(["object,element,field,value", *rows]))
    )
    distance = f"{compute_resource(api, dataset, 'fusions', preset='paper')}/distance?a=a&b=b"
    assert [assert_success(api.get(distance))[key] for key in ("ufm", "uncertain")] == [0.4, True]
    assert not assert_success(api.get(f"{distance}&max_ufm=0.41"))["uncertain"]


@pytest.fixture(scope="module")
def disjoint_fusion(api):
    """A fusion in which `007` shares no element with `7` and `=1+1`."""
    dataset = create_empty_dataset(api)
    table = "object,element,field,value\n007,x,0,1\n7,y,0,1\n=1+1,y,0,2"
    assert_success(post_csv(api, f"{dataset}/tuples", table))
    return compute_resource(api, dataset, "fusions")


def test_pair_without_shared_element_has_null_distance(api, disjoint_fusion):
    response = assert_success(api.get(f"{disjoint_fusion}/distance?a=007&b=7"))
    assert (response["fm"], response["dfm"], response["uncertainty"]) == (None, None, 1)


@pytest.mark.parametrize(("object_id", "expected"), [("007", []), ("7", ["=1+1"])])
def test_neighbors_must_share_an_element(api, disjoint_fusion, object_id, expected):
    neighbors = assert_success(api.get(f"{disjoint_fusion}/neighbors?object={object_id}"))[
        "neighbors"
    ]
    assert [neighbor["id"] for neighbor in neighbors] == expected


def test_csv_export_escapes_formula_ids(api, disjoint_fusion):
    assert api.get(f"{disjoint_fusion}/matrices/fm?format=csv").text.startswith("id,007,7,'=1+1\n")


def test_numerically_equal_id_is_not_found(api, disjoint_fusion):
    assert_problem(
        api.get(f"{disjoint_fusion}/distance?a=07&b=7"), 404, code="not_found", match="'07'"
    )


def test_result_matches_its_schema(api, cohort, fusion):
    refresh = compute_resource(api, cohort, "fusions", base=fusion.rpartition("/")[2])
    for path in (fusion, refresh):
        result = assert_success(api.get(path))["result"]
        assert TypeAdapter(FusionResult).validate_python(result, strict=True) == result
