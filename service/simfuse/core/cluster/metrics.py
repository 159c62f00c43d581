"""Quality metrics of a partition: silhouette, stability and agreement with a label.

The adjusted Rand index and NMI equal scikit-learn's. They are computed here because importing
`sklearn.metrics` costs about 0.9 s of CPU time and 80 MB, which a k-medoids job otherwise avoids.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.jit import kernel

_MAX_LISTED_LABELS = 20


class ClusterAgreement(TypedDict):
    """The agreement between the clusters and a label, over the `objects` that have the label."""

    objects: int
    nmi: float | None
    ari: float | None
    purity: float | None


def compute_mean_distances(distances: Distances, labels: Indices) -> Floats:
    """Return each object's mean distance to the other members of each cluster.

    The shape is (object_count, cluster_count), with NaN where there is no other member.
    """
    membership = labels[:, None] == np.arange(labels.max(initial=0) + 1)
    sums = np.zeros(membership.shape[::-1])
    _sum_rows_by_cluster(distances, labels, sums)
    with np.errstate(invalid="ignore", divide="ignore"):
        means: Floats = sums.T / (membership.sum(axis=0) - membership)
    return means


@kernel
def _sum_rows_by_cluster(distances: Distances, labels: Indices, sums: Floats) -> None:
    """Add each row of the symmetric `distances` to its cluster's row of `sums` (k, size)."""
    for row, cluster in enumerate(labels):
        if cluster >= 0:
            for column in range(len(labels)):
                sums[cluster, column] += distances[row, column]


def compute_silhouette_widths(means: Floats, labels: Indices) -> Floats:
    """Return Rousseeuw's widths, given the `means` from `compute_mean_distances`.

    A width is NaN if the object is unplaced, or if there are fewer than two clusters.
    """
    is_placed = labels >= 0
    if len(np.unique(labels[is_placed])) < 2:
        return np.full(len(labels), np.nan)
    inside = means[np.arange(len(labels)), labels]
    is_own_cluster = labels[:, None] == np.arange(means.shape[1])
    outside = np.fmin.reduce(np.where(is_own_cluster, np.nan, means), axis=1)
    with np.errstate(invalid="ignore"):
        widths = np.nan_to_num((outside - inside) / np.maximum(outside, inside))
    return np.where(is_placed, widths, np.nan)


def compute_silhouette(distances: Distances, labels: Indices) -> float | None:
    """Return the mean silhouette width, or None if there are fewer than two clusters."""
    return compute_nan_mean(
        compute_silhouette_widths(compute_mean_distances(distances, labels), labels)
    )


def compute_nan_mean(values: Floats) -> float | None:
    """Return the mean of the `values` that are not NaN, or None if there are none."""
    non_null = values[~np.isnan(values)]
    return float(non_null.mean()) if non_null.size else None


def compute_best_overlaps(labels: Indices, other_labels: Indices, k: int) -> Floats:
    """Return each cluster's highest Jaccard index with a cluster of `other_labels` (Hennig)."""
    table = _build_contingency_table(labels, other_labels, k)
    sizes = table.sum(axis=1, keepdims=True)
    jaccard = table / (sizes + table.sum(axis=0) - table).clip(1)
    return np.where(sizes[:k, 0] > 0, jaccard[:k, :-1].max(axis=1), np.nan)


def compute_adjusted_rand(labels: Indices, other_labels: Indices) -> float:
    """Return Hubert and Arabie's adjusted Rand index. Unplaced objects form one cluster."""
    table = _build_contingency_table(labels, other_labels, int(labels.max()) + 1)
    joint_pairs, row_pairs, column_pairs, all_pairs = (
        int(np.sum(sizes * (sizes - 1)))
        for sizes in (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    if row_pairs == joint_pairs == column_pairs:
        return 1.0
    return (
        2
        * (joint_pairs * all_pairs - row_pairs * column_pairs)
        / ((row_pairs + column_pairs) * all_pairs - 2 * row_pairs * column_pairs)
    )


def compute_agreement(labels: Indices, classes: Sequence[str | None]) -> ClusterAgreement:
    """Compare the clusters with the non-null `classes`. Unplaced objects form one cluster."""
    has_class = np.array([name is not None for name in classes], dtype=bool)
    if not has_class.any():
        return {"objects": 0, "nmi": None, "ari": None, "purity": None}
    codes = np.unique(np.array(classes, dtype=object)[has_class], return_inverse=True)[1]
    labels = labels[has_class]
    table = _build_contingency_table(labels, codes, labels.max() + 1)
    marginal_entropy = _compute_entropy(table.sum(axis=0)) + _compute_entropy(table.sum(axis=1))
    return {
        "objects": len(labels),
        "nmi": max(0.0, 2 - 2 * _compute_entropy(table) / marginal_entropy)
        if marginal_entropy
        else 1.0,
        "ari": compute_adjusted_rand(labels, codes),
        "purity": float(table.max(axis=1).sum() / len(labels)),
    }


def _build_contingency_table(labels: Indices, other_labels: Indices, k: int) -> Indices:
    """Count the objects by pair of clusters. The last row and column have the unplaced ones."""
    table = np.zeros((k + 1, other_labels.max(initial=0) + 2), dtype=np.intp)
    np.add.at(table, (labels, other_labels), 1)
    return table


def _compute_entropy(counts: Indices) -> float:
    fractions = np.sort(counts[counts > 0]) / counts.sum()  # sorted for reproducible rounding
    return float(-(fractions * np.log(fractions)).sum())


def count_classes(members: Indices, classes: Sequence[str | None]) -> dict[str, int]:
    """Return the counts of the most common classes among `members`."""
    counts = Counter(name for member in members if (name := classes[member]) is not None)
    return dict(counts.most_common(_MAX_LISTED_LABELS))
