"""A classifier is rejected if the extent of the observations alone predicts its label."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from simfuse.core.library.similarity import fuse
from simfuse.core.supervised.evaluation.follow_up_leakage import find_follow_up_evidence
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_result,
    post_csv,
)
from tests.support.datasets.labeled import create_labeled_dataset


def build_stays(count):
    """Return synthetic stays, with a pulse about every 6 hours; the long ones end in death."""
    rng, stays = np.random.default_rng(0), []
    for number in range(count):
        hours = rng.uniform(30, 300)
        times = np.arange(0, hours, 6) + rng.uniform(0, 3, int(np.ceil(hours / 6)))
        elements = {
            "record": {"age": int(rng.integers(20, 90))},
            "pulse": np.column_stack([times, rng.normal(80, 9, len(times))]).round(1).tolist(),
            "death": "yes" if hours + rng.normal(0, 30) > 200 else "no",
        }
        stays.append({"id": f"p{number:03}", "elements": elements})
    return stays


def request_classifier(api, dataset, fusion_spec, **spec):
    fusion = compute_resource(api, dataset, "fusions", store="none", **fusion_spec).rpartition("/")[
        2
    ]
    spec = {"label": "death", "fusion": fusion, "method": "knn", "folds": 0} | spec
    return api.post(f"{dataset}/classifiers", json=spec, params={"wait": 600})


def assert_leak(response):
    """Assert an `outcome_leak` problem, and return the AUROC of each feature in its evidence."""
    assert_problem(response, code="outcome_leak", match='`time` window.*"retrospective": true')
    return {item["feature"]: item["auroc"] for item in response.json()["evidence"]}


def assert_trained(response):
    assert assert_success(response)["status"] == "succeeded"


@pytest.fixture(scope="module")
def cohort(api):
    return create_labeled_dataset(api, build_stays(120))


def test_rejection_gives_the_auroc_of_span_and_count(api, cohort):
    stays = [stay["elements"] for stay in build_stays(120)]
    died = [stay["death"] == "yes" for stay in stays]
    expected = {
        "span": roc_auc_score(died, [np.ptp(stay["pulse"], axis=0)[0] for stay in stays]),
        "count": roc_auc_score(died, [len(stay["pulse"]) for stay in stays]),
    }
    assert assert_leak(request_classifier(api, cohort, {})) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "fusion_spec",
    [
        {"time": {"from": 0}},
        {"time": {"to": 10_000}},
        {"time": {"to": 250}},
        {"learn_weights": "death"},
    ],
    ids=str,
)
def test_fusion_that_reaches_the_outcome_is_rejected(api, cohort, fusion_spec):
    assert "span" in assert_leak(request_classifier(api, cohort, fusion_spec))


@pytest.mark.parametrize(
    ("fusion_spec", "spec"),
    [({"time": {"to": 48}}, {}), ({"weights": {"pulse": 0}}, {}), ({}, {"ignore": ["pulse"]})],
    ids=str,
)
def test_classifier_without_the_late_data_trains(api, cohort, fusion_spec, spec):
    assert (
        assert_success(request_classifier(api, cohort, fusion_spec, **spec))["result"]["warnings"]
        == []
    )


def test_retrospective_classifier_trains_with_a_warning(api, cohort):
    resource = assert_success(request_classifier(api, cohort, {}, retrospective=True))
    assert "only for finished records" in resource["result"]["warnings"][-1]


def test_history_before_the_index_may_predict_the_label(api):
    stays = build_stays(60)
    for stay in stays:
        elements, index = stay["elements"], pd.Timestamp("2024-06-01")
        elements["record"]["admitted"] = "2024-06-01"
        elements["pulse"] = [
            [str(index - pd.Timedelta(hours=int(hour))), value] for hour, value in elements["pulse"]
        ]
    dataset = create_labeled_dataset(api, stays)
    assert_leak(request_classifier(api, dataset, {}))
    window = {"index": "record.admitted", "to": "PT0H"}
    assert_trained(request_classifier(api, dataset, {"time": window}))


@pytest.mark.parametrize("object_count", [8, 20, 60])
def test_random_labels_are_rarely_rejected(object_count):
    objects = {
        stay["id"]: {"pulse": stay["elements"]["pulse"]} for stay in build_stays(object_count)
    }
    elements, rows = fuse(objects).fusion.cohort.elements.values(), np.arange(object_count)
    rng = np.random.default_rng(0)
    rejection_count = sum(
        any(
            item.is_conclusive
            for item in find_follow_up_evidence(
                elements, None, rows=rows, labels=labels, groups=rows
            )
        )
        for labels in (rng.permutation(rows % 2) for _ in range(500))
    )
    assert rejection_count <= 35


def test_mimic_long_stays_need_an_early_window(api, dataset, shared):
    directory = shared / "data/mimic-iv-demo/hosp"
    stays = pd.read_csv(directory / "admissions.csv.gz", parse_dates=["admittime", "dischtime"])
    stays["long"] = stays.dischtime - stays.admittime > pd.Timedelta(days=7)
    table = stays[["hadm_id", "admittime", "long"]].to_csv(index=False)
    assert_success(post_csv(api, f"{dataset}/tables/stay", table, id="hadm_id", label="long"))
    labs = pd.read_csv(directory / "labevents.csv.gz", dtype={"hadm_id": str})
    labs = labs[labs.itemid.isin([50912, 50971, 51222, 51301])].dropna(
        subset=["hadm_id", "valuenum"]
    )
    mapping = {"object": "hadm_id", "element": "itemid", "field": "charttime", "value": "valuenum"}
    assert_success(
        post_csv(
            api, f"{dataset}/tuples", labs[list(mapping.values())].to_csv(index=False), **mapping
        )
    )

    def request_until(end):
        window = end and {"index": "stay.admittime", "from": "PT0H", "to": end}
        return request_classifier(api, dataset, {"time": window}, label="long")

    for end in (None, "P365D", "P7D"):
        assert assert_leak(request_until(end))["span"] > 0.9
    assert_trained(request_until("PT48H"))


@pytest.fixture(scope="module")
def pbcseq(api, shared):
    visits = pd.read_csv(shared / "data/survival/pbcseq.csv")
    visits["death"] = visits.status == 2
    table = visits[["id", "day", "death", "age", "bili", "albumin"]].to_csv(index=False)
    dataset = create_empty_dataset(api)
    mapping = {"id": "id", "time": "day", "label": "death", "series": ["bili", "albumin"]}
    assert_success(post_csv(api, f"{dataset}/tables/visit", table, **mapping))
    mapping = {"object": "id", "element": "=latest", "field": "=bili", "value": "bili"}
    assert_success(
        post_csv(api, f"{dataset}/tuples", table, time="day", type="=structured", **mapping)
    )
    return dataset


def test_pbcseq_death_needs_a_window(api, pbcseq):
    assert_leak(request_classifier(api, pbcseq, {}))
    assert_trained(request_classifier(api, pbcseq, {"time": {"to": 365}}))


def test_table_of_latest_visits_is_rejected(api, pbcseq):
    spec = {"label": "death", "element": "latest", "method": "tree", "folds": 0}
    assert_leak(api.post(f"{pbcseq}/classifiers", json=spec))
    assert fetch_result(
        api, compute_resource(api, pbcseq, "classifiers", retrospective=True, **spec)
    )["rules"]


def test_hourly_grid_beside_other_elements_is_rejected(api):
    rng, stays = np.random.default_rng(0), []
    for number in range(200):
        dies = number % 2
        pulse = list(enumerate(rng.normal(80, 9, rng.integers(5, 30) + 9 * dies).tolist()))
        elements = {"record": {"age": number}, "pulse": pulse, "death": ["no", "yes"][dies]}
        stays.append({"id": f"p{number}", "elements": elements})
    assert (
        0.7
        < assert_leak(request_classifier(api, create_labeled_dataset(api, stays), {}))["span"]
        < 0.85
    )


def test_signals_of_unequal_length_train(api, dataset, shared):
    directory = shared / "data/ucr/JapaneseVowels"
    signals = pd.read_csv(directory / "series.csv")
    mapping = {"object": "object", "field": "time", "value": "value", "channel": "channel"}
    assert_success(
        post_csv(
            api, f"{dataset}/tuples", signals.to_csv(), element="=voice", type="=series", **mapping
        )
    )
    mapping = {"object": "object", "element": "=speaker", "type": "=label", "value": "label"}
    assert_success(post_csv(api, f"{dataset}/tuples", directory / "labels.csv", **mapping))
    assert_trained(request_classifier(api, dataset, {}, label="speaker"))


def test_table_of_first_visits_trains(api, pbcseq):
    spec = {"label": "death", "element": "visit", "method": "tree", "folds": 0}
    assert fetch_result(api, compute_resource(api, pbcseq, "classifiers", **spec))["warnings"] == []


def test_window_that_contains_outcomes_gives_a_warning(api, pbcseq):
    (warning,) = assert_success(request_classifier(api, pbcseq, {"time": {"to": 2500}}))["result"][
        "warnings"
    ]
    assert "time span (AUROC 0.63)" in warning
    assert "a `time` window that ends earlier" in warning


@pytest.fixture(scope="module")
def mimic_patients(api, shared):
    directory = shared / "data/mimic-iv-demo/hosp"
    stays = pd.read_csv(directory / "admissions.csv.gz", parse_dates=["admittime", "dischtime"])
    stays = stays.sort_values("admittime").groupby("subject_id")
    patients = stays[["admittime", "dischtime"]].first()
    patients["death"] = stays.hospital_expire_flag.max() == 1
    patients["long"] = patients.pop("dischtime") - patients.admittime > pd.Timedelta(days=5)
    dataset, mapping = create_empty_dataset(api), {"id": "subject_id", "label": ["death", "long"]}
    assert_success(post_csv(api, f"{dataset}/tables/stay", patients.to_csv(), **mapping))
    labs = pd.read_csv(directory / "labevents.csv.gz").dropna(subset="valuenum")
    patient_counts = labs.groupby("itemid").subject_id.transform("nunique")
    mapping = {
        "object": "subject_id",
        "element": "itemid",
        "field": "charttime",
        "value": "valuenum",
    }
    table = labs.loc[patient_counts >= 50, list(mapping.values())].to_csv(index=False)
    assert_success(post_csv(api, f"{dataset}/tuples", table, **mapping))
    return dataset


def test_rare_outcome_in_small_cohort_is_rejected(api, mimic_patients):
    assert "count" in assert_leak(request_classifier(api, mimic_patients, {}))


def test_weak_evidence_without_a_window_gives_a_warning(api, mimic_patients):
    resource = assert_success(request_classifier(api, mimic_patients, {}, label="long"))
    (warning,) = resource["result"]["warnings"]
    assert "'long' is predicted by the number" in warning


@pytest.mark.parametrize("label", ["death", "long"])
def test_small_cohort_trains_on_an_early_window(api, mimic_patients, label):
    window = {"index": "stay.admittime", "from": "PT0H", "to": "PT48H"}
    assert_trained(request_classifier(api, mimic_patients, {"time": window}, label=label))
