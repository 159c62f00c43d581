from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from simfuse.core.cluster.fasterpam import find_medoids


def compute_loss(distances, weights, medoids):
    return weights @ distances[list(medoids)].min(axis=0)


@given(size=st.integers(2, 140), k=st.integers(1, 6), seed=st.integers(0, 99), ties=st.booleans())
def test_no_single_swap_lowers_the_weighted_loss(size, k, seed, ties):
    random, k = np.random.default_rng(seed), min(k, size)
    pair_count = size * (size - 1) // 2
    distances = squareform(
        random.integers(3, size=pair_count) if ties else random.random(pair_count)
    )
    weights = random.random(size)
    medoids = set(find_medoids(distances, weights, k, seed).tolist())
    swap_losses = [
        compute_loss(distances, weights, medoids - {removed} | {added})
        for removed in medoids
        for added in range(size)
    ]
    assert len(medoids) == k
    assert min(swap_losses) >= compute_loss(distances, weights, medoids) * (1 - 1e-5)


def test_small_problem_reaches_optimum():
    distances, weights = squareform(pdist(np.random.default_rng(0).random((24, 2)))), np.ones(24)
    min_loss = min(
        compute_loss(distances, weights, medoids) for medoids in combinations(range(24), 3)
    )
    assert compute_loss(
        distances, weights, find_medoids(distances, weights, 3, 0)
    ) == pytest.approx(min_loss)


def test_medoid_depends_on_weights():
    distances = squareform(pdist(np.array([[0], [1], [2], [10], [11], [12], [13.0]])))
    assert find_medoids(distances, np.ones(7), 1, 0) == [3]
    assert find_medoids(distances, np.array([1, 1, 1, 0.1, 0.1, 0.1, 0.1]), 1, 0) == [1]
