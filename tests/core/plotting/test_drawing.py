from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.spatial.distance import pdist, squareform

from simfuse.core.library.similarity import fuse
from simfuse.core.plotting.cohort_map import compute_coordinates
from simfuse.core.plotting.figure import format_label, open_canvas


def render_title(text):
    with open_canvas(2, 1) as canvas:
        canvas.figure.subplots().set_title(text)
        return canvas.render_png()


def test_user_text_is_rendered_literally_without_warnings(recwarn):
    assert render_title(r"$\nonsense{$ 患者") != render_title("")
    assert not recwarn.list


def test_label_is_one_short_printable_line():
    assert format_label("a\nb\x00" + "c" * 50, 8) == "a b ccc…"


def test_concurrent_rendering_matches_serial():
    titles = ["one", "two", "$^$", "four"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(render_title, titles)) == [render_title(title) for title in titles]


def test_map_preserves_planar_distances():
    planar_points = np.random.default_rng(0).random((300, 2)).tolist()
    objects = {f"{index:03}": {"r": {"x": x, "y": y}} for index, (x, y) in enumerate(planar_points)}
    fusion = fuse(objects, preset="paper").fusion
    points, explained = compute_coordinates(fusion, fusion.all_indices)
    np.testing.assert_allclose(squareform(pdist(points)), fusion.get_matrix("fm"), atol=1e-4)
    assert explained.sum() > 0.999
