"""The spectral embedding of a neighbor graph, computed without a full distance matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from simfuse.core.utils.array_types import Distances, Floats

# The fraction of an object's affinity that goes through the landmarks. It connects the graph's
# components by distance, so that a few duplicates do not form a cluster of their own.
_LANDMARK_AFFINITY = 0.1
_MAX_DENSE_SIZE = 200
_TOLERANCE = 1e-4


def compute_embedding(
    graph: Any, to_landmarks: Distances, dimension_count: int, seed: int
) -> Floats:
    """Return the leading eigenvectors of the normalized affinity, shape (size, dimension_count).

    `graph` is sparse with shape (size, size). `to_landmarks` has shape (size, landmark_count).
    """
    size, degrees = len(to_landmarks), graph.sum(axis=1)
    landmark_degree = _LANDMARK_AFFINITY * (degrees.mean() or 1)
    distances = to_landmarks.astype(np.float64)
    links = np.exp((distances.min(axis=1, keepdims=True) - distances) / (distances.std() or 1))
    links /= links.sum(axis=1, keepdims=True)
    links *= np.sqrt(landmark_degree / links.sum(axis=0).clip(1e-12))
    links = links.astype(np.float32)  # reading them is most of a product's time
    scale = (degrees + landmark_degree)[:, None] ** -0.5

    def multiply_by_affinity(vectors: Floats) -> Floats:
        scaled = scale * vectors.reshape(size, -1)
        product: Floats = scale * (graph @ scaled + links @ (links.T @ scaled.astype(np.float32)))
        return product

    if size <= max(_MAX_DENSE_SIZE, 2 * dimension_count):
        return np.linalg.eigh(multiply_by_affinity(np.eye(size)))[1][:, : -dimension_count - 1 : -1]
    return _compute_leading_eigenvectors(
        multiply_by_affinity, size, dimension_count, np.random.default_rng(seed)
    )


def _compute_leading_eigenvectors(
    multiply: Callable[[Floats], Floats], size: int, count: int, random: np.random.Generator
) -> Floats:
    """Return the `count` leading eigenvectors, shape (size, count), by Lanczos with deflation.

    Lanczos misses copies of a repeated eigenvalue, which well-separated groups produce. So the
    deflated operator is solved repeatedly, until it has no larger eigenvalue.
    """

    def solve_eigenproblem(
        product: Callable[[Floats], Floats], count: int, tolerance: float
    ) -> Any:
        operator = LinearOperator((size, size), product, dtype=np.float64)
        return eigsh(operator, count, which="LA", v0=random.normal(size=size), tol=tolerance)

    def multiply_deflated(vector: Floats) -> Floats:
        """Multiply with the known eigenvalues shifted to -1, the bottom of the spectrum."""
        product: Floats = multiply(vector).ravel() - vectors @ ((values + 1) * (vector.T @ vectors))
        return product

    values, vectors = solve_eigenproblem(multiply, count, _TOLERANCE)
    for _ in range(count):
        [value], vector = solve_eigenproblem(multiply_deflated, 1, 10 * _TOLERANCE)
        if value <= values.min() + 10 * _TOLERANCE:
            break
        smallest = values.argmin()
        values[smallest], vectors[:, smallest] = value, vector[:, 0]
    return np.asarray(vectors[:, np.argsort(-values)])
