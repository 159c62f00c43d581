"""Text, sets, vectors and images against scikit-learn, SciPy and hand-computed values."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances

from simfuse.core.elements.common.tokenizer import tokenize_texts
from simfuse.errors import Invalid
from tests.support.samples import (
    build_element_from_tuples,
    build_untimed_element,
    compute_raw_distances,
    draw_terms,
    fit_measure,
    format_image_text,
    format_vector_text,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_element(type_name, texts):
    return build_untimed_element(type_name, [[text] for text in texts])


def compute_matrix(element, **options):
    return compute_raw_distances(fit_measure(element, **options), element)


@pytest.mark.parametrize("sublinear", [False, True])
def test_text_matches_scikit_learn(rng, sublinear):
    notes = [" ".join(["a note,", *draw_terms(rng, 80)]).title() for _ in range(90)]
    vectorizer = TfidfVectorizer(sublinear_tf=sublinear).fit(notes[:70])
    measure = fit_measure(build_element("text", notes[:70]), sublinear=sublinear, min_length=2)
    expected = cosine_distances(vectorizer.transform(notes))
    assert_allclose(
        compute_raw_distances(measure, build_element("text", notes)), expected, atol=1e-7
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hepatitis B, type 2", ["hepatitis", "b", "type", "2"]),
        ("ОСТРАЯ боль", ["острая", "боль"]),
        ("ألم في الصدر", ["ألم", "في", "الصدر"]),
        ("सीने में दर्द", ["सीने", "में", "दर्द"]),
        ("双肺炎症。痛", ["双肺", "肺炎", "炎症", "痛"]),
        ("\uff23\uff34でｶﾞｰｾﾞ", ["ct", "でガ", "ガー", "ーゼ"]),
        ("폐렴이 있다", ["폐렴", "렴이", "있다"]),
        ("ปอด", ["ปอ", "อด"]),
        ("Ode\u0300me pneu\u00admonia \ufb01brosis", ["odème", "pneumonia", "fibrosis"]),
    ],
)
def test_tokenizer_handles_each_script(text, expected):
    actual = tokenize_texts(pl.DataFrame({"owner": [0], "text": [text]}), min_length=1)
    assert sorted(actual["word"]) == sorted(expected)


def test_shared_chinese_phrase_reduces_distance():
    actual = compute_matrix(
        build_element("text", ["患者双肺炎症伴发热", "双肺炎症较前吸收", "左侧股骨颈骨折"])
    )
    assert actual[0, 1] < 0.8
    assert actual[0, 2] == 1


@pytest.mark.parametrize(
    ("text", "expected"), [("broken hip", 1), ("---", np.nan)], ids=["unknown words", "no words"]
)
def test_distance_of_text_without_known_words(text, expected):
    stored = build_element("text", ["dry cough", "fever"])
    actual = compute_raw_distances(fit_measure(stored), build_element("text", [text]), stored)
    assert_allclose(actual, [[expected, expected]])


@pytest.mark.parametrize("type_name", ["text", "set"])
def test_pruning_removes_only_terms_of_erased_objects(type_name):
    element = build_untimed_element(type_name, [["zebra", "cough"]] * 5 + [["cough"], ["fever"]])
    measure = fit_measure(element)
    assert "zebra" in measure.model_dump_json()
    pruned_json = measure.prune_vocabulary(
        element.filter_tuples(pl.col("owner") >= 5)
    ).model_dump_json()
    assert "zebra" not in pruned_json
    assert "cough" in pruned_json


def test_sets_match_scipy_including_unseen_codes(rng):
    has_code = rng.random((80, 40)) < 0.2
    has_code[:, 0] = True
    sets = [[f"term-{code}" for code in np.flatnonzero(row)] for row in has_code]
    actual = compute_raw_distances(
        fit_measure(build_untimed_element("set", sets[:2])), build_untimed_element("set", sets)
    )
    assert_allclose(actual, cdist(has_code, has_code, "jaccard"), atol=1e-7)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("length", "offset"), [(2, 0), (16, 0), (389, 0), (50, 1e6)])
def test_vectors_match_scipy(rng, metric, length, offset):
    vectors = rng.normal(offset, 1, (30, length))
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    # SciPy's own cosine loses the digits of vectors that point almost the same way.
    cosine = cdist(unit_vectors, unit_vectors, "sqeuclidean") / 2
    assert_allclose(cosine, cdist(vectors, vectors, "cosine"), atol=1e-12)
    expected = cosine if metric == "cosine" else cdist(vectors, vectors)
    actual = compute_matrix(
        build_element("vector", map(format_vector_text, vectors)), metric=metric
    )
    assert_allclose(actual, expected, atol=1e-6 * expected.max())


def test_zero_vector_is_missing_only_for_cosine():
    element = build_element("vector", [format_vector_text([0, 0]), format_vector_text([3, 4])])
    assert np.isnan(compute_matrix(element)[0, 1])
    assert compute_matrix(element, metric="euclidean")[0, 1] == 5


def test_latest_vector_is_used():
    rows = [
        [(1.0, format_vector_text([9])), (2.0, format_vector_text([1]))],
        [(0.0, format_vector_text([4]))],
    ]
    element = build_element_from_tuples({"type": "vector"}, ["time", "text"], rows)
    assert compute_matrix(element, metric="euclidean")[0, 1] == 3


def test_new_vector_of_other_length_is_rejected():
    with pytest.raises(Invalid, match="3 numbers, where the cohort's have 2"):
        fit_measure(build_element("vector", [format_vector_text([1, 2])])).pack(
            build_element("vector", [format_vector_text([1, 2, 3])])
        )


def compute_wasserstein_matrix(images):
    return np.array([[wasserstein_distance(a, b) for b in images] for a in images])


@pytest.mark.parametrize("bins", [256, 100, 16])
def test_images_match_scipy(rng, bins):
    images = [rng.integers(low, 256 - low, 500 + low) for low in range(0, 120, 10)]
    binned = [np.floor(image * bins / 256) / bins for image in images]
    actual = compute_matrix(build_element("image", map(format_image_text, images)), bins=bins)
    assert_allclose(actual, compute_wasserstein_matrix(binned), atol=1e-7)


def test_16_bit_images_with_narrow_range_match_scipy(rng):
    images = [rng.integers(30_000 + low, 30_400 + low, 2000) for low in (0, 20, 100)]
    actual = compute_matrix(
        build_element("image", [format_image_text(image, depth=16) for image in images])
    )
    assert_allclose(actual * 2**16, compute_wasserstein_matrix(images), atol=0.5)


def test_image_distance_includes_levels_outside_fitted_range():
    stored = build_element("image", [format_image_text([100, 101])])
    new = build_element("image", [format_image_text([0, 255])])
    assert compute_raw_distances(fit_measure(stored), new, stored)[0, 0] * 256 == pytest.approx(
        (100 + 154) / 2
    )


def get_summary(element, name):
    return fit_measure(element).compute_summaries(element)[name].tolist()


def test_set_summaries_indicate_and_count_codes():
    codes = build_untimed_element("set", [["I10", "E11"]] * 5 + [["E11"]])
    assert get_summary(codes, "has I10") == [1, 1, 1, 1, 1, 0]
    assert get_summary(codes, "count") == [2, 2, 2, 2, 2, 1]


def test_text_summary_is_normalized_word_weight():
    assert get_summary(
        build_element("text", ["cough cough"] * 5 + ["fever"]), "word cough"
    ) == pytest.approx([1] * 5 + [0])


def test_image_summaries_give_mean_and_percentiles():
    image = build_element("image", [format_image_text([0, 128, 128, 128])])
    assert (get_summary(image, "mean grey"), get_summary(image, "grey at 50%")) == ([0.375], [0.5])
