"""Every prediction reports whether the training cohort supports it."""

import numpy as np
import pytest

from tests.support.api_requests import assert_success, compute_resource, fetch_predictions
from tests.support.datasets.labeled import create_labeled_dataset, predict_objects

METHODS = {
    **{method: {"element": "record", "method": method} for method in ("tree", "2dss", "auto")},
    **{f"fused {name}": {"fusion": "all", "method": name} for name in ("knn", "boosted")},
    "paper": {"fusion": "paper", "method": "knn"},
}
TYPICAL = {
    "record": {"age": 55, "weight": 80, "height": 170, "pulse": 75, "pressure": 120, "ward": "a"},
    "lactate": [[0, 2], [24, 2], [48, 2]],
}


def build_patients(count, *, seed=0, prefix="p"):
    """Return synthetic patients around `TYPICAL`, with 5% of the numbers missing."""
    rng, patients = np.random.default_rng(seed), []
    for number in range(count):
        record = {
            name: round(value + rng.uniform(-30, 30))
            for name, value in TYPICAL["record"].items()
            if name != "ward" and rng.random() > 0.05
        }
        elements = {
            "record": record | {"ward": "ab"[number % 2]},
            "lactate": [[hour, round(rng.normal(2, 0.5), 2)] for hour in (0, 24, 48)],
            "death": "yes" if record.get("age", 55) + rng.normal(0, 10) > 65 else "no",
        }
        patients.append({"id": f"{prefix}{number:03}", "elements": elements})
    return patients


def get_support(api, classifier, elements, **params):
    return predict_objects(api, classifier, [{"id": "new", "elements": elements}], **params)[0][
        "support"
    ]


def replace_fields(**fields):
    return TYPICAL | {"record": TYPICAL["record"] | fields}


@pytest.fixture(scope="module")
def cohort(api):
    """The cohort also has a typo, a nearly empty record, and a patient with no label."""
    unusual = {
        "typo": replace_fields(age=550) | {"death": "no"},
        "empty": {"record": {"ward": "a"}, "death": "no"},
        "unlabeled": TYPICAL,
    }
    objects = build_patients(200) + [
        {"id": id_, "elements": elements} for id_, elements in unusual.items()
    ]
    dataset = create_labeled_dataset(api, objects)
    compute_resource(api, dataset, "fusions", name="all")
    compute_resource(api, dataset, "fusions", name="paper", preset="paper")
    return dataset


def train_classifier(api, cohort, **spec):
    return compute_resource(api, cohort, "classifiers", label="death", folds=2, **spec)


@pytest.fixture(scope="module", params=METHODS)
def classifier(api, cohort, request):
    return train_classifier(api, cohort, **METHODS[request.param])


def test_ordinary_patients_are_supported(api, classifier):
    results = predict_objects(api, classifier, build_patients(100, seed=1, prefix="new"))
    assert sum(item["support"]["sufficient"] for item in results) >= 95


@pytest.mark.parametrize(
    "elements",
    [{}, {"record": {"age": 500}}, {"record": {"age": 55}}, {"record": {"ward": "a"}}],
    ids=str,
)
def test_nearly_empty_record_is_unsupported(api, classifier, elements):
    support = get_support(api, classifier, elements)
    assert not support["sufficient"]
    assert support["ufm"] > 0.8


def test_extreme_value_in_ordinary_record_is_unsupported(api, classifier):
    assert get_support(api, classifier, TYPICAL)["sufficient"]
    support = get_support(api, classifier, replace_fields(age=500))
    assert (support["sufficient"], support["out_of_range"]) == (False, ["record.age"])


def test_stored_objects_have_support(api, classifier):
    supports = {item["id"]: item["support"] for item in fetch_predictions(api, classifier)}
    sufficient = [supports[id_]["sufficient"] for id_ in ("typo", "empty", "unlabeled")]
    assert sufficient == [False, False, True]
    percentiles = [support["distance_percentile"] or 0 for support in supports.values()]
    assert np.median(percentiles) == pytest.approx(50, abs=2)


@pytest.mark.parametrize("method", ["tree", "fused knn"])
def test_remote_combination_of_plausible_values_is_unsupported(api, cohort, method):
    elements = replace_fields(age=120, weight=145, height=235, pulse=140, pressure=185)
    elements["lactate"] = [[0, 5], [24, 5], [48, 5]]
    support = get_support(api, train_classifier(api, cohort, **METHODS[method]), elements)
    assert (support["sufficient"], support["out_of_range"]) == (False, [])
    assert support["distance_percentile"] > 99


def test_extreme_point_of_series_is_unsupported(api, cohort):
    classifier = train_classifier(api, cohort, **METHODS["fused knn"])
    support = get_support(api, classifier, TYPICAL | {"lactate": [[0, 2], [24, 200], [48, 2]]})
    assert support["out_of_range"] == ["lactate"]


def test_support_agrees_with_the_fusions_distances(api, cohort):
    classifier = train_classifier(
        api, cohort, **METHODS["fused knn"], k=5, objects=[f"p{number:03}" for number in range(200)]
    )
    query = {"id": "new", "elements": {"record": {"age": 40, "ward": "b"}, "lactate": [[0, 2]]}}
    (prediction,) = predict_objects(api, classifier, [query])
    response = api.post(f"{cohort}/fusions/all/query", json={"objects": [query]}, params={"k": 9})
    pairs = {pair["id"]: pair for pair in assert_success(response)["results"][0]["neighbors"]}
    voters = [pairs[voter["id"]] for voter in prediction["neighbors"]]
    distance = np.mean([voter["expected"] for voter in voters])
    own_distances = [
        np.mean([voter["distance"] for voter in item["neighbors"]])
        for item in fetch_predictions(api, classifier)
        if item["id"].startswith("p")
    ]
    support = prediction["support"]
    assert support["ufm"] == pytest.approx(np.mean([voter["ufm"] for voter in voters]), abs=1e-5)
    assert support["distance_percentile"] == pytest.approx(100 * np.mean(own_distances < distance))


def test_truncated_objects_are_ranked_among_truncated_ones(api, cohort):
    classifier = train_classifier(api, cohort, **METHODS["fused knn"])
    results = predict_objects(api, classifier, build_patients(100, seed=1, prefix="new"), to=0)
    percentiles = [item["support"]["distance_percentile"] for item in results]
    assert np.median(percentiles) == pytest.approx(50, abs=15)


def test_evaluation_counts_unsupported_objects(api, classifier):
    objects = [
        {"id": str(age), "elements": replace_fields(age=age) | {"death": "no"}} for age in (55, 500)
    ]
    assert (
        assert_success(api.post(f"{classifier}/evaluate", json={"objects": objects}))["unsupported"]
        == 1
    )


def test_support_is_independent_of_an_earlier_request_with_to(api):
    patients = build_patients(60)
    for number, patient in enumerate(patients[:20]):
        patient["elements"]["lactate"].append([96, 20 + number])
    dataset = create_labeled_dataset(api, patients)
    compute_resource(api, dataset, "fusions", name="all")
    classifier = train_classifier(api, dataset, **METHODS["fused knn"])
    get_support(api, classifier, TYPICAL, to=72)
    elements = TYPICAL | {"lactate": [*TYPICAL["lactate"], [96, 30]]}
    assert get_support(api, classifier, elements)["out_of_range"] == []


def test_extreme_age_at_the_index_is_out_of_range(api):
    patients = build_patients(60)
    for patient in patients:
        record = patient["elements"]["record"]
        record |= {"born": f"{2020 - record.pop('age', 55)}-01-01", "admitted": "2020-01-01"}
        del patient["elements"]["lactate"]
    dataset = create_labeled_dataset(api, patients)
    compute_resource(api, dataset, "fusions", name="all", time={"index": "record.admitted"})
    classifier = train_classifier(api, dataset, **METHODS["fused knn"])
    ordinary, extreme = (
        get_support(api, classifier, {"record": {"born": born, "admitted": "2120-01-01"}})
        for born in ("2065-01-01", "1620-01-01")
    )
    assert (ordinary["out_of_range"], extreme["out_of_range"]) == ([], ["record.born"])


@pytest.mark.parametrize(
    ("field", "value"), [("age", 3), ("age", -10), ("weight", -1), ("ward", "A")]
)
def test_impossible_value_is_out_of_range(api, classifier, field, value):
    support = get_support(api, classifier, replace_fields(**{field: value}))
    assert (support["sufficient"], support["out_of_range"]) == (False, [f"record.{field}"])


@pytest.mark.parametrize("method", ["tree", "fused knn"])
@pytest.mark.parametrize("records_per_identifier", [1, 3])
def test_unseen_identifier_is_in_range(api, method, records_per_identifier):
    patients = build_patients(60)
    for number, patient in enumerate(patients):
        patient["elements"]["record"]["chart"] = f"chart {number // records_per_identifier}"
    dataset = create_labeled_dataset(api, patients)
    compute_resource(api, dataset, "fusions", name="all")
    support = get_support(
        api, train_classifier(api, dataset, **METHODS[method]), replace_fields(chart="new")
    )
    assert (support["sufficient"], support["out_of_range"]) == (True, [])


def test_record_without_usual_fields_is_unsupported(api, classifier):
    record = {name: TYPICAL["record"][name] for name in ("age", "weight", "ward")}
    assert not get_support(api, classifier, TYPICAL | {"record": record})["sufficient"]


def test_missing_fields_raise_the_distance_percentile(api, cohort):
    classifier = train_classifier(api, cohort, **METHODS["tree"])
    complete, partial = (
        get_support(api, classifier, {"record": record})["distance_percentile"]
        for record in (TYPICAL["record"], {"age": 55, "weight": 80, "ward": "a"})
    )
    assert partial > complete
