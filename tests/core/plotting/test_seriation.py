import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage, to_tree
from scipy.spatial.distance import pdist, squareform

from simfuse.core.plotting.seriation import compute_leaf_order


def list_leaf_orders(node):
    if node.is_leaf():
        return [[node.id]]
    pairs = [(a, b) for a in list_leaf_orders(node.left) for b in list_leaf_orders(node.right)]
    return [a + b for a, b in pairs] + [b + a for a, b in pairs]


@given(size=st.integers(2, 10), seed=st.integers(0, 999), levels=st.sampled_from([1, 3, 1000]))
def test_leaf_order_is_optimal(size, seed, levels):
    pairs = np.float32(pdist(np.random.default_rng(seed).integers(levels, size=(size, 3))))
    distances, orders = squareform(pairs), list_leaf_orders(to_tree(linkage(pairs, "ward")))
    lengths = [distances[order[:-1], order[1:]].sum() for order in orders]
    assert lengths[orders.index(compute_leaf_order(distances).tolist())] == pytest.approx(
        min(lengths)
    )
