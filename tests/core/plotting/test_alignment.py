import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simfuse.core.elements.series.alignment import compute_warping_path
from simfuse.core.library.similarity import fuse
from simfuse.core.plotting.alignment import Alignment
from simfuse.errors import OverLimit

series_strategy = st.lists(st.integers(-9, 9), min_size=1, max_size=12)


@given(
    first=series_strategy,
    second=series_strategy,
    band=st.none() | st.integers(0, 3),
    normalize_each=st.booleans(),
)
def test_path_cost_equals_distance(first, second, band, normalize_each):
    objects = {
        id_: {"s": list(map(list, enumerate(points)))}
        for id_, points in (("a", first), ("b", second))
    }
    fusion = fuse(objects, elements={"s": {"band": band, "normalize_each": normalize_each}}).fusion
    path = Alignment.from_fusion(fusion, "s", "a", "b").path
    assert path[[0, -1]].tolist() == [[0, 0], [len(first) - 1, len(second) - 1]]
    assert {tuple(step) for step in np.diff(path, axis=0)} <= {(0, 1), (1, 0), (1, 1)}
    values = fusion.snapshot.packed[0].values64[:, 0]
    cost = ((values[path[:, 0]] - values[len(first) + path[:, 1]]) ** 2).sum()
    raw = fusion.get_element_distances("s", np.array([0]), np.array([1]), raw=True).item()
    assert np.sqrt(cost / len(values)) == pytest.approx(raw, abs=1e-5)


def test_channels_share_one_path():
    def build_pressures(*systolic):
        return {"BP": {"sys": list(map(list, enumerate(systolic))), "dia": [[0, 80]]}}

    fusion = fuse({"a": build_pressures(120, 120, 160), "b": build_pressures(120, 160)}).fusion
    alignment = Alignment.from_fusion(fusion, "BP", "a", "b")
    content = alignment.describe()
    assert content["channels"] == ["dia", "sys"]
    assert content["b"]["values"] == [[80, 120], [80, 160]]
    assert content["path"] == [[0, 0], [1, 0], [2, 1]]
    assert alignment.render_png().startswith(b"\x89PNG")


def test_overlong_series_are_rejected():
    with pytest.raises(OverLimit, match="too long"):
        compute_warping_path(np.zeros((20_000, 1)), np.zeros((20_000, 1)), None)
