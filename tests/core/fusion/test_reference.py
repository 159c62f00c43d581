"""The kernels against the plain float64 reference."""

import os
import subprocess
import sys
from hashlib import sha256

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simfuse.core import fuse
from simfuse.core.fusion import blocks
from tests.support.datasets.randomized import SHAPES, generate_random_objects
from tests.support.reference import compute_dtw_cost, compute_fused_matrices


def assert_matches_reference(objects, preset, weights=None, band=None, **spec):
    series = {n for elements in objects.values() for n in elements} - {"record"}
    options = {name: {"band": band} for name in series}
    similarity = fuse(objects, preset=preset, weights=weights or {}, elements=options, **spec)
    for name, expected in compute_fused_matrices(objects, preset, weights, band, **spec).items():
        np.testing.assert_allclose(similarity.matrix(name), expected, atol=1e-5, err_msg=name)


@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 14),
    shapes=st.lists(st.sampled_from(list(SHAPES)), min_size=1, max_size=3, unique=True),
    max_length=st.integers(1, 15),
    missing=st.sampled_from([0, 0.3, 0.7]),
    preset=st.sampled_from(["robust", "paper"]),
    weight=st.sampled_from([1, 0.01, 7]),
    band=st.sampled_from([None, None, 0, 2]),
)
def test_random_cohorts_match_reference(
    seed, count, shapes, max_length, missing, preset, weight, band
):
    objects = generate_random_objects(
        seed, count, shapes=shapes, max_length=max_length, missing=missing
    )
    assert_matches_reference(objects, preset, {shapes[0]: weight}, band)


@pytest.mark.parametrize("preset", ["robust", "paper"])
@pytest.mark.parametrize("missing_fill", ["object_mean", "cohort_mean"])
@pytest.mark.parametrize("default_weight", ["coverage", "equal"])
def test_missing_data_options_match_reference(preset, missing_fill, default_weight):
    objects = generate_random_objects(3, 30, shapes=("plain", "typos"), max_length=3, missing=0.4)
    assert_matches_reference(
        objects, preset, {"typos": 2}, missing_fill=missing_fill, default_weight=default_weight
    )


@pytest.mark.parametrize("preset", ["robust", "paper"])
def test_multiple_simd_groups_with_suspects_match_reference(preset):
    assert_matches_reference(
        generate_random_objects(1, 80, shapes=("plain", "typos"), missing=0.1), preset
    )


def test_close_values_far_from_mean_keep_precision():
    noise = np.random.default_rng(0).normal(size=(12, 4))
    objects = {
        f"o{n}": {"s": list(enumerate(row + np.array([0, 1e9, 0, 1e9])))}
        for n, row in enumerate(noise)
    }
    assert_matches_reference(objects, "robust")


def test_scale_uses_512_objects_of_smallest_hash():
    ages = np.random.default_rng(0).lognormal(size=600)
    objects = {f"o{n}": {"record": {"age": age}} for n, age in enumerate(ages)}
    fusion = fuse(objects, fences=False, transform="none").fusion

    sample = ages[sorted(range(600), key=lambda n: sha256(f"o{n}".encode()).digest())[:512]]
    differences = abs(sample[:, None] - sample)[np.triu_indices(512, 1)] / ages.std(ddof=1)
    assert fusion.scales["record"].scale == pytest.approx(np.percentile(differences, 99), rel=1e-6)


def test_long_series_are_exact_among_short_ones():
    objects = {"long": {"s": [0.1] * 4000}, "longer": {"s": [0.8] * 5000}, "short": {"s": [0.3, 2]}}
    fusion = fuse(objects, {"s": {"type": "series"}}).fusion
    deviation = np.std([0.1] * 4000 + [0.8] * 5000 + [0.3, 2], ddof=1)
    raw = (
        fusion.get_element_distances("s", fusion.all_indices, fusion.all_indices, raw=True)
        * deviation
    )
    assert raw[0, 1] == pytest.approx(np.sqrt(5000 * 0.7**2 / 9000), rel=1e-6)
    assert raw[0, 2] == pytest.approx(
        np.sqrt(compute_dtw_cost([0.1] * 4000, [0.3, 2]) / 4002), rel=1e-6
    )
    np.testing.assert_array_equal(raw, raw.T)
    np.testing.assert_array_equal(raw.diagonal(), 0)


@pytest.mark.parametrize("pair_count", [1, 37, 700])
def test_block_size_does_not_change_values(monkeypatch, pair_count):
    objects = generate_random_objects(2, 45, shapes=("plain", "typos"))
    default_fusion = fuse(objects).fusion
    expected = default_fusion.get_block(
        default_fusion.all_indices, default_fusion.all_indices
    ).planes
    monkeypatch.setattr(blocks, "MAX_BLOCK_PAIRS", pair_count)
    tiled_fusion = fuse(objects).fusion
    np.testing.assert_array_equal(
        tiled_fusion.get_block(tiled_fusion.all_indices, tiled_fusion.all_indices).planes, expected
    )


def test_kernels_match_reference_on_generic_cpu():
    test_id = f"{__file__}::test_multiple_simd_groups_with_suspects_match_reference"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test_id]
    process = subprocess.run(
        command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True
    )
    assert process.returncode == 0, process.stdout.decode()
