import tracemalloc

import msgspec
import numpy as np
import polars as pl
import pytest
from scipy.stats import mannwhitneyu
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, silhouette_score

from simfuse import demo
from simfuse.core.cluster.clustering import Clustering
from simfuse.core.cluster.fitting import fit_clustering
from simfuse.core.cluster.inputs import ClusteringInputs
from simfuse.core.cluster.methods import METHODS
from simfuse.core.cluster.spec import ClusteringSpec
from simfuse.core.library.similarity import fuse
from simfuse.core.loading.cohort_builder import build_cohort_from_objects
from simfuse.errors import Invalid, OverLimit
from tests.support.datasets.clustered import SCHEMAS, generate_clustered_objects

parametrize_method = pytest.mark.parametrize("method", METHODS)


def fit_with_options(fusion, max_matrix_objects=10_000, **spec):
    spec = ClusteringSpec(**{"fusion": "f", "resamples": 1, "max_k": 5} | spec)
    return fit_clustering(fusion, spec, max_matrix_objects=max_matrix_objects)


def assign_objects(clustering, objects):
    return clustering.assign_objects(
        build_cohort_from_objects(objects, clustering.fusion.snapshot.schemas)
    )


@pytest.fixture(scope="module")
def fusion():
    return fuse(generate_clustered_objects(90), SCHEMAS).fusion


@pytest.fixture(scope="module")
def gaussian_fusion():
    points = np.random.default_rng(0).normal(size=(80, 3)).tolist()
    return fuse(
        {
            f"{index:02}": {"r": dict(zip("xyz", point, strict=True))}
            for index, point in enumerate(points)
        }
    ).fusion


@pytest.fixture(scope="module")
def demo_fusion():
    return fuse(demo.demo_tuples(400), demo.SCHEMAS).fusion


@parametrize_method
def test_demo_groups_are_recovered(demo_fusion, method):
    clustering = fit_with_options(demo_fusion, method=method)
    placed, groups = clustering.labels >= 0, np.array(demo_fusion.cohort.get_labels("group"))
    assert clustering.k == 4
    assert placed.mean() > (0.98 if method == "hdbscan" else 0.999)
    assert adjusted_rand_score(groups[placed], clustering.labels[placed]) > 0.9
    assert clustering.summary["stability"] > 0.75


@pytest.fixture(scope="module", params=METHODS)
def clustering(fusion, request):
    return fit_with_options(fusion, method=request.param, k=3, compare_with="group")


@pytest.fixture(scope="module")
def queries():
    objects = generate_clustered_objects(9, seed=1, prefix="n")
    del objects["n0000"], objects["n0005"]  # without labs, HDBSCAN may label them as noise
    return objects


def test_new_objects_are_assigned_to_their_group(clustering, queries):
    actual = [item["cluster"] for item in assign_objects(clustering, queries)]
    assert actual == [clustering.labels[int(id_[1:])] for id_ in queries]


def test_assignment_does_not_depend_on_batch(clustering, queries):
    expected = assign_objects(clustering, queries)[3]
    assert assign_objects(clustering, {"n0004": queries["n0004"]}) == [expected]


def test_object_without_comparable_data_is_unplaced(clustering):
    actual = assign_objects(clustering, {"x": {"group": "a"}})
    assert actual == [{"id": "x", "cluster": -1, "certainty": 0}]


@pytest.mark.parametrize("method", ["kmedoids", "spectral", "hierarchical"])
def test_copy_is_assigned_to_cluster_of_original(gaussian_fusion, method):
    clustering = fit_with_options(gaussian_fusion, method=method, k=5)
    copies = type(gaussian_fusion.cohort)(
        [f"copy {id_}" for id_ in gaussian_fusion.ids], gaussian_fusion.cohort.elements
    )
    assert [
        item["cluster"] for item in clustering.assign_objects(copies)
    ] == clustering.labels.tolist()


def test_object_without_index_date_is_unplaced_with_warning():
    def build_stay(rate):
        return {"stay": {"began": "2020-01-01"}, "pulse": [["2020-01-02", rate]]}

    stays = {str(rate): build_stay(rate) for rate in (60, 61, 62, 120, 121)}
    clustering = fit_with_options(fuse(stays, time={"index": "stay.began"}).fusion, k=2)
    undated, dated = assign_objects(
        clustering, {"a": {"pulse": build_stay(119)["pulse"]}, "b": build_stay(119)}
    )
    assert (undated["cluster"], undated["warning"]) == (-1, "It has no index date.")
    assert dated["cluster"] == 1


def test_hdbscan_does_not_assign_outlier(fusion):
    outlier = {"record": {"age": 400, "noise": 50, "ward": "none"}, "labs": [[0, 900]]}
    assert (
        assign_objects(fit_with_options(fusion, method="hdbscan"), {"x": outlier})[0]["cluster"]
        == -1
    )


def test_hdbscan_assigns_border_points_but_not_outliers():
    random = np.random.default_rng(0)
    points = random.normal(size=(300, 6)) + 5 * np.eye(6)[np.arange(300) % 3]
    points[:2] = [[-9] * 6, [9] * 6]
    records = [dict(zip("uvwxyz", point, strict=True)) for point in points.tolist()]
    fusion = fuse({f"{index:03}": {"r": record} for index, record in enumerate(records)}).fusion
    labels = fit_with_options(fusion, method="hdbscan").labels
    assert labels[:2].tolist() == [-1, -1]
    assert adjusted_rand_score(np.arange(2, 300) % 3, labels[2:]) > 0.95


@pytest.fixture(scope="module")
def average_linkage(gaussian_fusion):
    return fit_with_options(
        gaussian_fusion, method="hierarchical", linkage="average", k=4, resamples=5
    )


def test_average_linkage_matches_scikit_learn(average_linkage):
    reference = AgglomerativeClustering(4, metric="precomputed", linkage="average")
    expected = reference.fit_predict(average_linkage.fusion.get_matrix("expected"))
    assert adjusted_rand_score(expected, average_linkage.labels) == 1


def test_silhouette_matches_scikit_learn(average_linkage):
    matrix = average_linkage.fusion.get_matrix("expected")
    expected = silhouette_score(matrix, average_linkage.labels, metric="precomputed")
    assert average_linkage.build_result()["silhouette"] == pytest.approx(expected, abs=1e-5)


def test_stability_is_low_without_cluster_structure(average_linkage):
    assert average_linkage.build_result()["stability"] < 0.85


def test_profile_lists_distinguishing_features(fusion):
    clustering = fit_with_options(fusion, k=3, compare_with="group")
    [oldest] = [
        item for item in clustering.build_result()["clusters"] if item["labels"] == {"group 2": 30}
    ]
    traits = {(trait["element"], trait["feature"]): trait for trait in oldest["profile"]}
    assert traits["record", "age"]["inside"] == pytest.approx(70, abs=1.5)
    assert traits["record", "ward=ward 2"]["effect"] == 1
    assert ("record", "noise") not in traits
    assert [element for element, _ in traits].count("labs") == 1


def test_effect_equals_cliffs_delta(gaussian_fusion):
    clustering = fit_with_options(gaussian_fusion, k=2)
    trait = clustering.build_result()["clusters"][0]["profile"][0]
    values = gaussian_fusion.measures["r"].compute_summaries(gaussian_fusion.cohort.elements["r"])[
        trait["feature"]
    ]
    inside, outside = values[clustering.labels == 0], values[clustering.labels == 1]
    win_fraction = mannwhitneyu(inside, outside).statistic / (len(inside) * len(outside))
    assert trait["effect"] == pytest.approx(2 * win_fraction - 1)


def test_incomplete_objects_have_lower_certainty(fusion):
    certainty = fit_with_options(fusion, k=3).certainty
    has_labs = fusion.cohort.elements["labs"].present
    assert certainty[~has_labs].max() < certainty[has_labs].min()


def test_uncertainty_weights_reduce_loss(fusion):
    weighted = fit_with_options(fusion, k=3)
    unweighted = fit_with_options(fusion, k=3, uncertainty=False)
    nearest = fusion.get_matrix("expected")[list(unweighted.medoids.values())].min(axis=0)
    assert weighted.summary["loss"] < unweighted.summary["loss"] == pytest.approx(nearest.sum())


def erase_medoids(clustering, directory):
    """Save `clustering` without its medoids; return their ids and the reloaded clustering."""
    erased_ids = [item["medoid"] for item in clustering.build_result()["clusters"]]
    clustering.drop_objects(erased_ids).save(directory)
    return erased_ids, Clustering.load(directory, lambda _: clustering.fusion)


def test_erased_medoids_are_absent_from_result_and_files(clustering, tmp_path):
    erased_ids, reloaded = erase_medoids(clustering, tmp_path)
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    serialized = msgspec.json.encode(reloaded.build_result()) + files
    assert not any(id_.encode() in serialized for id_ in erased_ids)


def test_erasing_medoids_preserves_assignments(fusion, clustering, tmp_path):
    erased_ids, reloaded = erase_medoids(clustering, tmp_path)
    expected = clustering.labels[~fusion.cohort.get_id_mask(erased_ids)]
    np.testing.assert_array_equal(reloaded.labels, expected)
    [actual] = assign_objects(reloaded, {"n": generate_clustered_objects(2, seed=1)["p0001"]})
    assert actual["cluster"] == clustering.labels[1]


def test_erased_cluster_is_absent_from_result(fusion):
    clustering = fit_with_options(fusion, k=3, compare_with="group")
    result = clustering.drop_objects(fusion.ids[2::3]).build_result()
    assert result["k"] == 2
    assert b"ward 2" not in msgspec.json.encode(result)


def test_erasing_all_objects_leaves_no_clusters(fusion):
    empty = fit_with_options(fusion, k=3, compare_with="group").drop_objects(fusion.ids)
    assert empty.build_result()["clusters"] == []
    assert assign_objects(empty, generate_clustered_objects(1))[0]["cluster"] == -1


@parametrize_method
@pytest.mark.parametrize("k", [1, 3, "auto"])
@pytest.mark.parametrize("values", [[1, 1, 1], [1, 2, 9], [1] * 12 + [5] * 12])
def test_degenerate_cohort_has_defined_result(method, k, values):
    objects = {f"{index:02}": {"r": {"x": value + 0.5}} for index, value in enumerate(values)}
    fusion = fuse(objects | {"empty": {"group": "a"}}, SCHEMAS, preset="paper").fusion
    clustering = fit_with_options(fusion, method=method, k=k, compare_with="group")
    result = clustering.build_result()
    assert clustering.labels[-1] == -1
    assert sum(item["size"] for item in result["clusters"]) + result["unplaced"] == len(values) + 1
    assert ((clustering.certainty >= 0) & (clustering.certainty <= 1)).all()
    if len(values) > 3 and k == "auto":
        assert [item["size"] for item in result["clusters"]] == [12, 12]


@pytest.mark.parametrize("method", ["kmedoids", "spectral"])
@pytest.mark.parametrize("groups", [4, 7, 20])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_equidistant_groups_are_recovered(method, groups, noise):
    expected_labels, random = np.arange(420) % groups, np.random.default_rng(0)
    points = np.eye(groups)[expected_labels] + noise * random.normal(size=(420, groups))
    objects = {f"{index:03}": {"v": point} for index, point in enumerate(points.tolist())}
    fusion = fuse(objects, {"v": {"type": "vector"}}).fusion
    actual = fit_with_options(fusion, method=method, k=groups, resamples=0).labels
    assert adjusted_rand_score(expected_labels, actual) == 1


def test_k_above_object_count_is_rejected(fusion):
    with pytest.raises(Invalid, match="at least 91 objects"):
        fit_with_options(fusion, k=91)


@pytest.mark.parametrize("method", ["hierarchical", "hdbscan"])
def test_matrix_limit_error_lists_feasible_methods(fusion, method):
    with pytest.raises(OverLimit, match="These would work: kmedoids, spectral, consensus"):
        fit_with_options(fusion, max_matrix_objects=50, method=method)


@pytest.mark.parametrize("method", ["kmedoids", "spectral", "consensus"])
def test_large_cohort_is_clustered_without_full_matrix(fusion, method):
    size, random = 6000, np.random.default_rng(0)
    expected_labels = np.arange(size) % 3
    values = (8 * expected_labels + random.normal(size=(4, size))).ravel()
    frame = pl.DataFrame(
        {"object": [f"{index:04}" for index in range(size)] * 4, "element": "r"}
        | {"field": np.repeat(list("abcd"), size), "value": values}
    )
    large = fuse(frame).fusion
    fit_with_options(fusion, method=method, k=3)  # so that imports are not counted
    tracemalloc.start()
    clustering = fit_with_options(large, max_matrix_objects=600, method=method, k=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert adjusted_rand_score(expected_labels, clustering.labels) == 1
    assert clustering.summary["sample"] == 600
    assert peak < size * size  # a quarter of the matrix


@pytest.mark.parametrize("rank_by", ["expected", "fm"])
def test_neighbors_exclude_pairs_without_shared_data(rank_by):
    random = np.random.default_rng(0)
    fields = ["x"] * 30 + ["y"] * 12 + ["z"] * 3
    objects = {f"{index:02}": {"r": {field: random.normal()}} for index, field in enumerate(fields)}
    fusion = fuse(objects, rank_by=rank_by).fusion
    actual = ClusteringInputs(fusion, 100, 10, lambda: None).neighbors
    np.testing.assert_array_equal(actual, fusion.find_neighbors(fusion.all_indices, 10))
    assert (actual[-3:] >= 0).sum() == 3 * 2
