"""The tiled counts, compared with the definitions written in plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from simfuse.core.similarity_space.pair_counts import (
    DENSITY_SHAPE,
    SUBSPACES,
    compute_subspaces,
    count_new_partners,
    count_partners,
    locate_pair,
)
from simfuse.core.similarity_space.plane import Boundaries, Boundary, compute_percentile_boundaries
from simfuse.core.similarity_space.record_plane import Ranges
from simfuse.errors import Invalid

CATEGORICAL = np.array([False, True, False, True, True, False])


def build_records(size, *, seed=0, missing=0.2):
    random = np.random.default_rng(seed)
    records = np.where(
        CATEGORICAL, random.integers(3, size=(size, 6)), random.normal(size=(size, 6))
    )
    return np.where(random.random((size, 6)) < missing, np.nan, records)


def fit_plane(records, categorical=CATEGORICAL, p=2):
    return Ranges.fit(records, categorical, p=p).build_plane(records)


def build_boundaries(numeric, categorical):
    return Boundaries(
        numeric=Boundary.from_threshold(numeric), categorical=Boundary.from_threshold(categorical)
    )


def compute_expected_similarities(rows, fitted, p=2):
    ranges = np.nanmax(fitted, axis=0) - np.nanmin(fitted, axis=0)
    differences = np.ma.masked_invalid(np.abs(rows[:, None] - fitted[None]))
    numbers = differences[..., ~CATEGORICAL] / ranges[~CATEGORICAL]
    if p == "chebyshev":
        distance = numbers.max(axis=2)
    else:
        distance = (numbers**p).sum(axis=2) ** (1 / p) / np.maximum(numbers.count(2), 1) ** (1 / p)
    matching = (differences[..., CATEGORICAL] == 0).mean(axis=2)
    return np.maximum(1 - distance.filled(np.nan), 0), matching.filled(np.nan)


def compute_expected_pairs(sn, sc, boundaries):
    sn_high, sn_low = sn >= boundaries.numeric.upper, np.isnan(sn) | (sn < boundaries.numeric.lower)
    sc_high = sc >= boundaries.categorical.upper
    sc_low = np.isnan(sc) | (sc < boundaries.categorical.lower)
    return np.stack(
        [sn_high & sc_high, sn_high & sc_low, sn_low & sc_low, sn_low & sc_high], axis=2
    )


def apply_record_rule(a, b, _, d, support):
    if a >= support:
        return "A"
    if b >= support and b >= d:
        return "B"
    return "D" if d >= support else "C"


@pytest.mark.parametrize("p", [0.01, 0.5, 1, 2, 3, 7.5, 15, 16, "chebyshev"])
def test_similarities_follow_the_definition(p):
    fitted, queries = build_records(60), build_records(20, seed=1) * np.where(CATEGORICAL, 1, 3)
    ranges = Ranges.fit(fitted, CATEGORICAL, p=p)
    actual = ranges.build_plane(fitted).compute_block(
        np.arange(20), np.arange(60), ranges.pack_records(queries)
    )
    np.testing.assert_allclose(
        actual, compute_expected_similarities(queries, fitted, p), atol=1e-12
    )


def test_complete_records_agree_with_scipy():
    records = build_records(40, missing=0)
    numbers = records[:, ~CATEGORICAL] / np.ptp(records[:, ~CATEGORICAL], axis=0)
    sn, sc = fit_plane(records, p=3).compute_block(np.arange(40), np.arange(40))
    np.testing.assert_allclose(sn, 1 - squareform(pdist(numbers, "minkowski", p=3)) / 3 ** (1 / 3))
    np.testing.assert_allclose(sc, 1 - squareform(pdist(records[:, CATEGORICAL], "hamming")))


def test_high_order_approaches_chebyshev():
    records, all_indices = build_records(30), np.arange(30)
    high, limit = (
        fit_plane(records, p=p).compute_block(all_indices, all_indices) for p in (1e6, "chebyshev")
    )
    np.testing.assert_allclose(high, limit, atol=1e-5)


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    size=st.sampled_from([12, 128, 129, 200, 850]),
    part_count=st.integers(1, 4),
    thresholds=st.lists(st.integers(0, 20), min_size=4, max_size=4),
    support=st.integers(1, 30),
)
def test_counts_and_record_rule_match_reference(size, part_count, thresholds, support):
    records = build_records(size, seed=size)
    numeric, categorical = (
        sorted(np.array(bounds) / 20) for bounds in (thresholds[:2], thresholds[2:])
    )
    separated = Boundaries(
        numeric=Boundary(lower=numeric[0], upper=numeric[1]),
        categorical=Boundary(lower=categorical[0], upper=categorical[1]),
    )
    candidates, plane = [separated, build_boundaries(0.9, 1)], fit_plane(records)
    actual = sum(
        count_partners(plane, candidates, part=part, part_count=part_count)
        for part in range(part_count)
    )
    sn, sc = compute_expected_similarities(records, records)
    for boundaries, partners in zip(candidates, actual, strict=True):
        pairs = compute_expected_pairs(sn, sc, boundaries)
        pairs[np.diag_indices(size)] = False
        np.testing.assert_array_equal(partners, pairs.sum(axis=1))
        assert [SUBSPACES[index] for index in compute_subspaces(partners, support)] == [
            apply_record_rule(*counts, support) for counts in pairs.sum(axis=1)
        ]


def test_query_counts_do_not_depend_on_batch():
    fitted, queries, boundaries = (
        build_records(800),
        build_records(70, seed=1),
        build_boundaries(0.85, 0.6),
    )
    ranges = Ranges.fit(fitted, CATEGORICAL)
    plane = ranges.build_plane(fitted)
    [batched] = count_new_partners(plane, [boundaries], ranges.pack_records(queries))
    [[individual]] = count_new_partners(plane, [boundaries], ranges.pack_records(queries[-1:]))
    expected = compute_expected_pairs(
        *compute_expected_similarities(queries, fitted), boundaries
    ).sum(axis=1)
    np.testing.assert_array_equal(batched, expected)
    np.testing.assert_array_equal(individual, expected[-1])


def test_density_is_exact_at_bin_edges():
    plane, density = fit_plane(build_records(300)), np.zeros(DENSITY_SHAPE, dtype=np.int64)
    [partners] = count_partners(plane, [build_boundaries(0.83, 0.5)], density=density)
    assert density.sum() == 300 * 299 // 2
    assert density[83:101, 50:101].sum() == partners[:, 0].sum() // 2 > 0


def test_subspaces_at_extreme_boundaries():
    records = build_records(20, missing=0)
    records[:, 1] = np.arange(20)
    records[1, ~CATEGORICAL] = records[0, ~CATEGORICAL]
    records[3, CATEGORICAL] = records[2, CATEGORICAL]
    records[5] = records[4]
    lowest, highest = compute_subspaces(
        count_partners(fit_plane(records), [build_boundaries(0, 0), build_boundaries(1, 1)]), 1
    )
    assert "".join(SUBSPACES[index] for index in lowest) == "A" * 20
    assert "".join(SUBSPACES[index] for index in highest) == "BBDDAA" + "C" * 14


def test_fractions_are_exact_at_boundary():
    records = np.array([[0.1] + [0] * 10, [0.4] + [0] * 7 + [1] * 3, [1.1] + [0] * 10])
    plane = fit_plane(records, np.arange(11) > 0)
    assert locate_pair(plane, build_boundaries(0.7, 0.7), 0, 1) == (pytest.approx(0.7), 0.7, 0)


def test_default_boundaries_are_percentiles_of_the_first_512_records():
    records, order = build_records(600), np.random.default_rng(0).permutation(600)
    [actual] = compute_percentile_boundaries(fit_plane(records), order)
    sn, sc = (
        axis[np.ix_(order[:512], order[:512])][np.triu_indices(512, 1)]
        for axis in compute_expected_similarities(records, records)
    )
    assert actual.numeric.upper == pytest.approx(np.nanpercentile(sn, 95))
    assert actual.categorical.lower == pytest.approx(np.nanpercentile(sc, 95))


def test_extreme_constant_and_empty_fields_give_finite_similarities():
    records = np.array([[1e308, 5, np.nan, 0], [-1e308, 5, np.nan, 0]])
    plane = fit_plane(records, np.arange(4) == 3, p=1)
    assert locate_pair(plane, build_boundaries(0.5, 1), 0, 1) == (0.5, 1, 0)


@pytest.mark.parametrize(("categorical", "absent"), [(True, "numeric"), (False, "categorical")])
def test_absent_axis_is_rejected(categorical, absent):
    with pytest.raises(Invalid, match=f"The {absent} axis is absent"):
        Ranges.fit(build_records(5), np.full(6, categorical))


@pytest.mark.parametrize("p", [1, 2, 3])
def test_row_does_not_depend_on_previous_row(p):
    plane, all_indices = fit_plane(build_records(150, missing=0.4), p=p), np.arange(150)
    individual = np.hstack(
        [plane.compute_block(np.array([row]), all_indices) for row in plane.order]
    )
    np.testing.assert_array_equal(plane.compute_block(plane.order, all_indices), individual)
