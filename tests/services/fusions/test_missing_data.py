"""Neighbors under the default `missing_fill` and `default_weight`, on sparse data."""

import numpy as np
import polars as pl
import pytest

from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets import upload_objects
from tests.support.datasets.randomized import generate_random_objects
from tests.support.erasure import wait_for_purge

SPARSE_OBJECTS = generate_random_objects(5, 90, shapes=("plain", "typos"), missing=0.35)
STORES = ["all", "fused", "neighbors", "none"]


def get_top_ten(api, fusion):
    """Return the ids of each object's ten nearest neighbors, by id."""
    ids, distances = (
        assert_success(api.get(f"{fusion}/objects"))["ids"],
        fetch_matrix(api, fusion, "expected"),
    )
    np.fill_diagonal(distances, np.inf)
    nearest = np.array(ids)[distances.argsort(axis=1, kind="stable")[:, :10]]
    return dict(zip(ids, nearest.tolist(), strict=True))


def get_empty_fraction(api, fusion, patient_ids):
    top_ten = get_top_ten(api, fusion)
    return np.mean([other.startswith("empty") for id_ in patient_ids for other in top_ten[id_]])


def query_neighbors(api, fusion, id_, elements, **params):
    body = {"objects": [{"id": id_, "elements": elements}]}
    return assert_success(api.post(f"{fusion}/query", json=body, params=params))["results"][0][
        "neighbors"
    ]


def get_neighbors(api, fusion, id_, **params):
    return assert_success(api.get(f"{fusion}/neighbors", params={"object": id_, **params}))[
        "neighbors"
    ]


def test_records_with_sex_alone_are_not_nearest_on_table(api, dataset):
    random = np.random.default_rng(0)
    patients = {
        f"p{index}": {"r": {"sex": "fm"[index % 2], **{f"x{i}": random.normal() for i in range(7)}}}
        for index in range(300)
    }
    upload_objects(
        api, dataset, patients | {f"empty{index}": {"r": {"sex": "f"}} for index in range(10)}
    )
    women = list(patients)[::2]
    cohort_mean_fusion = compute_resource(api, dataset, "fusions", missing_fill="cohort_mean")
    assert get_empty_fraction(api, cohort_mean_fusion, women) == 1
    assert get_empty_fraction(api, compute_resource(api, dataset, "fusions"), women) < 0.05


def test_records_with_sex_alone_are_not_nearest_to_sickest_of_pbcseq(api, dataset, shared):
    path = shared / "data/survival/pbcseq.csv"
    series = ["bili", "chol", "albumin", "alk.phos", "ast", "platelet", "protime"]
    columns = {"id": "id", "time": "day", "series": series, "label": ["futime", "status"]}
    assert_success(post_csv(api, f"{dataset}/tables/visit", path, **columns))
    upload_objects(api, dataset, {f"empty{index}": {"visit": {"sex": "f"}} for index in range(10)})
    sickest = pl.read_csv(path).filter(pl.col("bili") > 10)["id"].unique().cast(str)
    cohort_mean_fusion = compute_resource(
        api, dataset, "fusions", missing_fill="cohort_mean", transform="none"
    )
    assert get_empty_fraction(api, cohort_mean_fusion, sickest) > 0.3
    assert get_empty_fraction(api, compute_resource(api, dataset, "fusions"), sickest) < 0.05


def test_rare_noise_series_barely_change_neighbors(api, dataset, shared):
    tuples = pl.read_csv(shared / "data/physionet2012/set-a.csv.gz", infer_schema=False)
    ids = tuples["object"].unique().sort()[:500].to_list()
    assert_success(
        post_csv(api, f"{dataset}/tuples", tuples.filter(pl.col("object").is_in(ids)).write_csv())
    )
    before = get_top_ten(api, compute_resource(api, dataset, "fusions"))
    random, rows = np.random.default_rng(0), ["object,element,field,value"]
    for test, coverage in enumerate(random.uniform(0.01, 0.1, 300)):
        tested_ids = random.choice(ids, round(coverage * len(ids)), replace=False)
        rows += [f"{id_},noise{test},0,{random.normal():.3f}" for id_ in tested_ids]
    assert_success(post_csv(api, f"{dataset}/tuples", "\n".join(rows)))
    after = get_top_ten(api, compute_resource(api, dataset, "fusions"))
    assert np.mean([len(set(before[id_]) & set(after[id_])) for id_ in ids]) >= 9


@pytest.fixture(scope="module")
def sparse_dataset(api):
    dataset = create_empty_dataset(api)
    upload_objects(api, dataset, SPARSE_OBJECTS)
    return dataset


def test_default_weight_is_coverage(api, sparse_dataset):
    fusion = compute_resource(api, sparse_dataset, "fusions", weights={"plain": 2})
    coverages = {
        name: np.mean([name in elements for elements in SPARSE_OBJECTS.values()])
        for name in ("record", "typos")
    }
    assert assert_success(api.get(fusion))["result"]["weights"] == pytest.approx(
        coverages | {"plain": 2}
    )


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("params", [{}, {"to": 3}])
def test_copy_of_stored_object_gets_its_neighbors(api, sparse_dataset, store, params):
    fusion = compute_resource(api, sparse_dataset, "fusions", store=store)
    for id_ in list(SPARSE_OBJECTS)[:12]:
        expected = get_neighbors(api, fusion, id_, **params)
        assert query_neighbors(api, fusion, id_, SPARSE_OBJECTS[id_], **params) == expected


def test_refresh_measures_added_object_as_query_did_when_anchors_change(api, dataset):
    upload_objects(api, dataset, SPARSE_OBJECTS)
    base = compute_resource(api, dataset, "fusions", name="base")
    added = {"record": {"plain": 4.0}, "typos": [[0, 3.0]]}
    queried = {
        neighbor["id"]: neighbor for neighbor in query_neighbors(api, base, "added", added, k=90)
    }
    edited = {f"o{index}": {"typos": [[50, 1.5]], "record": {"plain": 1}} for index in range(40)}
    upload_objects(api, dataset, edited | {"added": added})
    refreshed = compute_resource(api, dataset, "fusions", base="base")
    neighbors = get_neighbors(api, refreshed, "added", k=90)
    unedited = [neighbor for neighbor in neighbors if neighbor["id"] not in edited]
    assert unedited == [neighbor for id_, neighbor in queried.items() if id_ not in edited]


@pytest.mark.parametrize("store", STORES)
def test_erasing_anchors_keeps_other_distances(api, dataset, store):
    upload_objects(api, dataset, SPARSE_OBJECTS)
    fusion = compute_resource(api, dataset, "fusions", store=store, name="base")
    before = fetch_matrix(api, fusion, "expected")
    for id_ in ("o0", "o1"):  # the first two ids, and anchors of every element that they have
        assert_success(api.delete(f"{dataset}/objects/{id_}"))
    wait_for_purge(api, dataset, "o1")
    for path in (fusion, compute_resource(api, dataset, "fusions", base="base")):
        np.testing.assert_array_equal(fetch_matrix(api, path, "expected"), before[2:, 2:])
