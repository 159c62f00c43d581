from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from simfuse.core.cluster.agglomerative import Linkage, cut_dendrogram

parametrize_linkage = pytest.mark.parametrize("linkage", get_args(Linkage))


@parametrize_linkage
@given(size=st.integers(2, 60), seed=st.integers(0, 999))
def test_cuts_match_scipy(linkage, size, seed):
    distances = (
        np.float32(1 + np.random.default_rng(seed).permutation(size * (size - 1) // 2)) ** 0.7
    )
    tree, k_values = hierarchy.linkage(distances, linkage), range(1, size + 1)
    for k, actual in zip(
        k_values, cut_dendrogram(squareform(distances), linkage, k_values), strict=True
    ):
        expected = hierarchy.fcluster(tree, k, "maxclust")
        np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)


@parametrize_linkage
@given(size=st.integers(2, 40), seed=st.integers(0, 999), levels=st.integers(1, 3))
def test_tied_distances_give_k_clusters(linkage, size, seed, levels):
    distances = np.random.default_rng(seed).integers(levels, size=size * (size - 1) // 2) / 10
    partitions = cut_dendrogram(squareform(np.float32(distances)), linkage, range(1, size + 1))
    assert [len(set(labels)) for labels in partitions] == list(range(1, size + 1))
