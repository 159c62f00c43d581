import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score

from simfuse.core.cluster.hdbscan import find_dense_clusters


@pytest.mark.parametrize("min_samples", [1, 2, 8])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_labels_match_scikit_learn_on_full_matrix(min_samples, decimals):
    """Rounded points and `min_samples` > 2 produce tied edges."""
    random = np.random.default_rng(decimals)
    points = random.normal(size=(300, 2)) + 5 * random.integers(2, size=(300, 2))
    points[:5] = points[5]
    matrix = np.float32(squareform(pdist(points.round(decimals))))
    labelings = find_dense_clusters(matrix, min_cluster_size=15, min_samples=min_samples)
    for labels, selection_method in zip(labelings, ("eom", "leaf"), strict=True):
        reference = HDBSCAN(
            15,
            min_samples=min_samples,
            cluster_selection_method=selection_method,
            metric="precomputed",
            copy=False,
        )
        expected = reference.fit_predict(np.float64(matrix))
        assert adjusted_rand_score(expected, labels) == 1
        assert ((labels < 0) == (expected < 0)).all()
