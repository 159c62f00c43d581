import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    post_csv,
)
from tests.support.datasets import to_csv
from tests.support.datasets.clustered import generate_clustered_objects
from tests.support.servers import run_server_thread, wait_until


def create_fused_dataset(api, **spec):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(generate_clustered_objects(90))))
    return dataset, compute_resource(api, dataset, "fusions", name="main", **spec)


@pytest.fixture(scope="module")
def cohort(api):
    return create_fused_dataset(api)[0]


@pytest.fixture(scope="module")
def clustering(api, cohort):
    return compute_resource(api, cohort, "clusterings", fusion="main", compare_with="group")


def test_spec_stores_fusion_id(api, cohort, clustering):
    expected = assert_success(api.get(f"{cohort}/fusions/main"))["id"]
    assert assert_success(api.get(clustering))["spec"]["fusion"] == expected


def test_auto_k_recovers_groups(api, clustering):
    result = assert_success(api.get(clustering))["result"]
    assert (result["k"], result["agreement"]["nmi"], result["stability"]) == (3, 1, 1)
    assert max(result["candidates"], key=lambda item: item["silhouette"])["k"] == 3


def test_assignments_are_paginated(api, clustering):
    assignments = fetch_all_items(api, f"{clustering}/assignments", limit=40)
    assert [item["cluster"] for item in assignments] == [0, 1, 2] * 30


def test_assignments_are_filtered_by_cluster(api, clustering):
    expected = fetch_all_items(api, f"{clustering}/assignments")[1::3]
    assert fetch_all_items(api, f"{clustering}/assignments", cluster=1, limit=7) == expected


def test_assign_returns_clusters_in_request_order(api, clustering):
    queries = dict(reversed(generate_clustered_objects(3, seed=1, prefix="n").items()))
    assignments = assert_success(post_csv(api, f"{clustering}/assign", to_csv(queries)))["results"]
    expected = [(id_, int(id_[1:])) for id_ in queries]
    assert [(item["id"], item["cluster"]) for item in assignments] == expected


def test_assign_warns_when_observation_span_is_short(api, clustering):
    body = {"objects": [{"id": "early", "elements": {"labs": [[0, 20]]}}]}
    [assignment] = assert_success(api.post(f"{clustering}/assign", json=body))["results"]
    assert "Its data end at 0" in assignment["warning"]


@pytest.mark.parametrize("method", ["kmedoids", "spectral", "consensus"])
def test_result_does_not_depend_on_fusion_store(api, cohort, method):
    outputs = []
    for store in ("all", "fused", "neighbors", "none"):
        fusion = compute_resource(api, cohort, "fusions", store=store).rpartition("/")[2]
        clustering = compute_resource(
            api, cohort, "clusterings", fusion=fusion, method=method, k=5, resamples=1
        )
        outputs.append(
            (
                assert_success(api.get(clustering))["result"],
                fetch_all_items(api, f"{clustering}/assignments"),
            )
        )
    assert outputs[1:] == outputs[:-1]


@pytest.mark.parametrize(
    ("spec", "status", "cause"),
    [
        ({"fusion": "other"}, 404, "'other'"),
        ({"k": 91}, 422, "at least 91 objects"),
        ({"k": 0}, 422, r"\bk\b.*greater than or equal to 1"),
        ({"compare_with": "labs"}, 422, "'labs' is not a label"),
        ({"linkage": "average"}, 422, "`linkage` is for the method hierarchical"),
        ({"method": "hdbscan", "neighbors": 5}, 422, "`neighbors` is for the method spectral"),
        ({"method": "spectral", "min_samples": 5}, 422, "`min_samples` is for the method hdbscan"),
        ({"min_cluster_size": 5}, 422, "`min_cluster_size` is for the method hdbscan"),
    ],
)
def test_invalid_spec_is_rejected(api, cohort, spec, status, cause):
    response = api.post(f"{cohort}/clusterings", json={"fusion": "main"} | spec)
    code = {404: "not_found", 422: "invalid_input"}[status]
    assert_problem(response, status, code=code, match=cause)


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    """Yield a client and a dataset that has more objects than `max_matrix_objects`."""
    with run_server_thread(data=tmp_path_factory.mktemp("limited"), max_matrix_objects=30) as api:
        yield api, create_fused_dataset(api, store="neighbors")[0]


def test_matrix_limit_error_lists_feasible_methods(limited_server):
    api, dataset = limited_server
    response = api.post(f"{dataset}/clusterings", json={"fusion": "main", "method": "hdbscan"})
    assert_problem(response, 422, code="over_limit", match="SIMFUSE_MAX_MATRIX_OBJECTS")
    assert response.json()["methods"] == ["kmedoids", "spectral", "consensus"]


@pytest.mark.parametrize("method", ["kmedoids", "spectral", "consensus"])
def test_cohort_above_matrix_limit_is_sampled(limited_server, method):
    api, dataset = limited_server
    spec = {"fusion": "main", "method": method, "k": 3, "compare_with": "group"}
    result = assert_success(api.get(compute_resource(api, dataset, "clusterings", **spec)))[
        "result"
    ]
    assert (result["sample"], result["agreement"]["ari"]) == (30, 1)


def test_clustering_works_after_medoid_is_erased(api):
    dataset, fusion = create_fused_dataset(api)
    clustering = compute_resource(api, dataset, "clusterings", fusion="main", k=3, name="groups")
    axes = {"numeric": ["record"], "categorical": ["labs"]}
    space = compute_resource(api, dataset, "spaces", fusion="main", axes=axes)
    medoid = assert_success(api.get(clustering))["result"]["clusters"][1]["medoid"]
    before = fetch_all_items(api, f"{clustering}/assignments")
    assert_success(api.delete(f"{dataset}/objects/{medoid}"))

    def assert_medoid_is_erased():
        assert fetch_all_items(api, f"{clustering}/assignments") == [
            item for item in before if item["id"] != medoid
        ]
        for url in (clustering, f"{fusion}/map?clustering=groups", f"{space}/assignments"):
            assert medoid not in str(assert_success(api.get(url)))
        response = assert_success(
            post_csv(
                api,
                f"{clustering}/assign",
                to_csv(generate_clustered_objects(3, seed=1, prefix="n")),
            )
        )
        assert [item["cluster"] for item in response["results"]] == [0, 1, 2]

    assert_medoid_is_erased()
    wait_until(
        lambda: assert_success(api.get(f"{dataset}/erasures/{medoid}"))["status"] == "succeeded"
    )
    assert_medoid_is_erased()
