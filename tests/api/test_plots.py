from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets import to_csv
from tests.support.datasets.clustered import generate_clustered_objects

GRAY, BLUE, ORANGE, GREEN = (180, 184, 189), (0, 114, 178), (230, 159, 0), (0, 158, 115)


def get_pixels(api, url, **params):
    response = api.get(url, params=params)
    assert response.headers["content-type"] == "image/png", response.text
    return np.array(Image.open(BytesIO(response.content)).convert("RGB"))


def compute_color_fraction(image, color):
    return (np.abs(image.astype(int) - color) < 3).all(axis=2).mean()


@pytest.fixture(scope="module")
def cohort(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(generate_clustered_objects(60))))
    return dataset


@pytest.fixture(scope="module")
def fusion(api, cohort):
    fusion = compute_resource(api, cohort, "fusions", name="main")
    compute_resource(api, cohort, "clusterings", fusion="main", k=3, resamples=0, name="groups")
    return fusion


@pytest.mark.parametrize("order", [{}, {"clustering": "groups"}, {"order": "similarity"}])
def test_sampled_heatmap_matches_matrix(api, fusion, order):
    heatmap = assert_success(api.get(f"{fusion}/heatmap", params={"size": 20, **order}))
    indices = np.array([int(id_[1:]) for id_ in heatmap["ids"]])
    assert (len(set(indices)), heatmap["objects"]) == (20, 60)
    for name in ("fm", "ufm", "dfm"):
        full_matrix = fetch_matrix(api, fusion, name)
        np.testing.assert_array_equal(
            np.float32(heatmap[name]), full_matrix[np.ix_(indices, indices)]
        )
    assert set(indices % 3) == {0, 1, 2}
    if order:
        assert np.count_nonzero(np.diff(indices % 3)) == 2


def test_uncertain_pairs_are_gray_on_request(api, fusion):
    def get_gray_fraction(**params):
        return compute_color_fraction(get_pixels(api, f"{fusion}/heatmap.png", **params), GRAY)

    assert get_gray_fraction() < 0.005
    uncertain_fraction = (fetch_matrix(api, fusion, "ufm") >= 0.5).mean()
    assert get_gray_fraction(max_ufm=0.5) / get_gray_fraction(max_ufm=0) == pytest.approx(
        uncertain_fraction, abs=0.02
    )


def test_heatmap_png_shows_cluster_colors(api, fusion):
    image = get_pixels(api, f"{fusion}/heatmap.png", matrix="uncertainty", clustering="groups")
    assert min(compute_color_fraction(image, color) for color in (BLUE, ORANGE, GREEN)) > 0.003


def test_map_keeps_groups_together(api, fusion):
    cohort_map = assert_success(
        api.get(f"{fusion}/map", params={"clustering": "groups", "label": "group"})
    )
    points, clusters = (
        np.column_stack([cohort_map["x"], cohort_map["y"]]),
        np.array(cohort_map["clusters"]),
    )
    distances = np.linalg.norm(points[:, None] - points, axis=2) + 9 * np.eye(60)
    assert (clusters[distances.argmin(axis=1)] == clusters).all()
    assert cohort_map["labels"] == [f"group {cluster}" for cluster in clusters]


def test_map_coordinates_do_not_depend_on_sample_size(api, fusion):
    cohort_map = assert_success(api.get(f"{fusion}/map"))
    sample = assert_success(api.get(f"{fusion}/map", params={"size": 5}))
    assert sample["x"] == pytest.approx(
        [cohort_map["x"][cohort_map["ids"].index(id_)] for id_ in sample["ids"]]
    )


def test_map_png_is_colored_by_label(api, fusion):
    assert compute_color_fraction(get_pixels(api, f"{fusion}/map.png", label="group"), GREEN) > 0


def test_alignment_returns_unscaled_series(api, fusion):
    pair = {"a": "p0001", "b": "p0002"}
    alignment = assert_success(api.get(f"{fusion}/alignment", params=pair | {"element": "labs"}))
    assert (
        list(map(list, zip(alignment["a"]["times"], alignment["a"]["values"], strict=True)))
        == generate_clustered_objects(2)["p0001"]["labs"]
    )
    assert alignment["path"][-1] == [3, 4]
    assert (
        alignment["distance"]
        == assert_success(api.get(f"{fusion}/distance", params=pair))["elements"]["labs"]
    )
    assert (
        compute_color_fraction(
            get_pixels(api, f"{fusion}/alignment.png", element="labs", **pair), ORANGE
        )
        > 0
    )


def test_alignment_with_missing_series_has_null_distance(api, fusion):
    pair = {"a": "p0000", "b": "p0001", "element": "labs"}
    assert assert_success(api.get(f"{fusion}/alignment", params=pair))["distance"] is None
    assert compute_color_fraction(get_pixels(api, f"{fusion}/alignment.png", **pair), ORANGE) > 0


def test_clustering_of_other_fusion_is_rejected(api, cohort, fusion):
    other_fusion = compute_resource(api, cohort, "fusions", only=["labs"])
    response = api.get(f"{other_fusion}/heatmap.png?clustering=groups")
    assert_problem(response, 422, code="invalid_input", match="another fusion")


@pytest.mark.parametrize(
    ("path", "status", "code", "cause"),
    [
        ("map?label=labs", 422, "invalid_input", "not a label"),
        ("alignment?element=record&a=p0001&b=p0002", 422, "invalid_input", "not a series"),
        ("alignment?element=labs&a=p0001&b=x", 404, "not_found", "'x'"),
    ],
)
def test_invalid_plot_parameter_is_rejected(api, fusion, path, status, code, cause):
    assert_problem(api.get(f"{fusion}/{path}"), status, code=code, match=cause)


def test_plots_handle_markup_ids_and_empty_cohorts(api, dataset):
    assert_success(
        post_csv(api, f"{dataset}/tuples", "object,element,field,value\n$\\x^{$,$_$,0,1e38\n")
    )
    fusion, pair = (
        compute_resource(api, dataset, "fusions"),
        {"a": "$\\x^{$", "b": "$\\x^{$", "element": "$_$"},
    )
    assert compute_color_fraction(get_pixels(api, f"{fusion}/alignment.png", **pair), ORANGE) > 0
    for object_count in (1, 0):
        for plot in ("heatmap", "map"):
            assert assert_success(api.get(f"{fusion}/{plot}"))["objects"] == object_count
            get_pixels(api, f"{fusion}/{plot}.png")
        api.delete(f"{dataset}/objects/%24%5Cx%5E%7B%24")
