"""`FusedDistance` in scikit-learn pipelines."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from simfuse.core import FusedDistance, fuse
from simfuse.errors import Invalid, NotFound

DISJOINT_OBJECTS = [{"x": [[0, 1]]}, {"y": [[0, 1]]}]


def create_patients(count):
    """Return objects and their classes, which only the element `signal` separates."""
    random, y = np.random.default_rng(0), np.arange(count) % 2
    objects = [
        {
            "record": {"age": int(random.integers(20, 90)), "site": str(random.choice(["N", "S"]))},
            "signal": [[t, random.normal(3 * label)] for t in range(random.integers(2, 6))],
            "noise": [[t, random.normal()] for t in range(random.integers(0, 3))],
        }
        for label in y
    ]
    return objects, y


def create_knn_pipeline(transformer):
    return make_pipeline(transformer, KNeighborsClassifier(metric="precomputed"))


def test_numeric_table_matches_scipy_on_fitted_scales():
    random = np.random.default_rng(1)
    train, test = random.normal(size=(30, 4)), random.normal(5, 3, size=(300, 4))
    transformer, variances = FusedDistance(preset="paper"), train.var(axis=0, ddof=1)
    train_distances = cdist(train, train, "seuclidean", V=variances)
    test_distances = cdist(test, train, "seuclidean", V=variances)
    np.testing.assert_allclose(
        transformer.fit_transform(train), train_distances / train_distances.max(), atol=1e-5
    )
    np.testing.assert_allclose(
        transformer.transform(test), test_distances / train_distances.max(), rtol=1e-5
    )


@pytest.fixture(params=["objects", "pandas", "polars", "id list", "id column"])
def input_form(request):
    """A transformer, its `X` in one of the accepted forms, and the matrix that `fuse` gives."""
    objects, _ = create_patients(20)
    ids, series = [f"p{99 - index}" for index in range(20)], ("signal", "noise")
    data = dict(zip(ids, objects, strict=True))
    rows = [patient["record"] | {name: patient[name] for name in series} for patient in objects]
    float_rows = [
        row | {name: np.array(row[name], float).tolist() for name in series} for row in rows
    ]
    transformer, x = {
        "objects": (FusedDistance(), objects),
        "pandas": (FusedDistance(), pd.DataFrame(rows)),
        "polars": (FusedDistance(), pl.DataFrame(float_rows)),
        "id list": (FusedDistance(data), ids),
        "id column": (FusedDistance(data), pd.DataFrame({"id": ids})),
    }[request.param]
    return transformer, x, fuse(data).matrix("expected")[::-1, ::-1]


def test_fit_transform_matches_fuse(input_form):
    transformer, x, expected = input_form
    np.testing.assert_allclose(clone(transformer).fit_transform(x), expected, atol=1e-6)


def test_transform_of_fitted_rows_matches_fuse(input_form):
    transformer, x, expected = input_form
    actual, off_diagonal = transformer.fit(x).transform(x[:3]), ~np.eye(3, 20, dtype=bool)
    np.testing.assert_allclose(actual[off_diagonal], expected[:3][off_diagonal], atol=1e-6)


def test_row_order_does_not_change_distances():
    x = np.random.default_rng(2).normal(size=(600, 2))  # more than the scales are sampled from
    x[1] = x[0]
    forward, backward = (FusedDistance().fit_transform(rows) for rows in (x, x[::-1]))
    np.testing.assert_array_equal(forward, backward[::-1, ::-1])


def test_duplicate_rows_have_distance_zero():
    x = np.random.default_rng(2).normal(size=(10, 2))
    x[1] = x[0]
    assert FusedDistance().fit_transform(x)[0, 1] == 0


def test_fit_ignores_objects_outside_training_ids():
    data = {str(n): elements for n, elements in enumerate(create_patients(20)[0])}
    changed = data | {"19": {"record": {"age": 400, "site": "E"}, "signal": [[0, 99]]}}
    train = list(data)[:15]
    np.testing.assert_array_equal(
        *(
            FusedDistance(elements).fit(train).transform(["15", "16"])
            for elements in (data, changed)
        )
    )


def test_grid_search_selects_informative_weight():
    objects, y = create_patients(60)
    grid = {"fuseddistance__weights": [{"signal": 0}, {"signal": 5}]}
    search = GridSearchCV(create_knn_pipeline(FusedDistance()), grid, cv=3, error_score="raise")
    assert search.fit(objects, y).best_params_ == {"fuseddistance__weights": {"signal": 5}}


def test_learned_weights_classify_in_cross_validation():
    pipeline = create_knn_pipeline(FusedDistance(learn_weights=True))
    assert cross_val_score(pipeline, *create_patients(60), cv=3).mean() > 0.9


def test_informative_element_gets_largest_learned_weight():
    weights = FusedDistance(learn_weights=True).fit(*create_patients(60)).weights_
    assert max(weights, key=weights.get) == "signal"


def test_nulls_are_filled():
    assert FusedDistance(matrix="fm").fit_transform(DISJOINT_OBJECTS).tolist() == [[0, 1], [1, 0]]


def test_transform_requires_fit():
    with pytest.raises(NotFittedError):
        FusedDistance().transform(DISJOINT_OBJECTS)


def test_learn_weights_requires_y():
    with pytest.raises(Invalid, match=r"needs y.* 2 rows of X\. Received None"):
        FusedDistance(learn_weights=True).fit(DISJOINT_OBJECTS)


def test_ids_require_data():
    with pytest.raises(Invalid, match="ids in `data`"):
        FusedDistance().fit(["a", "b"])


def test_unknown_id_is_rejected():
    with pytest.raises(NotFound, match="'b'"):
        FusedDistance({"a": DISJOINT_OBJECTS[0]}).fit(["a", "b"])
