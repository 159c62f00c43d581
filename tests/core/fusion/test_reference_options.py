"""The kernels against the plain reference under `transform`, `codes`, `negation`, `date_fields`."""

from datetime import date, timedelta

import numpy as np
import pytest

from simfuse.core import fuse
from tests.support.reference import compute_fused_matrices, fit_code_distance, fit_text_distance
from tests.support.samples import build_untimed_element, compute_raw_distances, fit_measure


def assert_matrices_equal(similarity, expected_matrices):
    for name, expected in expected_matrices.items():
        np.testing.assert_allclose(similarity.matrix(name), expected, atol=1e-5, err_msg=name)


def draw_code_sets(seed, count):
    random = np.random.default_rng(seed)

    def draw_code():
        if random.random() < 0.2:
            return str(random.choice(["aspirin", "insulin", "heparin"]))
        return f"{random.choice(list('EIS'))}{random.integers(10, 23)}.{random.zipf(1.5) % 100}"

    return [[draw_code() for _ in range(random.integers(1, 8))] for _ in range(count)]


@pytest.mark.parametrize("preset", ["robust", "paper"])
@pytest.mark.parametrize("transform", ["auto", "none"])
def test_transform_matches_reference(preset, transform):
    random = np.random.default_rng(0)

    def draw_skewed(count):
        return (random.lognormal(0, 1.5, count) * (random.random(count) > 0.2)).tolist()

    objects = {
        f"o{index}": {
            "record": {"skewed": draw_skewed(1)[0], "normal": random.normal(50, 5)},
            "series": list(enumerate(draw_skewed(random.integers(1, 5)))),
        }
        for index in range(30)
    }
    objects["o0"]["series"] = [(0, -0.5), (1, 1e4)]
    expected = compute_fused_matrices(objects, preset, transform=transform)
    assert_matrices_equal(fuse(objects, preset=preset, transform=transform), expected)


@pytest.mark.parametrize("codes", ["hierarchy", "exact"])
def test_code_distances_match_reference(codes):
    stored_sets, new_sets = draw_code_sets(0, 70), draw_code_sets(1, 5)
    stored, distance = (
        build_untimed_element("set", stored_sets),
        fit_code_distance(stored_sets, codes != "exact"),
    )
    rows = stored_sets + new_sets
    np.testing.assert_allclose(
        compute_raw_distances(
            fit_measure(stored, codes=codes), build_untimed_element("set", rows), stored
        ),
        [[distance(a, b) for b in stored_sets] for a in rows],
        atol=1e-6,
    )


def test_erasure_drops_only_the_terms_of_the_erased_object():
    code_sets = draw_code_sets(0, 20)
    measure = fit_measure(build_untimed_element("set", [*code_sets, ["E10.777", "Q87.4"]]))
    remaining = build_untimed_element("set", code_sets)
    pruned = measure.prune_vocabulary(remaining)
    erased_terms = measure.term_counts.keys() - pruned.term_counts.keys()
    assert erased_terms >= {"icd10:Q", "icd10:Q874", "icd10:E10777"}
    assert "Q8" not in pruned.model_dump_json()
    np.testing.assert_array_equal(
        compute_raw_distances(pruned, remaining), compute_raw_distances(measure, remaining)
    )


def test_summaries_merge_code_variants_and_descendants():
    code_sets = [["E11.9"]] * 5 + [["E119", "E11.9"], ["E119"], ["E11.65"], ["I10"]]
    element = build_untimed_element("set", code_sets)
    summaries = {
        name: list(values)
        for name, values in fit_measure(element).compute_summaries(element).items()
    }
    assert summaries == {
        "count": [1] * 9,
        "has E11.9": [1] * 7 + [0] * 2,
        "has icd10:E11*": [1] * 8 + [0],
    }


@pytest.mark.parametrize("negation", [True, False])
def test_text_distances_match_reference(negation):
    random = np.random.default_rng(0)

    def draw_sentence():
        words = [f"w{rank}" for rank in random.integers(0, 20, random.integers(1, 6))]
        return " ".join(["no"] * random.integers(2) + words)

    texts = [". ".join(draw_sentence() for _ in range(4)) for _ in range(30)]
    element, distance = (
        build_untimed_element("text", [[text] for text in texts]),
        fit_text_distance(texts, negation),
    )
    np.testing.assert_allclose(
        compute_raw_distances(fit_measure(element, negation=negation), element),
        [[distance(a, b) for b in texts] for a in texts],
        atol=1e-6,
    )


def test_relative_dates_match_reference_on_day_counts():
    random = np.random.default_rng(0)
    dated_objects, numeric_objects = {}, {}
    for index in range(30):
        index_date = date(2000, 1, 1) + timedelta(int(random.integers(9000)))
        days = {"born": -int(random.integers(9000, 30000)), "left": int(random.integers(60))}
        record = {name: index_date + timedelta(count) for name, count in days.items()}
        dated_objects[f"o{index}"] = {"record": record | {"index": index_date}}
        numeric_objects[f"o{index}"] = {"record": {n: d for n, d in days.items() if d <= 30}}
    similarity = fuse(dated_objects, time={"index": "record.index", "to": "P30D"})
    assert_matrices_equal(
        similarity, compute_fused_matrices(numeric_objects, "robust", transform="none")
    )


@pytest.mark.parametrize(("name", "summary"), [("record", "psa"), ("series", "last")])
def test_summaries_keep_the_units_of_a_transformed_quantity(name, summary):
    values = np.random.default_rng(0).lognormal(0, 2, 40).tolist()
    objects = {
        f"o{index:02}": {"record": {"psa": value}, "series": [(0, value)]}
        for index, value in enumerate(values)
    }
    fusion = fuse(objects).fusion
    measure = fusion.measures[name]
    assert measure.log_units
    np.testing.assert_allclose(
        measure.compute_summaries(fusion.cohort.elements[name])[summary], values
    )
