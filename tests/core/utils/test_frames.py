import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simfuse.core.utils import frames

IDS = st.sampled_from([0, 1, 2, 70_000, 2**40, 2**62])
FLOATS = st.floats(allow_nan=False) | st.sampled_from([float("-inf"), 0.0, 1.0, 1 + 1e-15])
WORDS = st.sampled_from(["", "a", "B", "\xe9"])


@settings(max_examples=200)
@given(
    rows=st.lists(st.sampled_from([IDS, st.integers(0, 2), FLOATS, WORDS]), min_size=1, max_size=5)
    .map(lambda columns: st.tuples(*columns))
    .flatmap(lambda row: st.lists(row, min_size=1, max_size=20)),
    min_cell_count=st.sampled_from([2, 2, 100]),
)
def test_last_indices_match_python_dict(rows, min_cell_count):
    last_index = {row: index for index, row in enumerate(rows)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "MIN_VECTORIZED_CELLS", min_cell_count)
        indices = frames.find_last_indices(pl.DataFrame(rows, orient="row"))
    assert indices.to_list() == [last_index[row] for row in sorted(last_index)]
