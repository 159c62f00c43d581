"""Fit a clustering: validate the spec, partition the objects, choose `k` and score it."""

from collections.abc import Callable

import numpy as np

from simfuse.core.cluster import metrics
from simfuse.core.cluster.clustering import (
    CandidateScore,
    Clustering,
    ClusteringSummary,
    ClusterScores,
    compute_certainty,
)
from simfuse.core.cluster.hdbscan import compute_reach
from simfuse.core.cluster.inputs import UNPLACED, VOTER_COUNT, ClusteringInputs
from simfuse.core.cluster.methods import METHODS, Partition
from simfuse.core.cluster.spec import ClusteringSpec, Method
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.sampling import find_comparable_objects
from simfuse.core.utils.array_types import Floats, Indices
from simfuse.errors import Invalid, OverLimit
from simfuse.memory_budget import reserve_memory

DEFAULT_MAX_MATRIX_OBJECTS = 10_000
_RESAMPLE_FRACTION = 0.8
_MIN_OBJECTS = 3


def validate_clustering_spec(fusion: Fusion, spec: ClusteringSpec, max_matrix_objects: int) -> None:
    """Raise `Invalid` or `OverLimit` if `spec` cannot be fitted. No distance is computed."""
    object_count = len(find_comparable_objects(fusion))
    if object_count < (required_count := max(_MIN_OBJECTS, 0 if spec.k == "auto" else spec.k)):
        raise Invalid(
            f"This clustering needs at least {required_count} objects with data; "
            f"the fusion has {object_count}."
        )
    if spec.compare_with is not None:
        fusion.cohort.get_labels(spec.compare_with)
    exceeded_limits = _find_exceeded_limits(fusion, spec, object_count, max_matrix_objects)
    if spec.method in exceeded_limits:
        feasible_methods = [method for method in METHODS if method not in exceeded_limits]
        raise OverLimit(
            f"`{spec.method}` {exceeded_limits[spec.method]}. "
            f"These would work: {', '.join(feasible_methods)}.",
            methods=feasible_methods,
        )


def _find_exceeded_limits(
    fusion: Fusion, spec: ClusteringSpec, object_count: int, max_matrix_objects: int
) -> dict[Method, str]:
    """Return, for each method that cannot run at this size, the reason."""
    exceeded_limits: dict[Method, str] = {}
    if object_count > max_matrix_objects:
        exceeded_limits["hierarchical"] = exceeded_limits["hdbscan"] = (
            f"needs the full matrix of {object_count:,} objects, "
            f"and the limit is {max_matrix_objects:,} "
            "(SIMFUSE_MAX_MATRIX_OBJECTS)"
        )
    if fusion.store == "none" and object_count > 10 * max_matrix_objects:
        exceeded_limits["spectral"] = (
            f"on {object_count:,} objects needs stored neighbors, "
            "but the fusion's `store` is 'none'"
        )
    vote_count = object_count * len(fusion.measures) * (spec.max_k if spec.k == "auto" else spec.k)
    max_votes = max(max_matrix_objects, DEFAULT_MAX_MATRIX_OBJECTS) ** 2
    if vote_count > max_votes:
        exceeded_limits["consensus"] = (
            f"needs {vote_count:,} votes (objects * elements * k), and the limit is {max_votes:,}"
        )
    return exceeded_limits


def fit_clustering(
    fusion: Fusion,
    spec: ClusteringSpec,
    *,
    max_matrix_objects: int = DEFAULT_MAX_MATRIX_OBJECTS,
    raise_if_cancelled: Callable[[], None] = lambda: None,
) -> Clustering:
    """Cluster the objects of `fusion`. `raise_if_cancelled` is called between steps."""
    validate_clustering_spec(fusion, spec, max_matrix_objects)
    # A resample drops some of the neighbours in a graph, so extra ones are needed.
    neighbor_count = max(VOTER_COUNT, spec.neighbors * 3 // 2 if spec.method == "spectral" else 0)
    inputs = ClusteringInputs(fusion, max_matrix_objects, neighbor_count, raise_if_cancelled)
    reserve_memory(_estimate_bytes(inputs, spec), "the clustering's matrices")
    k, (labels, medoids), candidates = _choose_partition(inputs, spec)
    cluster_count, sample_labels = int(labels.max()) + 1, labels[inputs.sample]
    means = metrics.compute_mean_distances(inputs.matrix, sample_labels)
    widths = metrics.compute_silhouette_widths(means, sample_labels)
    stability, overlaps = _compute_stability(inputs, spec, labels, k)
    summary: ClusteringSummary = {
        "silhouette": metrics.compute_nan_mean(widths),
        "stability": stability,
        "loss": None if medoids is None else _compute_loss(inputs, spec, medoids),
        "sample": len(inputs.sample) if len(inputs.sample) < len(inputs.members) else None,
        "candidates": candidates,
    }
    cluster_scores: list[ClusterScores] = [
        {
            "silhouette": metrics.compute_nan_mean(widths[sample_labels == cluster]),
            "stability": metrics.compute_nan_mean(overlaps[cluster]),
        }
        for cluster in range(cluster_count)
    ]
    has_noise = spec.method == "hdbscan"
    return Clustering(
        fusion,
        spec,
        labels=labels,
        certainty=compute_certainty(labels, inputs.find_voters(), labels, inputs.weights),
        rank=_rank_by_centrality(inputs.sample, means, labels, medoids),
        reach=compute_reach(inputs.matrix, sample_labels)
        if has_noise
        else np.full(cluster_count, np.inf),
        summary=summary,
        cluster_scores=cluster_scores,
    )


def _estimate_bytes(inputs: ClusteringInputs, spec: ClusteringSpec) -> int:
    """Estimate the memory of the float32 matrix, a resample's matrix and the per-object arrays."""
    matrix_count = 1 + (_RESAMPLE_FRACTION**2 if spec.resamples else 0)
    values_per_object = 128 + 4 * inputs.neighbor_count
    if spec.method == "consensus":
        cluster_count = spec.max_k if spec.k == "auto" else spec.k
        values_per_object += 2 * len(inputs.fusion.measures) * cluster_count
    object_count = len(inputs.fusion.ids)
    return int(4 * (matrix_count * len(inputs.sample) ** 2 + object_count * values_per_object))


def _choose_partition(
    inputs: ClusteringInputs, spec: ClusteringSpec
) -> tuple[int, Partition, list[CandidateScore]]:
    """Return the `k` with the best silhouette, its partition, and the score of each `k`."""
    members = inputs.members
    k_values = [spec.k] if spec.k != "auto" else range(2, min(spec.max_k, len(members) - 1) + 1)
    partitions = [
        Partition(_renumber_clusters(labels, members, len(inputs.fusion.ids)), medoids)
        for labels, medoids in METHODS[spec.method](inputs, spec, members, k_values)
    ]
    inputs.raise_if_cancelled()
    if len(partitions) == 1:
        return k_values[0], partitions[0], []
    widths = [
        metrics.compute_silhouette(inputs.matrix, labels[inputs.sample]) for labels, _ in partitions
    ]
    best_index = int(np.argmax([-np.inf if width is None else width for width in widths]))
    candidates: list[CandidateScore] = [
        {"k": k, "silhouette": width} for k, width in zip(k_values, widths, strict=True)
    ]
    return k_values[best_index], partitions[best_index], candidates


def _renumber_clusters(partition: Indices, members: Indices, object_count: int) -> Indices:
    """Return labels for all objects, with clusters numbered from 0 by decreasing size."""
    is_placed = partition != UNPLACED
    _, first_indices, inverse, sizes = np.unique(partition[is_placed], True, True, True)
    labels = np.full(object_count, UNPLACED)
    labels[members[is_placed]] = np.argsort(np.lexsort((first_indices, -sizes)))[inverse]
    return labels


def _compute_stability(
    inputs: ClusteringInputs, spec: ClusteringSpec, labels: Indices, k: int
) -> tuple[float | None, Floats]:
    """Recluster random subsets.

    Returns the mean adjusted Rand index, and the overlaps (cluster_count, resample_count).
    """
    random, cluster_count = np.random.default_rng(spec.seed), int(labels.max()) + 1
    subset_size = int(_RESAMPLE_FRACTION * len(inputs.members))
    resample_count = spec.resamples if cluster_count and subset_size >= max(k, _MIN_OBJECTS) else 0
    rand_scores, overlaps = np.empty(resample_count), np.empty((cluster_count, resample_count))
    for resample in range(resample_count):
        inputs.raise_if_cancelled()
        subset = np.sort(random.choice(inputs.members, subset_size, replace=False))
        reseeded = spec.model_copy(update={"seed": int(random.integers(2**32))})
        [(subset_labels, _)] = METHODS[spec.method](inputs, reseeded, subset, [k])
        rand_scores[resample] = metrics.compute_adjusted_rand(labels[subset], subset_labels)
        overlaps[:, resample] = metrics.compute_best_overlaps(
            labels[subset], subset_labels, cluster_count
        )
    return metrics.compute_nan_mean(rand_scores), overlaps


def _compute_loss(inputs: ClusteringInputs, spec: ClusteringSpec, medoids: Indices) -> float:
    nearest = inputs.compute_distances(medoids, inputs.members).min(axis=0)
    return float(nearest @ inputs.get_weights(inputs.members, spec.uncertainty))


def _rank_by_centrality(
    sample: Indices, means: Floats, labels: Indices, medoids: Indices | None
) -> Indices:
    """Rank the objects by mean distance to their own cluster, with the `medoids` first."""
    mean_distances = np.full(len(labels), np.inf)
    mean_distances[sample] = np.nan_to_num(means[np.arange(len(sample)), labels[sample]])
    if medoids is not None:
        mean_distances[medoids] = -np.inf
    return np.argsort(np.argsort(mean_distances, kind="stable"))
