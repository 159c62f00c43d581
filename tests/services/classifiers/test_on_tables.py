"""Classifiers that are trained on one table.

Repeating a request returns the existing classifier, so tests with the same spec share one.
"""

import io

import numpy as np
import pytest
from PIL import Image

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_predictions,
    fetch_result,
    post_csv,
)
from tests.support.servers import run_server_thread, wait_until

METHODS = ["tree", "2dss", "boosted", "auto"]
STAGES = ['"T2,N0"', "T1", '"T3,N1"']
TRAINING_IDS = [f"p{number:03d}" for number in range(200)]
RECORDS = [
    {"psa": 3, "stage": "T3,N1", "age": 60, "smoker": "no"},
    {"psa": 3, "stage": "T2,N0"},
    {"psa": 3e38, "stage": "never seen", "age": -3e38},
    {},
]


def generate_table(row_count, *, seed=0, prefix="p", shuffled=False):
    """Return a synthetic CSV in which stage T3,N1 or a high PSA predicts a relapse."""
    rng, lines = np.random.default_rng(seed), ["id,age,psa,stage,smoker,outcome"]
    for row in range(row_count):
        psa, stage = round(rng.uniform(0, 20), 1), rng.integers(3)
        relapse = rng.random() < 0.5 if shuffled else (stage == 2 or psa > 17) ^ (row % 25 == 0)
        age = "" if row % 6 == 0 else rng.integers(40, 90)
        smoker, outcome = ["no", "yes"][rng.integers(2)], "relapse" if relapse else "well"
        lines.append(f"{prefix}{row:03d},{age},{psa},{STAGES[stage]},{smoker},{outcome}")
    return "\n".join(lines)


def create_table_dataset(api, csv_text, **params):
    dataset, params = create_empty_dataset(api), {"id": "id", "label": "outcome"} | params
    assert_success(post_csv(api, f"{dataset}/tables/record", csv_text, **params))
    return dataset


def train_classifier(api, dataset, **spec):
    return compute_resource(api, dataset, "classifiers", **{"label": "outcome", "folds": 3} | spec)


def cross_validate(api, dataset, **spec):
    return fetch_result(api, train_classifier(api, dataset, **spec))["evaluation"]


def predict_records(api, classifier, *records, **params):
    """Return each record's prediction, without its generated id."""
    objects = [{"elements": {"record": record}} for record in records]
    response = assert_success(
        api.post(f"{classifier}/predict", json={"objects": objects}, params=params)
    )
    for prediction in response["results"]:
        del prediction["id"]
    return response["results"]


@pytest.fixture(scope="module")
def patients(api):
    return create_table_dataset(api, generate_table(300))


@pytest.fixture(scope="module", params=METHODS)
def classifier(api, patients, request):
    return train_classifier(api, patients, method=request.param)


@pytest.fixture(scope="module")
def tree(api, patients):
    return train_classifier(api, patients, method="tree")


def test_accuracy_exceeds_majority_baseline(api, classifier):
    scores = fetch_result(api, classifier)["evaluation"]
    assert scores["accuracy"] > 0.9 > scores["majority_accuracy"]


def test_predictive_fields_are_important_but_not_leaks(api, classifier):
    summary = fetch_result(api, classifier)
    assert {feature["name"] for feature in summary["importance"][:2]} == {"stage", "psa"}
    assert summary["leaks"] == []


def test_rarer_class_is_positive(api, classifier):
    assert fetch_result(api, classifier)["positive"] == "relapse"


def test_predict_returns_expected_labels(api, classifier):
    labels = [item["label"] for item in predict_records(api, classifier, *RECORDS[:3])]
    assert labels == ["relapse", "well", "relapse"]


def test_prediction_is_independent_of_batch(api, classifier):
    expected = [predict_records(api, classifier, record)[0] for record in RECORDS]
    assert predict_records(api, classifier, *RECORDS) == expected


def test_empty_record_gets_probabilities_and_warning(api, classifier):
    items = predict_records(api, classifier, *RECORDS)
    assert [item["warning"] is None for item in items] == [True, True, True, False]
    assert sum(items[3]["probabilities"].values()) == pytest.approx(1)


def test_evaluate_scores_new_table(api, classifier):
    csv_text = generate_table(200, seed=1, prefix="new")
    params = {"table": "record", "id": "id", "label": "outcome"}
    scores = assert_success(post_csv(api, f"{classifier}/evaluate", csv_text, **params))
    assert (scores["objects"], scores["in_sample"]) == (200, 0)
    assert scores["accuracy"] > 0.9


@pytest.fixture(scope="module")
def shuffled_patients(api):
    return create_table_dataset(api, generate_table(400, shuffled=True))


@pytest.mark.parametrize("method", METHODS)
def test_shuffled_labels_score_at_chance(api, shuffled_patients, method):
    scores = cross_validate(api, shuffled_patients, method=method)
    assert 0.4 < scores["auroc"] < 0.58
    assert scores["accuracy"] < 0.58


def test_prediction_has_listed_rule(api, tree):
    (prediction,) = predict_records(api, tree, {"psa": 3, "stage": "T3,N1"})
    assert {"field": "stage", "op": "=", "value": "T3,N1"} in prediction["rule"]["conditions"]
    assert prediction["rule"] in assert_success(api.get(f"{tree}/rules"))["items"]


def test_rule_pages_cover_all_training_objects(api, tree):
    first_page = assert_success(api.get(f"{tree}/rules", params={"limit": 2}))
    last_page = assert_success(api.get(f"{tree}/rules", params={"cursor": first_page["next"]}))
    rules = first_page["items"] + last_page["items"]
    assert sum(rule["cases"] for rule in rules) == pytest.approx(300, abs=0.5)


def test_boosted_classifier_has_no_rules(api, patients):
    response = api.get(f"{train_classifier(api, patients, method='boosted')}/rules")
    assert_problem(response, code="invalid_input", match="tree and 2dss have rules.*'boosted'")


@pytest.fixture(scope="module")
def subset_tree(api, patients):
    """A tree that is trained on the first 200 of the 300 patients."""
    return train_classifier(api, patients, method="tree", objects=TRAINING_IDS)


def test_training_objects_get_out_of_fold_predictions(api, subset_tree):
    items = fetch_predictions(api, subset_tree, limit=200)
    confusion = fetch_result(api, subset_tree)["evaluation"]["confusion"]
    labels = [line.rpartition(",")[2] for line in generate_table(200).splitlines()[1:]]
    correct_count = sum(item["label"] == label for item, label in zip(items, labels, strict=True))
    assert correct_count == confusion["well"]["well"] + confusion["relapse"]["relapse"]
    assert {(item["in_sample"], item["rule"]["id"]) for item in items} == {(False, None)}


def test_other_stored_objects_get_final_model_predictions(api, subset_tree):
    cursor = assert_success(api.get(f"{subset_tree}/predictions", params={"limit": 200}))["next"]
    items = fetch_predictions(api, subset_tree, cursor=cursor)
    assert len(items) == 100
    assert all(item["rule"]["id"] for item in items)


def test_predict_by_id_matches_listed_predictions(api, subset_tree):
    items = fetch_predictions(api, subset_tree)
    response = assert_success(api.post(f"{subset_tree}/predict", json={"ids": ["p200", "p000"]}))
    assert response["results"] == [items[200], items[0]]


def test_predict_rejects_unknown_id(api, subset_tree):
    response = api.post(f"{subset_tree}/predict", json={"ids": ["nobody"]})
    assert_problem(response, 404, code="not_found", match="no object 'nobody'")


@pytest.fixture(scope="module")
def tree_without_folds(api, patients):
    return train_classifier(api, patients, method="tree", objects=TRAINING_IDS, folds=0)


def test_zero_folds_skip_evaluation(api, tree_without_folds):
    assert fetch_result(api, tree_without_folds)["evaluation"] is None


def test_zero_folds_give_in_sample_predictions(api, tree_without_folds):
    flags = [item["in_sample"] for item in fetch_predictions(api, tree_without_folds)]
    assert flags == [True] * 200 + [False] * 100


@pytest.mark.parametrize("path", ["plots/roc.png", "curves"])
def test_zero_folds_have_no_curves(api, tree_without_folds, path):
    response = api.get(f"{tree_without_folds}/{path}")
    assert_problem(response, code="invalid_input", match="no held-out predictions: it has 0 folds")


def test_group_stays_in_one_fold(api):
    """Each person has four identical rows, with a random outcome that can only be memorized."""
    rng = np.random.default_rng(0)
    people = [(person, *rng.random(2).round(3), rng.integers(2)) for person in range(100)]
    rows = [
        f"{person}-{visit},{person},{a},{b},{outcome}"
        for person, a, b, outcome in people
        for visit in range(4)
    ]
    csv_text = "\n".join(["id,person,a,b,outcome", *rows])
    dataset = create_table_dataset(api, csv_text, label=["outcome", "person"])
    assert cross_validate(api, dataset, method="boosted")["auroc"] > 0.8
    assert cross_validate(api, dataset, method="boosted", group="person")["auroc"] < 0.62


def test_sensitivity_option_reaches_its_target(api, patients):
    spec = {"method": "boosted", "ignore": ["stage"]}
    assert cross_validate(api, patients, **spec)["sensitivity"] < 0.6
    scores = cross_validate(api, patients, sensitivity=0.9, **spec)
    assert scores["sensitivity"] == pytest.approx(0.9, abs=0.08)


def test_zero_threshold_always_predicts_positive(api, patients):
    scores = cross_validate(api, patients, method="boosted", ignore=["stage"], threshold=0)
    assert scores["confusion"]["well"]["well"] == 0


def test_costs_raise_sensitivity(api, patients):
    scores = cross_validate(api, patients, method="tree", ignore=["stage"], costs={"relapse": 8})
    assert scores["sensitivity"] > 0.9


def test_request_threshold_applies_to_new_objects(api, tree):
    (prediction,) = predict_records(api, tree, {"psa": 3, "stage": "T1"}, threshold=0)
    assert prediction["label"] == "relapse"


def test_request_threshold_applies_to_stored_objects(api, tree):
    assert {item["label"] for item in fetch_predictions(api, tree, threshold=1)} == {"well"}


def generate_two_leaf_table(seed):
    """Return a synthetic CSV with two risk levels, of which the higher has 65% of the relapses."""
    x, draws = np.random.default_rng(seed).random((2, 600))
    outcomes = np.where(draws < np.where(x > 0.7, 0.65, 0.15), "relapse", "well")
    rows = [f"{seed}-{row},{x[row]:.3f},{'uv'[row % 2]},{outcomes[row]}" for row in range(600)]
    return "\n".join(["id,x,ward,outcome", *rows])


@pytest.fixture(scope="module", params=[1, 2, 3])
def two_leaf_dataset(api, request):
    return create_table_dataset(api, generate_two_leaf_table(request.param))


@pytest.mark.parametrize("method", ["tree", "2dss"])
def test_tree_with_few_leaves_reaches_sensitivity(api, two_leaf_dataset, method):
    classifier = train_classifier(api, two_leaf_dataset, method=method, sensitivity=0.8, folds=0)
    params = {"table": "record", "label": "outcome"}
    scores = assert_success(
        post_csv(api, f"{classifier}/evaluate", generate_two_leaf_table(0), **params)
    )
    assert scores["sensitivity"] >= 0.8


@pytest.fixture(scope="module")
def subspace_classifier(api, patients):
    space = compute_resource(
        api, patients, "spaces", boundaries={"numeric": 0.97, "categorical": 1}
    )
    space_id = space.rpartition("/")[2]
    return train_classifier(api, patients, method="2dss", space=space_id, specialists="always")


def test_2dss_takes_boundaries_from_space(api, subspace_classifier):
    assert fetch_result(api, subspace_classifier)["boundaries"]["numeric"]["upper"] == 0.97


def test_2dss_general_model_equals_plain_tree(api, subspace_classifier, tree):
    scores = fetch_result(api, subspace_classifier)["evaluation"]
    assert scores["general_accuracy"] == fetch_result(api, tree)["evaluation"]["accuracy"]


def test_2dss_uses_forced_specialists_that_are_worse(api, subspace_classifier):
    scores = fetch_result(api, subspace_classifier)["evaluation"]
    assert scores["subspaces"]["A"]["specialist_used"]
    assert scores["general_accuracy"] > scores["accuracy"]


@pytest.mark.parametrize("metric", ["accuracy", "general_accuracy"])
def test_2dss_subspace_scores_average_to_total(api, subspace_classifier, metric):
    scores = fetch_result(api, subspace_classifier)["evaluation"]
    mean = sum(item["coverage"] * (item[metric] or 0) for item in scores["subspaces"].values())
    assert mean == pytest.approx(scores[metric])


def test_2dss_routes_outlier_to_general_model(api, subspace_classifier):
    (item,) = predict_records(api, subspace_classifier, {"psa": 500, "stage": "never seen"})
    assert (item["subspace"], item["outlier"], item["rule"]["model"]) == ("C", True, "general")


def test_2dss_routes_to_categorical_specialist(api, subspace_classifier):
    (item,) = predict_records(api, subspace_classifier, {"psa": 500, "stage": "T1", "smoker": "no"})
    assert (item["subspace"], item["outlier"], item["rule"]["model"]) == ("D", False, "D")
    assert {condition["field"] for condition in item["rule"]["conditions"]} <= {"stage", "smoker"}


@pytest.fixture(scope="module")
def duplicated_patients(api):
    """Duplicated records, which are partners in subspace A, follow the opposite rule to others."""
    rng, rows = np.random.default_rng(0), []
    for row in range(450):
        numbers, is_duplicated = ",".join(map(str, rng.random(5).round(3))), row < 150
        kind = rng.integers(2)
        rows += [
            f"{row}-{copy},{numbers},{'ab'[kind]},{kind ^ is_duplicated}"
            for copy in range(6 if is_duplicated else 1)
        ]
    return create_table_dataset(api, "\n".join(["id,v,w,x,y,z,kind,outcome", *rows]))


def test_2dss_automatic_boundaries_are_no_worse_than_general_model(api, duplicated_patients):
    spec = {"method": "2dss", "boundaries": "auto", "support": 1, "min_cases": 40}
    scores = cross_validate(api, duplicated_patients, **spec)
    assert scores["accuracy"] >= scores["general_accuracy"]


def test_2dss_uses_specialist_that_is_better(api, duplicated_patients):
    boundaries = {"numeric": 1, "categorical": 1}
    spec = {"method": "2dss", "boundaries": boundaries, "support": 1, "min_cases": 40}
    scores = cross_validate(api, duplicated_patients, **spec)
    assert scores["subspaces"]["D"]["specialist_used"]
    assert scores["accuracy"] > scores["general_accuracy"] + 0.1


@pytest.fixture(scope="module")
def incomplete_patients(api):
    """40 records with an ordinal field. Two lack the field `dense`, and half lack `sparse`."""
    rows = [
        f"{row},{row if row > 1 else ''},{row if row % 2 else ''},{'ab'[row > 20]},{row > 20}"
        for row in range(40)
    ]
    dataset = create_table_dataset(api, "\n".join(["id,dense,sparse,grade,outcome", *rows]))
    fields = {"grade": {"kind": "ordinal", "levels": ["a", "b"]}}
    assert_success(
        api.put(f"{dataset}/elements/record", json={"type": "structured", "fields": fields})
    )
    return dataset


@pytest.mark.parametrize(("clean", "expected"), [(False, (40, 0)), (True, (38, 2))])
def test_clean_drops_incomplete_records(api, incomplete_patients, clean, expected):
    summary = fetch_result(
        api, train_classifier(api, incomplete_patients, method="tree", clean=clean)
    )
    assert (summary["objects"], summary["dropped"]) == expected


def test_inputs_dropped_by_clean_are_reported_as_unused(api, incomplete_patients):
    classifier = train_classifier(api, incomplete_patients, method="tree", clean=True)
    elements = {"record": {"sparse": 1, "grade": "a"}, "other": {"x": 1}}
    response = assert_success(
        api.post(f"{classifier}/predict", json={"objects": [{"elements": elements}]})
    )
    assert response["unused_fields"] == ["record.grade", "record.sparse"]
    assert response["unknown_elements"] == ["other"]


def test_leaking_fields_are_reported(api):
    rows = [
        f"{row},{row % 7},"
        + (",home,alive" if row % 5 else f"2020-01-{1 + row % 28:02},morgue,dead")
        for row in range(100)
    ]
    dataset = create_table_dataset(api, "\n".join(["id,bed,died on,sent to,outcome", *rows]))
    summary = fetch_result(api, train_classifier(api, dataset, method="tree"))
    assert {leak["field"] for leak in summary["leaks"]} == {"died on", "sent to"}
    assert len(summary["warnings"]) == 2


@pytest.fixture(scope="module")
def tiny_dataset(api):
    return create_table_dataset(api, "id,x,kind,outcome\n1,1.5,a,p\n2,2.5,b,q\n3,,,r\n4,9,a,")


@pytest.mark.parametrize("objects", [["1", "2"], None], ids=str)
@pytest.mark.parametrize("method", METHODS)
def test_one_object_per_class_trains_with_warning(api, tiny_dataset, method, objects):
    classifier = train_classifier(api, tiny_dataset, method=method, objects=objects, folds=10)
    summary = fetch_result(api, classifier)
    assert summary["evaluation"]["folds"] == summary["objects"] == len(summary["classes"])
    assert "fewer objects than there are folds" in summary["warnings"][0]
    assert len(fetch_predictions(api, classifier)) == 4


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"label": "nothing"}, "not a label element"),
        ({"label": "record"}, "is an input"),
        ({"objects": ["p001"]}, "two classes"),
        ({"objects": []}, "two classes"),
        ({"objects": ["nobody"]}, "nobody"),
        ({"element": "outcome"}, "structured"),
        ({"method": "knn"}, "needs a `fusion`"),
        ({"k": 3}, "needs a `fusion`"),
        ({"trials": 3}, "`trials` is for"),
        ({"folds": 1}, "at least 2"),
        ({"positive": "dead"}, "positive: 'dead' is not one of the classes"),
        ({"costs": {"dead": 2}}, "costs: 'dead' is not one of the classes"),
        ({"threshold": 0.2, "sensitivity": 0.9}, "only one"),
        ({"ignore": ["height"]}, "no field 'height'"),
        ({"ignore": ["age", "psa", "stage", "smoker"]}, "No field"),
        ({"method": "2dss", "ignore": ["age", "psa"]}, "numeric axis is absent"),
    ],
)
def test_invalid_spec_is_rejected(api, patients, spec, cause):
    response = api.post(f"{patients}/classifiers", json={"label": "outcome"} | spec)
    assert_problem(response, code="invalid_input", match=cause)


def test_label_that_is_an_input_is_rejected_unless_ignored(api):
    dataset = create_table_dataset(api, generate_table(30))
    assert_success(
        api.patch(f"{dataset}/objects/p001", json={"elements": {"record": {"outcome": "well"}}})
    )
    response = api.post(f"{dataset}/classifiers", json={"label": "outcome"})
    assert_problem(response, code="invalid_input", match="also a field")
    train_classifier(api, dataset, method="tree", ignore=["outcome"])


EVALUATION_CSV = "psa,stage,outcome\n3,T1,well\n3,T1,lost\n3,T1,"


def test_evaluate_counts_unseen_class_as_error(api, tree):
    scores = assert_success(
        post_csv(api, f"{tree}/evaluate", EVALUATION_CSV, table="record", label="outcome")
    )
    assert (scores["accuracy"], scores["skipped"]) == (0.5, 1)
    assert scores["confusion"]["lost"]["well"] == 1


def test_evaluate_requires_labels(api, tree):
    response = post_csv(api, f"{tree}/evaluate", EVALUATION_CSV, table="record")
    assert_problem(response, code="invalid_input", match="label=outcome")


@pytest.mark.parametrize("plot", ["confusion", "roc", "precision_recall", "calibration"])
def test_plot_shows_data(api, tree, plot):
    response = api.get(f"{tree}/plots/{plot}.png")
    pixels = np.array(Image.open(io.BytesIO(response.content)).convert("RGB")).astype(int)
    assert (pixels[..., 2] > pixels[..., 0] + 60).sum() > 300  # the data are drawn in blue


def test_predictions_are_unchanged_after_restart(tmp_path):
    records = [{"psa": 16.9, "stage": "T1", "age": 70}, {"stage": "T3,N1"}]
    with run_server_thread(data=tmp_path) as api:
        dataset = create_table_dataset(api, generate_table(120))
        paths = [train_classifier(api, dataset, method=name, folds=0) for name in ("2dss", "auto")]
        expected = [predict_records(api, path, *records) for path in paths]
    with run_server_thread(data=tmp_path) as api:
        assert [predict_records(api, path, *records) for path in paths] == expected
    assert {file.name for file in tmp_path.glob("blobs/jobs/*/*/*")} == {"classifier.json"}


def test_erasure_removes_id_category_and_class(tmp_path):
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.05) as api:
        csv_text = generate_table(120) + "\nsecret-id,50,3,secret-stage,no,secret-class"
        dataset = create_table_dataset(api, csv_text)
        classifier = train_classifier(api, dataset, method="2dss")
        expected_labels = [item["label"] for item in fetch_predictions(api, classifier)[:-1]]
        assert_success(api.delete(f"{dataset}/objects/secret-id"))
        items = fetch_predictions(api, classifier)
        assert [item["label"] for item in items] == expected_labels
        responses = [items, fetch_result(api, classifier), api.get(f"{classifier}/rules").text]
        assert "secret" not in str(responses)
        (file,) = wait_until(lambda: list(tmp_path.glob("blobs/jobs/*/scrubbed-*/classifier.json")))
        assert "secret" not in file.read_text()
        (prediction,) = predict_records(api, classifier, {"psa": 3, "stage": "T3,N1"})
        assert prediction["label"] == "relapse"
