"""The contract of every measure. Add a new type to tests/support/samples.py to include it."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from simfuse.core.elements import TYPES, get_measure_class
from tests.support.samples import (
    compute_raw_block,
    compute_raw_distances,
    draw_sample_element,
    fit_measure,
)

# More objects than one band of rows has. The last is a copy of the second.
SEEDS = [*(None if index % 7 == 0 else index for index in range(74)), 1]
IS_PRESENT = np.array([seed is not None for seed in SEEDS])
OPTIONS = [
    ("structured", {"metric": "gower"}),
    ("structured", {"metric": "minkowski", "p": 3}),
    ("series", {"band": 2}),
    ("series", {"time_gap": 1, "normalize_each": True}),
    ("text", {"sublinear": True, "min_length": 2}),
    ("vector", {"metric": "euclidean"}),
    ("image", {"bins": 10}),
]
CASES = [(name, {}) for name in TYPES if get_measure_class(name)] + OPTIONS
index_lists = st.lists(st.integers(0, len(SEEDS) - 1), min_size=1, max_size=70)


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join([case[0], *case[1]]))
def case(request):
    name, options = request.param
    element = draw_sample_element(name, SEEDS)
    measure = fit_measure(element, **options)
    return SimpleNamespace(
        name=name,
        options=options,
        element=element,
        measure=measure,
        packed=measure.pack(element),
        matrix=compute_raw_distances(measure, element),
    )


def test_distances_are_exactly_symmetric(case):
    assert_array_equal(case.matrix, case.matrix.T)


def test_identical_objects_have_distance_zero(case):
    assert (case.matrix.diagonal()[IS_PRESENT] == 0).all()
    assert case.matrix[1, -1] == 0


def test_different_objects_have_positive_finite_distances(case):
    present_distances = case.matrix[np.ix_(IS_PRESENT, IS_PRESENT)]
    assert np.isfinite(present_distances).all()
    assert (present_distances >= 0).all()
    assert (present_distances > 0).mean() > 0.95


def test_distance_is_nan_only_for_missing_objects(case):
    assert_array_equal(np.isnan(case.matrix), ~np.outer(IS_PRESENT, IS_PRESENT))


@given(rows=index_lists, columns=index_lists)
def test_distances_do_not_depend_on_block(case, rows, columns):
    actual = compute_raw_block(case.measure, case.packed, rows, case.packed, columns)
    assert_array_equal(actual, case.matrix[np.ix_(rows, columns)])


def test_distances_do_not_depend_on_threads(case):
    def compute_row(index):
        return compute_raw_block(
            case.measure, case.packed, [index], case.packed, range(len(SEEDS))
        )[0]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(compute_row, range(len(SEEDS)))), case.matrix)


@pytest.mark.parametrize("indices", [[5], [7], [40, 0, 3, 3]])
def test_new_object_has_same_distances_as_stored_object(case, indices):
    new = draw_sample_element(case.name, [SEEDS[index] for index in indices])
    assert_array_equal(compute_raw_distances(case.measure, new, case.element), case.matrix[indices])
    assert_array_equal(
        compute_raw_distances(case.measure, case.element, new), case.matrix[:, indices]
    )
    assert_array_equal(
        compute_raw_distances(case.measure, new), case.matrix[np.ix_(indices, indices)]
    )


def test_unseen_object_does_not_depend_on_its_batch(case):
    alone = compute_raw_distances(case.measure, draw_sample_element(case.name, [900]), case.element)
    in_batch = compute_raw_distances(
        case.measure, draw_sample_element(case.name, [901, 900, 902]), case.element
    )
    assert np.isfinite(alone[0, IS_PRESENT]).all()
    assert_array_equal(in_batch[1], alone[0])


def test_json_round_trip_preserves_distances(case):
    loaded = type(case.measure).model_validate_json(case.measure.model_dump_json())
    assert_array_equal(compute_raw_distances(loaded, case.element), case.matrix)


def test_pruning_preserves_remaining_distances(case):
    keep_mask = np.arange(len(SEEDS)) % 3 > 0
    remaining = case.element.reindex_objects(
        np.where(keep_mask, keep_mask.cumsum() - 1, -1), int(keep_mask.sum())
    )
    actual = compute_raw_distances(case.measure.prune_vocabulary(remaining), remaining)
    assert_array_equal(actual, case.matrix[np.ix_(keep_mask, keep_mask)])


@pytest.mark.parametrize("seeds", [[None, None], [None, 1]], ids=["no object", "one object"])
def test_fit_accepts_zero_or_one_object(case, seeds):
    element = (
        case.element.filter_tuples(pl.lit(False))
        if seeds[1] is None
        else draw_sample_element(case.name, seeds)
    )
    measure = fit_measure(element, **case.options)
    assert_array_equal(
        np.isnan(compute_raw_distances(measure, element)), ~np.outer(*[element.present] * 2)
    )
    assert compute_raw_distances(measure, draw_sample_element(case.name, [2]), element).shape == (
        1,
        element.size,
    )


def test_summaries_are_empty_for_missing_objects(case):
    stored = case.measure.compute_summaries(case.element)
    assert stored
    for name, values in stored.items():
        assert np.isnan(values[~IS_PRESENT]).all() or not values[~IS_PRESENT].any(), name


def test_new_object_has_same_summaries_as_stored_object(case):
    stored = case.measure.compute_summaries(case.element)
    new = case.measure.compute_summaries(draw_sample_element(case.name, [SEEDS[5]]))
    assert list(new) == list(stored)
    for name, values in stored.items():
        np.testing.assert_allclose(new[name], values[[5]], atol=1e-9, err_msg=name)
