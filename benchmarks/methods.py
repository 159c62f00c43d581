"""Each method of clustering and classifying, on synthetic cohorts of the demo's shape.

simfuse is timed from POST to succeeded. A clustering has `k: 4` and `resamples: 0`, and includes
its silhouette and profiles; a classifier has ten folds, and then a model on all objects. The peers
do the same with their data in memory, but make no profiles, and are given the `k` of `knn`.
"""

from collections.abc import Callable, Iterator
from functools import partial

import httpx
import kmedoids
import numpy as np
import pandas as pd
import polars as pl
from lightgbm import LGBMClassifier
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.cluster import HDBSCAN, SpectralClustering
from sklearn.metrics import silhouette_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import Row, start_server, time_call, time_job
from simfuse import demo
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    fetch_result,
    post_csv,
)

K = 4
SMALL, LARGE = 300, 10_000


def _run_hdbscan(distances: np.ndarray) -> np.ndarray:
    min_cluster_size = len(distances) // (4 * K)
    return HDBSCAN(min_cluster_size, min_samples=2, metric="precomputed", copy=True).fit_predict(
        distances
    )


CLUSTERERS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "kmedoids": ("kmedoids, one start", lambda d: kmedoids.fasterpam(d, K, random_state=0).labels),
    "hierarchical": (
        "SciPy",
        lambda d: fcluster(linkage(squareform(d, checks=False), "ward"), K, "maxclust"),
    ),
    "spectral": (
        "scikit-learn",
        SpectralClustering(
            K, affinity="precomputed_nearest_neighbors", eigen_solver="lobpcg", random_state=0
        ).fit_predict,
    ),
    "hdbscan": ("scikit-learn", _run_hdbscan),
}


def benchmark_clusterings(
    time_dataset_job: Callable[..., float], distances: np.ndarray, repeats: int
) -> Iterator[tuple[str, float, str, float]]:
    """Yield each clustering method with its seconds, its peer and the peer's seconds."""

    def cluster_and_score(cluster: Callable[[np.ndarray], np.ndarray]) -> None:
        if len(set(labels := cluster(distances))) > 1:
            silhouette_score(distances, labels, metric="precomputed")

    time_method = partial(time_dataset_job, "clusterings", fusion="main", k=K, resamples=0)
    for method, (peer, cluster) in CLUSTERERS.items():
        yield (
            method,
            time_method(method=method),
            peer,
            time_call(partial(cluster_and_score, cluster), repeats),
        )
    yield (
        "consensus",
        time_method(method="consensus"),
        "the `kmedoids` job",
        time_method(method="kmedoids"),
    )


def benchmark_classifiers(
    time_dataset_job: Callable[..., float],
    tuples: pl.DataFrame,
    distances: np.ndarray,
    k: int,
    repeats: int,
) -> Iterator[tuple[str, float, str, float]]:
    """Yield each classifier method with its seconds, its peer and the peer's seconds."""
    outcomes = tuples.filter(element="outcome").sort("object")
    labels, table = (
        outcomes["value"].to_numpy() == "relapse",
        _build_table(tuples, outcomes["object"]),
    )

    def time_cross_validation(model: object, inputs: object) -> float:
        def fit_models() -> None:
            cross_val_predict(model, inputs, labels, cv=10, method="predict_proba")
            model.fit(inputs, labels)

        return time_call(fit_models, repeats)

    time_method = partial(time_dataset_job, "classifiers", label="outcome")
    tree_seconds = time_method(method="tree")
    peer = DecisionTreeClassifier(min_samples_leaf=2, random_state=0)
    yield "tree", tree_seconds, "scikit-learn", time_cross_validation(peer, pd.get_dummies(table))
    yield "2dss", time_method(method="2dss"), "the `tree` job", tree_seconds
    peer = KNeighborsClassifier(k, weights="distance", metric="precomputed", n_jobs=-1)
    yield (
        "knn",
        time_method(method="knn", fusion="main"),
        "scikit-learn",
        time_cross_validation(peer, distances),
    )
    peer_value = time_cross_validation(LGBMClassifier(verbose=-1), table)
    yield "boosted", time_method(method="boosted"), "LightGBM, with no inner folds", peer_value


def _build_table(tuples: pl.DataFrame, ids: pl.Series) -> pd.DataFrame:
    cells = tuples.filter(element="HIS").pivot("field", index="object", values="value")
    table = cells.to_pandas().set_index("object").reindex(ids.to_list())
    table["diagnosed"] = pd.to_datetime(table["diagnosed"]).rank()
    for name, texts in table.items():
        numbers = pd.to_numeric(texts, errors="coerce")
        table[name] = numbers if numbers.count() == texts.count() else texts.astype("category")
    return table


def benchmark_cohort(api: httpx.Client, size: int, repeats: int) -> Iterator[Row]:
    """Time every method on a synthetic cohort of `size` objects."""
    dataset, tuples = create_empty_dataset(api), demo.demo_tuples(size, seed=9)
    assert_success(post_csv(api, f"{dataset}/tuples", tuples.write_csv()))
    distances = fetch_matrix(
        api, compute_resource(api, dataset, "fusions", name="main", store="fused"), "expected"
    )
    knn_spec = {"label": "outcome", "method": "knn", "fusion": "main", "folds": 0}
    k = fetch_result(api, compute_resource(api, dataset, "classifiers", **knn_spec))["k"]

    def time_dataset_job(kind: str, **spec: object) -> float:
        return time_job(api, dataset, kind, repeats, **spec)

    for method, simfuse_value, peer, peer_value in (
        *benchmark_clusterings(time_dataset_job, distances, repeats),
        *benchmark_classifiers(time_dataset_job, tuples, distances, k, repeats),
    ):
        yield Row(f"{size:,} objects, `{method}`", simfuse_value, "s", peer, peer_value)


def run() -> Iterator[Row]:
    """Yield the rows. The small cohort runs first, to load both sides' code for the large one."""
    with start_server() as api:
        yield from benchmark_cohort(api, SMALL, repeats=3)
        yield from benchmark_cohort(api, LARGE, repeats=1)
