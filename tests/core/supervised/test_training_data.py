"""The assignment of rows to folds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from simfuse.core.supervised.training_data import assign_stratified_group_folds

LABEL_ARRAYS = st.lists(st.integers(0, 3), min_size=10, max_size=200).map(np.array)
FOLD_COUNTS = st.integers(2, 10)


@given(LABEL_ARRAYS, FOLD_COUNTS)
def test_folds_are_stratified(labels, fold_count):
    rows = np.arange(len(labels))
    folds = assign_stratified_group_folds(labels, rows, fold_count=fold_count, seed=0)
    for row_mask in [rows >= 0, *(labels == label for label in set(labels))]:
        assert np.ptp(np.bincount(folds[row_mask], minlength=fold_count)) <= 1


@given(LABEL_ARRAYS, FOLD_COUNTS)
def test_whole_groups_fill_every_fold(labels, fold_count):
    groups = np.arange(len(labels)) * 7 % 10
    folds = assign_stratified_group_folds(labels, groups, fold_count=fold_count, seed=0)
    assert len(set(zip(groups, folds, strict=True))) == 10
    assert set(folds) == set(range(fold_count))
