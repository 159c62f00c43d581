import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simfuse.core.utils.fast_power import MAX_INTEGER_EXPONENT, compute_integer_power, compute_power


@given(st.floats(1e-300, 1e300), st.floats(1e-6, 1), st.floats(0, 1, allow_subnormal=False))
def test_power_matches_c_library(base, exponent, ratio):
    assert compute_power(base, exponent) == pytest.approx(base**exponent, rel=1e-12, abs=0)
    assert compute_power(ratio, 1 / exponent) == pytest.approx(ratio ** (1 / exponent), abs=1e-15)


def test_power_handles_extreme_arguments():
    assert [compute_power(base, 0.01) for base in (0.0, np.nan, 1.0)] == [0, 0, 1]
    assert [compute_power(base, 1e300) for base in (1 - 1e-16, 1.0)] == [0, 1]
    assert compute_power(np.inf, 1 / 15) > 1e20


def test_integer_power_is_exact():
    exponents = range(MAX_INTEGER_EXPONENT + 1)
    assert [compute_integer_power(3.0, n) for n in exponents] == [3**n for n in exponents]
