import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from simfuse.core.cluster.metrics import compute_agreement, compute_best_overlaps


def test_overlap_is_highest_jaccard_index():
    actual = compute_best_overlaps(np.array([0, 0, 0, 1, 1, -1]), np.array([1, 1, 0, 0, -1, -1]), 3)
    np.testing.assert_allclose(actual, [2 / 3, 1 / 3, np.nan])


@given(st.lists(st.tuples(st.integers(-1, 3), st.sampled_from("abc")), min_size=1, max_size=40))
def test_agreement_matches_scikit_learn(objects):
    labels, classes = zip(*objects, strict=True)
    actual = compute_agreement(np.array(labels), classes)
    assert actual["ari"] == pytest.approx(adjusted_rand_score(classes, labels))
    assert actual["nmi"] == pytest.approx(normalized_mutual_info_score(classes, labels), abs=1e-9)
