"""mfeat's six views against snfpy, k-medoids against the kmedoids package, and set a's pictures.

Our times run from POST to succeeded, and include the silhouette and the profiles. The peers have
their data in memory, but for the row where the matrix has to be fetched first.
"""

import time
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import httpx
import kmedoids
import numpy as np
import polars as pl
import snf
from sklearn.cluster import spectral_clustering
from sklearn.metrics import silhouette_score

from benchmarks.harness import DATA, SET_A, Row, start_server, time_call, time_job
from simfuse.core.cluster.fasterpam import find_medoids
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    fetch_result,
    post_csv,
)

VIEWS = [DATA / f"mfeat/{view}.csv" for view in ("fac", "fou", "kar", "mor", "pix", "zer")]
LABELS = DATA / "mfeat/labels.csv"
DIGITS = {"fusion": "main", "k": 10, "compare_with": "label"}
SNFPY_ROUNDS, ROUNDS_TIMED = 20, 2
SNFPY_NMI = 0.885  # of all 20 rounds, which take minutes


def time_snfpy() -> float:
    """Return snfpy's seconds at its defaults. Its rounds cost the same, so a few are scaled up."""
    views = [
        pl.read_csv(view, infer_schema_length=None).drop("object").to_numpy() for view in VIEWS
    ]
    # snfpy checks its input with an argument that scikit-learn has since renamed.
    with patch("snf.compute.check_array", lambda array, **_: np.asarray(array, dtype=float)):
        start = time.perf_counter()
        affinities = snf.make_affinity(views)
        fusion_start = time.perf_counter()
        fused = snf.snf(affinities, t=ROUNDS_TIMED)
        clustering_start = time.perf_counter()
        spectral_clustering(fused, n_clusters=10, random_state=0)
        end = time.perf_counter()
        round_seconds = (
            clustering_start - fusion_start - time_call(partial(snf.snf, affinities, t=0))
        )
    return end - start + round_seconds * (SNFPY_ROUNDS / ROUNDS_TIMED - 1)


def compute_clustering_result(api: httpx.Client, dataset: str, **spec: object) -> dict:
    """Compute a clustering, delete it and return its result."""
    clustering = compute_resource(api, dataset, "clusterings", **spec)
    clustering_result = fetch_result(api, clustering)
    assert_success(api.delete(clustering))
    return clustering_result


def benchmark_digits(api: httpx.Client) -> Iterator[Row]:
    """Compare the NMI and the time on mfeat with snfpy."""
    dataset = create_empty_dataset(api)
    for view in VIEWS:
        assert_success(post_csv(api, f"{dataset}/tables/{view.stem}", view, id="object"))
    labels = {"element": "=label", "type": "=label", "value": "label", "field": "="}
    assert_success(post_csv(api, f"{dataset}/tuples", LABELS, **labels))
    fusion_seconds = time_job(api, dataset, "fusions")
    fusion = compute_resource(api, dataset, "fusions", name="main")
    for method in ("spectral", "kmedoids", "hierarchical", "consensus"):
        nmi = compute_clustering_result(api, dataset, method=method, **DIGITS)["agreement"]["nmi"]
        target = "0.95" if method == "spectral" else ""
        yield Row(f"mfeat, `{method}`: NMI", nmi, "", "snfpy, run separately", SNFPY_NMI, target)
    simfuse_value = fusion_seconds + time_job(
        api, dataset, "clusterings", method="spectral", **DIGITS
    )
    peer = f"snfpy, from {ROUNDS_TIMED} of its {SNFPY_ROUNDS} rounds"
    yield Row(
        "mfeat, fused and clustered by `spectral`", simfuse_value, "s", peer, time_snfpy(), "10 x"
    )
    yield from benchmark_medoids(api, dataset, fusion, "mfeat")


def benchmark_medoids(api: httpx.Client, dataset: str, fusion: str, name: str) -> Iterator[Row]:
    """Compare the loss and the time of k-medoids with the kmedoids package."""
    spec = {"fusion": "main", "k": 10, "uncertainty": False, "resamples": 0}
    distances, peer = fetch_matrix(api, fusion, "expected"), "kmedoids"
    runs = [kmedoids.fasterpam(distances, 10, random_state=seed) for seed in range(5)]
    ratio = (
        np.median([run.loss for run in runs])
        / compute_clustering_result(api, dataset, **spec)["loss"]
    )
    yield Row(f"{name}, k-medoids: the peer's loss over ours", ratio, "", target="0.995")

    simfuse_value = time_call(partial(find_medoids, distances, np.ones(len(distances)), 10, 0), 9)
    peer_value = time_call(partial(kmedoids.fasterpam, distances, 10, random_state=0), 9)
    yield Row(
        f"{name}, k-medoids of a matrix in memory", simfuse_value, "s", peer, peer_value, "1 x"
    )

    def fetch_cluster_and_score() -> None:
        fetched = fetch_matrix(api, fusion, "expected")
        labels = kmedoids.fasterpam(fetched, 10, random_state=0).labels
        silhouette_score(fetched, labels, metric="precomputed")

    simfuse_value, peer_value = (
        time_job(api, dataset, "clusterings", **spec),
        time_call(fetch_cluster_and_score, 3),
    )
    peer = "the matrix fetched, kmedoids, and scikit-learn's silhouette"
    yield Row(f"{name}, the k-medoids job", simfuse_value, "s", peer, peer_value, "1 x")


def benchmark_patients(api: httpx.Client) -> Iterator[Row]:
    """Time k-medoids and the plots on set a."""
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", SET_A))
    fusion = compute_resource(api, dataset, "fusions", name="main")
    yield from benchmark_medoids(api, dataset, fusion, "Set a")
    compute_resource(api, dataset, "clusterings", fusion="main", k=4, name="groups")
    for plot_path in (
        "heatmap.png?clustering=groups&grey=true",
        "heatmap?order=similarity",
        "map.png?clustering=groups",
        "alignment.png?element=HR&a=132539&b=132540",
    ):
        elapsed_seconds = time_call(lambda: api.get(f"{fusion}/{plot_path}").raise_for_status(), 3)  # noqa: B023
        yield Row(
            f"Set a, `GET F/{plot_path.partition('?')[0]}`", elapsed_seconds, target="under 1 s"
        )


def run() -> Iterator[Row]:
    """Yield the rows of this benchmark."""
    with start_server() as api:
        yield from benchmark_digits(api)
        yield from benchmark_patients(api)
