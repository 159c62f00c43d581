"""The options of the structured and series distances."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

from simfuse.core import fuse
from simfuse.errors import Invalid
from tests.support.reference import compute_dtw_cost


def compute_raw_distances(values, schema=None, **options):
    """Return the raw distances between objects that have one element each."""
    objects = {f"{index:03d}": {"e": value} for index, value in enumerate(values)}
    fusion = fuse(objects, schema and {"e": schema}, fences=False, elements={"e": options}).fusion
    return fusion.get_element_distances("e", fusion.all_indices, fusion.all_indices, raw=True)


def to_records(table):
    return [{f"f{n}": value for n, value in enumerate(row)} for row in table]


TABLE = np.random.default_rng(0).normal(size=(20, 4)) * [1, 10, 100, 0.01]


def test_seuclidean_matches_scipy():
    np.testing.assert_allclose(
        compute_raw_distances(to_records(TABLE)), squareform(pdist(TABLE, "seuclidean")), 1e-6
    )


@pytest.mark.parametrize("p", [1, 1.5, 3])
def test_weighted_minkowski_matches_scipy(p):
    expected = pdist(TABLE / TABLE.std(axis=0, ddof=1), "minkowski", p=p, w=[2, 0, 1, 1])
    actual = compute_raw_distances(
        to_records(TABLE), metric="minkowski", p=p, weights={"f0": 2, "f1": 0}
    )
    np.testing.assert_allclose(actual, squareform(expected), 1e-6)


def test_gower_scales_negative_values_by_range():
    assert squareform(
        compute_raw_distances(to_records([[-4], [-2], [0]]), metric="gower")
    ).tolist() == [0.5, 1, 0.5]


def test_gower_combines_all_field_kinds():
    stage = {"kind": "ordinal", "levels": ["low", "middle", "high"]}
    patients = [
        {"age": 10, "stage": "low", "sex": "m", "smokes": "yes", "born": "2000-01-01"},
        {"age": 20, "stage": "middle", "sex": "m", "smokes": "TRUE", "born": "2000-01-02"},
        {"age": 50, "stage": "high", "sex": "w", "smokes": "no", "born": "2000-01-11"},
    ]
    actual = compute_raw_distances(
        patients, {"type": "structured", "fields": {"stage": stage}}, metric="gower"
    )
    expected = [(0.25 + 0.5 + 0 + 0 + 0.1) / 5, 1, (0.75 + 0.5 + 1 + 1 + 0.9) / 5]
    np.testing.assert_allclose(squareform(actual), expected, 1e-6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": {"typo": 1}}, "no field 'typo'"),
        ({"weights": {"f0": 0}}, "weight 0"),
        ({"p": 3}, "minkowski"),
        ({"band": 3}, "elements.e.band"),
    ],
)
def test_invalid_option_is_rejected_with_cause(options, cause):
    with pytest.raises(Invalid, match=cause):
        compute_raw_distances(to_records([[1.5], [2.5]]), **options)


def to_series(*values):
    return [list(enumerate(points)) for points in values]


def test_zero_band_aligns_unequal_lengths():
    assert compute_raw_distances(to_series([1, 5], [1, 1, 1, 1, 1, 5]), band=0)[0, 1] == 0


def test_time_gap_adds_cost_for_time_differences():
    rises = [[[0, 1], [30, 5]], [[0, 1], [3650, 5]]]
    assert compute_raw_distances(rises)[0, 1] == 0
    time_difference = 2 * 3620 / np.std([0, 30, 0, 3650], ddof=1)
    assert compute_raw_distances(rises, time_gap=2)[0, 1] == pytest.approx(
        np.sqrt(time_difference**2 / 4)
    )


def test_normalize_each_compares_shapes():
    actual = compute_raw_distances(
        to_series([1, 2, 4], [110, 120, 140], [0.1, 0.1, 0.1]), normalize_each=True
    )
    assert actual[0, 1] == pytest.approx(0, abs=1e-6)
    assert actual[0, 2] == pytest.approx(np.sqrt(3 / 6))


def test_channels_share_one_warping_path():
    rng = np.random.default_rng(0)
    tables = [rng.normal(size=(length, 2)) * [1, 50] for length in (3, 8, 5)]
    deviations = np.vstack(tables).std(axis=0, ddof=1)
    values = [{"x": list(enumerate(t[:, 0])), "y": list(enumerate(t[:, 1]))} for t in tables]
    expected = [
        [
            np.sqrt(compute_dtw_cost(a / deviations, b / deviations) / (len(a) + len(b)))
            for b in tables
        ]
        for a in tables
    ]
    np.testing.assert_allclose(compute_raw_distances(values), expected, atol=1e-6)


def test_channel_gaps_are_filled_from_adjacent_values():
    sparse = {"x": [[0, 1], [1, 2], [2, 3]], "y": [[1, 7]]}
    full = {"x": sparse["x"], "y": [[0, 7], [1, 7], [2, 7]]}
    assert compute_raw_distances([sparse, full, {"x": [[0, 1]], "y": [[0, 9]]}])[0, 1] == 0
