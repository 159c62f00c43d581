"""The clustering methods. Each returns a partition of `members` for each of `k_values`."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from sklearn.cluster import KMeans

from simfuse.core.cluster.agglomerative import cut_dendrogram
from simfuse.core.cluster.fasterpam import find_medoids
from simfuse.core.cluster.hdbscan import assign_border_points, find_dense_clusters
from simfuse.core.cluster.inputs import ClusteringInputs
from simfuse.core.cluster.metrics import compute_silhouette
from simfuse.core.cluster.spec import ClusteringSpec, Method
from simfuse.core.cluster.spectral import compute_embedding
from simfuse.core.fusion.sampling import sample_objects
from simfuse.core.utils.array_types import Floats, Indices

_ELEMENT_SAMPLE_SIZE = 1000


class Partition(NamedTuple):
    """Each object's cluster and, for k-medoids, the medoids' indices in the fusion."""

    labels: Indices
    medoids: Indices | None = None


Partitions = list[Partition]


def run_kmedoids(
    inputs: ClusteringInputs, spec: ClusteringSpec, members: Indices, k_values: Sequence[int]
) -> Partitions:
    """Choose medoids among the sampled `members`, and assign all to their nearest medoid."""
    sample = np.intersect1d(members, inputs.sample)
    matrix, weights = inputs.get_submatrix(sample), inputs.get_weights(sample, spec.uncertainty)
    partitions = []
    for k in k_values:
        inputs.raise_if_cancelled()
        medoids = sample[find_medoids(matrix, weights, min(k, len(sample)), spec.seed)]
        partitions.append(
            Partition(inputs.compute_distances(medoids, members).argmin(axis=0), medoids)
        )
    return partitions


def run_hierarchical(
    inputs: ClusteringInputs, spec: ClusteringSpec, members: Indices, k_values: Sequence[int]
) -> Partitions:
    """Cut one dendrogram, built with `spec.linkage`, at each of `k_values`."""
    return [
        Partition(labels)
        for labels in cut_dendrogram(inputs.get_submatrix(members), spec.linkage, k_values)
    ]


def run_hdbscan(
    inputs: ClusteringInputs, spec: ClusteringSpec, members: Indices, k_values: Sequence[int]
) -> Partitions:
    """Return one partition, in which HDBSCAN chooses the number of clusters.

    `spec.k` only sets the default `min_cluster_size` and selects the labeling whose cluster count
    is nearer to it. Otherwise the labeling with the higher silhouette is selected.
    """
    fraction = 1 / 50 if spec.k == "auto" else 1 / (4 * spec.k)
    default_size = max(min(5, len(members) // 4), round(fraction * len(members)), 2)
    matrix = inputs.get_submatrix(members)

    def rank_labeling(labels: Indices) -> tuple[int, float]:
        k_error = 0 if spec.k == "auto" else abs(int(labels.max()) + 1 - spec.k)
        return k_error, -(compute_silhouette(matrix, labels) or -1)

    labelings = find_dense_clusters(
        matrix,
        min_cluster_size=min(spec.min_cluster_size or default_size, len(members)),
        min_samples=min(spec.min_samples, len(members)),
    )
    return [
        Partition(
            min((assign_border_points(matrix, labels) for labels in labelings), key=rank_labeling)
        )
    ]


def run_spectral(
    inputs: ClusteringInputs, spec: ClusteringSpec, members: Indices, k_values: Sequence[int]
) -> Partitions:
    """Apply Ng, Jordan and Weiss's method to the neighbor graph."""
    graph = inputs.build_graph(members, max(1, min(spec.neighbors, len(members) // 3)))
    vectors = compute_embedding(graph, inputs.to_landmarks[members], max(k_values), spec.seed)
    weights = inputs.get_weights(members, spec.uncertainty)
    return [_run_kmeans(_normalize_rows(vectors[:, :k]), weights, k, spec.seed) for k in k_values]


def run_consensus(
    inputs: ClusteringInputs, spec: ClusteringSpec, members: Indices, k_values: Sequence[int]
) -> Partitions:
    """Cluster each element separately, then find the partition that they agree on most.

    Each object becomes a row of its elements' votes. The squared distance between two rows is the
    weight of the elements that separate them, so k-means needs no co-association matrix.
    """
    fusion, max_weight = inputs.fusion, max(inputs.fusion.weights.values())
    medoids: dict[str, list[Indices]] = {}
    for name in fusion.measures:
        present_members = members[fusion.cohort.elements[name].present[members]]
        sample = sample_objects(fusion.cohort, present_members, _ELEMENT_SAMPLE_SIZE)
        if len(sample):
            matrix = np.nan_to_num(fusion.get_element_distances(name, sample, sample), nan=1)
            unit_weights = np.ones(len(sample))
            medoids[name] = [
                sample[find_medoids(matrix, unit_weights, min(k, len(sample)), spec.seed)]
                for k in k_values
            ]
        inputs.raise_if_cancelled()

    def encode_votes(name: str, element_medoids: Indices) -> Floats:
        distances = fusion.get_element_distances(name, element_medoids, members)
        has_distance = ~np.isnan(distances).all(axis=0)
        nearest = np.nan_to_num(distances[:, has_distance], nan=np.inf).argmin(axis=0)
        one_hot = np.eye(len(element_medoids))[nearest]
        rows = np.zeros(
            (len(members), len(element_medoids))
        )  # a missing element votes as the average
        rows[has_distance] = (one_hot - one_hot.mean(axis=0)) * np.sqrt(
            fusion.weights[name] / max_weight
        )
        return rows

    weights = inputs.get_weights(members, spec.uncertainty)
    return [
        _run_kmeans(
            np.hstack(
                [encode_votes(name, medoids_by_k[index]) for name, medoids_by_k in medoids.items()]
            ),
            weights,
            k,
            spec.seed,
        )
        for index, k in enumerate(k_values)
    ]


_MethodFunction = Callable[[ClusteringInputs, ClusteringSpec, Indices, Sequence[int]], Partitions]

METHODS: dict[Method, _MethodFunction] = {
    "kmedoids": run_kmedoids,
    "hierarchical": run_hierarchical,
    "spectral": run_spectral,
    "hdbscan": run_hdbscan,
    "consensus": run_consensus,
}


def _normalize_rows(points: Floats) -> Floats:
    unit: Floats = points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
    return unit


def _run_kmeans(points: Floats, weights: Floats, k: int, seed: int) -> Partition:
    # Fewer distinct points than `k` give fewer clusters, which the result shows.
    warnings.filterwarnings("ignore", message="Number of distinct clusters")
    start_count = 10 if points.size <= 500_000 else 3
    labels = KMeans(k, n_init=start_count, random_state=seed).fit_predict(
        points, sample_weight=weights
    )
    return Partition(np.asarray(labels, dtype=np.intp))
