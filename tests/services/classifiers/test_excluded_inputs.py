"""No model reads the inputs that its fusion excludes or its spec ignores."""

import numpy as np
import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    fetch_matrix,
    fetch_predictions,
    fetch_result,
)
from tests.support.datasets.labeled import create_labeled_dataset, predict_objects

LEAKS = ["discharge", "record.disposition", "record.death_day", "follow.up.cause"]
FIELD_WEIGHTS = {
    "record": {"weights": {"disposition": 0, "death_day": 0}},
    "follow.up": {"weights": {"cause": 0}},
}
# The fusion's spec and the classifier's.
EXCLUSIONS = {
    "weights": ({"weights": {"discharge": 0}, "elements": FIELD_WEIGHTS}, {}),
    "only": ({"only": ["record", "lab", "follow.up"], "elements": FIELD_WEIGHTS}, {}),
    "min_coverage": ({"min_coverage": 0.6, "elements": FIELD_WEIGHTS}, {}),
    "ignore": ({}, {"ignore": LEAKS}),
    "ignore, learned weights": ({"learn_weights": "death"}, {"ignore": LEAKS}),
}


def build_patients(count, *, has_true_leaks=True):
    """Return synthetic patients, of whom only `LEAKS` depend on the label or on its opposite."""
    rng, patients = np.random.default_rng(0), []
    for number in range(count):
        is_leak_set = (number % 2 == 0) == has_true_leaks
        record = {"age": int(rng.integers(20, 90)), "weight": int(rng.integers(50, 120))}
        record |= (
            {"disposition": "morgue", "death_day": 3} if is_leak_set else {"disposition": "home"}
        )
        follow_up = {"score": round(rng.normal(), 2)} if number % 8 < 6 else {}
        follow_up |= {"cause": "sepsis"} if is_leak_set else {}
        elements = {
            "record": record,
            "lab": [[0, round(rng.normal(), 2)]],
            "death": "no" if number % 2 else "yes",
        }
        elements |= {"follow.up": follow_up} if follow_up else {}
        elements |= {"discharge": {"code": 9}} if is_leak_set else {}
        patients.append({"id": f"p{number:03}", "elements": elements})
    return patients


def train_classifier(api, dataset, fusion_spec, **spec):
    fusion = compute_resource(api, dataset, "fusions", **fusion_spec).rpartition("/")[2]
    spec = {"label": "death", "fusion": fusion, "method": "boosted", "folds": 3} | spec
    return compute_resource(api, dataset, "classifiers", **spec)


@pytest.fixture(scope="module")
def cohort(api):
    return create_labeled_dataset(api, build_patients(200))


def test_leaks_predict_the_label_when_included(api, cohort):
    assert fetch_result(api, train_classifier(api, cohort, {}))["evaluation"]["auroc"] > 0.99


@pytest.mark.parametrize("method", ["knn", "boosted"])
@pytest.mark.parametrize("exclusion", EXCLUSIONS)
def test_excluded_inputs_do_not_reach_the_model(api, cohort, exclusion, method):
    fusion_spec, spec = EXCLUSIONS[exclusion]
    classifier = train_classifier(api, cohort, fusion_spec, method=method, **spec)
    summary = fetch_result(api, classifier)
    assert summary["evaluation"]["auroc"] < 0.62
    assert not {item["name"] for item in summary["importance"]} & set(LEAKS)
    original, flipped = (
        predict_objects(api, classifier, build_patients(16, has_true_leaks=flag))
        for flag in (True, False)
    )
    assert original == flipped


def test_ignored_element_equals_zero_weight(api, cohort):
    with_ignore = train_classifier(api, cohort, {}, method="knn", ignore=["discharge", "record"])
    with_zero_weight = train_classifier(
        api, cohort, {"weights": {"discharge": 0, "record": 0}}, method="knn"
    )
    assert fetch_predictions(api, with_ignore) == fetch_predictions(api, with_zero_weight)


def test_presence_of_zero_weight_field_changes_no_distance(api, cohort):
    flipped = create_labeled_dataset(api, build_patients(200, has_true_leaks=False))
    weights = {"record": 1, "follow.up": 1, "discharge": 0}
    first, second = (
        fetch_matrix(
            api,
            compute_resource(api, dataset, "fusions", weights=weights, elements=FIELD_WEIGHTS),
            "expected",
        )
        for dataset in (cohort, flipped)
    )
    np.testing.assert_array_equal(first, second)


def test_cluster_profiles_omit_zero_weight_fields(api):
    patients = build_patients(80)
    for number, patient in enumerate(patients):
        patient["elements"]["lab"][0][1] += 50 * (number % 2)
    dataset = create_labeled_dataset(api, patients)
    weights = {"discharge": 0, "lab": 10}
    compute_resource(api, dataset, "fusions", name="all", weights=weights, elements=FIELD_WEIGHTS)
    clustering = fetch_result(api, compute_resource(api, dataset, "clusterings", fusion="all", k=2))
    traits = [trait for cluster in clustering["clusters"] for trait in cluster["profile"]]
    assert {trait["element"] for trait in traits} == {"lab"}


@pytest.mark.parametrize(
    ("ignore", "cause"),
    [
        (["record.dispositon"], "no input 'record.dispositon'"),
        (["death"], "no input 'death'"),
        (["lab.value"], "no input 'lab.value'"),
        (["record", "lab", "follow.up", "discharge.code"], "every input"),
    ],
)
def test_invalid_ignore_is_rejected(api, cohort, ignore, cause):
    compute_resource(api, cohort, "fusions", name="all")
    spec = {"label": "death", "fusion": "all", "ignore": ignore}
    assert_problem(api.post(f"{cohort}/classifiers", json=spec), code="invalid_input", match=cause)


def test_label_field_can_be_ignored(api):
    patients = build_patients(12)
    for patient in patients:
        patient["elements"]["record"]["death"] = patient["elements"]["death"]
    classifier = train_classifier(
        api, create_labeled_dataset(api, patients), {}, method="knn", ignore=["record.death"]
    )
    assert assert_success(api.get(classifier))["spec"]["ignore"] == ["record.death"]


def test_result_lists_uncut_inputs_that_are_not_ignored(api, cohort):
    classifier = train_classifier(api, cohort, {"time": {"to": 1}}, method="knn", ignore=LEAKS)
    expected = {"record.age": 200, "record.weight": 200, "follow.up.score": 150}
    assert fetch_result(api, classifier)["uncut"] == expected


@pytest.mark.parametrize("exclusion", ["weights", "ignore"])
def test_prediction_lists_excluded_inputs_as_unused(api, cohort, exclusion):
    fusion_spec, spec = EXCLUSIONS[exclusion]
    classifier = train_classifier(api, cohort, fusion_spec, method="knn", **spec)
    response = assert_success(
        api.post(f"{classifier}/predict", json={"objects": build_patients(2)})
    )
    assert sorted(response["unused_fields"]) == sorted(LEAKS[1:])
    assert response["unknown_elements"] == ["discharge"]
