from itertools import product

import numpy as np
import pytest

from simfuse.core.library.similarity import fuse


def summarize_series(*series):
    fusion = fuse({str(index): {"s": points} for index, points in enumerate(series)}).fusion
    return fusion.measures["s"].compute_summaries(fusion.cohort.elements["s"])


def test_slope_matches_least_squares():
    rng = np.random.default_rng(0)
    times, values = np.sort(rng.random(9)) * 1000, rng.normal(1e6, size=9)
    slopes = summarize_series(np.c_[1.7e9 + times, values].tolist(), [[5, 1]])["slope"]
    assert slopes[0] == pytest.approx(np.polyfit(times, values, 1)[0])


def test_slope_is_nan_without_two_distinct_times():
    slopes = summarize_series([[0.1, 1], [0.1, 2], [0.1, 4]], [[5, 1]])["slope"]
    assert np.isnan(slopes).all()


def test_summaries_match_their_definitions():
    times, values = np.array([0, 1, 3, 8]), np.array([5, -2, 9, 4])
    objects = {
        "a": {"s": np.c_[times, values].tolist()},
        "b": {"s": [[2, 7]]},
        "c": {"t": [[0, 1]]},
    }
    fusion = fuse(objects).fusion
    summaries = fusion.measures["s"].compute_summaries(fusion.cohort.elements["s"])
    of_four_points, of_one_point, of_missing_series = np.array(list(summaries.values())).T
    assert dict(zip(summaries, of_four_points, strict=True)) == pytest.approx(
        {"count": 4, "first": 5, "last": 4, "min": -2, "max": 9, "mean": 4, "median": 4.5}
        | {"recent": np.average(values, weights=np.exp((times - 8) / 2))}
        | {"deviation": values.std(ddof=1), "slope": np.polyfit(times, values, 1)[0]}
    )
    np.testing.assert_array_equal(of_one_point, [1] + [7] * 7 + [np.nan] * 2)
    assert np.isnan(of_missing_series).all()


def test_mean_and_slope_are_exact_for_integers():
    """Cluster profiles use ranks, so rounding errors must not break ties."""
    series = [*product(range(4), repeat=3), *product(range(3), repeat=5)]
    objects = {f"p{n:03}": {"s": list(values)} for n, values in enumerate(series)}
    fusion = fuse(objects, {"s": {"type": "series"}}).fusion
    summaries = fusion.measures["s"].compute_summaries(fusion.cohort.elements["s"])
    assert summaries["mean"].tolist() == [sum(values) / len(values) for values in series]
    assert summaries["slope"].tolist() == [
        (v[2] - v[0]) / 2 if len(v) == 3 else (2 * (v[4] - v[0]) + v[3] - v[1]) / 10 for v in series
    ]
