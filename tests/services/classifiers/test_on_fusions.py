"""Classifiers that are trained on a fusion."""

from unittest.mock import ANY

import polars as pl
import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    fetch_predictions,
    fetch_result,
    post_csv,
)
from tests.support.datasets.labeled import create_labeled_dataset, generate_stays, predict_objects

METHODS = ["knn", "boosted", "auto"]
NEW_STAYS = generate_stays(80, seed=1, prefix="new")
FULL_STAY = NEW_STAYS[0]
SHORT_STAY = FULL_STAY | {
    "elements": FULL_STAY["elements"] | {"lactate": FULL_STAY["elements"]["lactate"][:3]}
}


def train_classifier(api, fusion, **spec):
    dataset, _, reference = fusion.rpartition("/fusions/")
    spec = {"label": "death", "fusion": reference, "method": "knn", "folds": 3} | spec
    return compute_resource(api, dataset, "classifiers", **spec)


def fetch_auroc(api, classifier):
    return fetch_result(api, classifier)["evaluation"]["auroc"]


@pytest.fixture(scope="module")
def cohort(api):
    return create_labeled_dataset(api, generate_stays(200))


@pytest.fixture(scope="module")
def learned_fusion(api, cohort):
    return compute_resource(api, cohort, "fusions", learn_weights="death")


@pytest.fixture(scope="module", params=METHODS)
def classifier(api, learned_fusion, request):
    return train_classifier(api, learned_fusion, method=request.param)


def test_fusion_ranks_learned_weights(api, learned_fusion):
    summary = fetch_result(api, learned_fusion)
    assert summary["ranking"][0]["element"] == "lactate"
    assert summary["weights"] == {item["element"]: item["weight"] for item in summary["ranking"]}


def test_reported_weights_reproduce_distances(api, cohort, learned_fusion):
    weights, pair = fetch_result(api, learned_fusion)["weights"], {"a": "p000", "b": "p001"}
    fixed_fusion = compute_resource(api, cohort, "fusions", weights=weights, store="none")
    expected = assert_success(api.get(f"{learned_fusion}/distance", params=pair))
    assert assert_success(api.get(f"{fixed_fusion}/distance", params=pair)) == expected


def test_learned_weights_raise_auroc(api, cohort, learned_fusion):
    baseline = fetch_auroc(api, train_classifier(api, compute_resource(api, cohort, "fusions")))
    assert fetch_auroc(api, train_classifier(api, learned_fusion)) > baseline


def test_weight_learning_requires_two_classes(api, cohort):
    spec = {"learn_weights": "death", "objects": ["p001", "p002"]}
    assert_problem(
        api.post(f"{cohort}/fusions", json=spec), code="invalid_input", match="two classes"
    )


def test_cross_validated_auroc_is_high(api, classifier):
    assert fetch_auroc(api, classifier) > 0.9


def test_auroc_on_new_objects_is_high(api, classifier):
    assert (
        assert_success(api.post(f"{classifier}/evaluate", json={"objects": NEW_STAYS}))["auroc"]
        > 0.9
    )


def test_prediction_is_independent_of_batch(api, classifier):
    expected = [predict_objects(api, classifier, [stay])[0] for stay in NEW_STAYS[2::-1]]
    assert predict_objects(api, classifier, NEW_STAYS[::-1])[-3:] == expected


def test_empty_object_gets_warning_and_no_neighbors(api, classifier):
    (prediction,) = predict_objects(api, classifier, [{"id": "empty", "elements": {}}])
    assert prediction["neighbors"] == []
    assert "none of the classifier's inputs" in prediction["warning"]


@pytest.fixture(scope="module")
def shuffled_fusion(api):
    return compute_resource(
        api,
        create_labeled_dataset(api, generate_stays(400, shuffled=True)),
        "fusions",
        learn_weights="death",
    )


@pytest.mark.parametrize("method", METHODS)
def test_shuffled_labels_score_at_chance_with_learned_weights(api, shuffled_fusion, method):
    assert 0.4 < fetch_auroc(api, train_classifier(api, shuffled_fusion, method=method)) < 0.58


def test_voters_equal_fusion_neighbors(api, learned_fusion):
    (prediction,) = predict_objects(api, train_classifier(api, learned_fusion, k=5), [FULL_STAY])
    response = api.post(f"{learned_fusion}/query", json={"objects": [FULL_STAY]}, params={"k": 5})
    expected = [
        (item["id"], item["expected"])
        for item in assert_success(response)["results"][0]["neighbors"]
    ]
    assert [(voter["id"], voter["distance"]) for voter in prediction["neighbors"]] == expected


def test_voters_have_their_stored_labels(api, learned_fusion):
    (prediction,) = predict_objects(api, train_classifier(api, learned_fusion, k=5), [FULL_STAY])
    expected = ["no" if int(voter["id"][1:]) % 4 else "yes" for voter in prediction["neighbors"]]
    assert [voter["label"] for voter in prediction["neighbors"]] == expected


@pytest.mark.parametrize("spec", [{}, {"objects": [f"p{number:03d}" for number in range(150)]}])
def test_predictions_are_independent_of_store(api, cohort, spec):
    expected, *others = (
        fetch_predictions(api, train_classifier(api, fusion, k=12, **spec))
        for fusion in [
            compute_resource(api, cohort, "fusions", store=store)
            for store in ("all", "neighbors", "none")
        ]
    )
    assert len(expected) == 200
    assert others == [expected, expected]


def test_predict_warns_when_observation_span_is_short(api, classifier):
    assert predict_objects(api, classifier, [FULL_STAY])[0]["warning"] is None
    assert "to=12" in predict_objects(api, classifier, [SHORT_STAY])[0]["warning"]


def test_predict_ignores_data_after_to_parameter(api, classifier):
    expected = predict_objects(api, classifier, [SHORT_STAY], to=12)
    assert predict_objects(api, classifier, [FULL_STAY], to=12) == expected


def test_truncated_prediction_warns_when_only_vote_is_used(api, classifier):
    warning = predict_objects(api, classifier, [SHORT_STAY], to=12)[0]["warning"] or ""
    assert ("vote of the neighbours" in warning) == (
        fetch_result(api, classifier)["method"] != "knn"
    )


def test_truncated_voters_match_truncated_query(api, learned_fusion, classifier):
    (prediction,) = predict_objects(api, classifier, [SHORT_STAY], to=12)
    query = api.post(f"{learned_fusion}/query", json={"objects": [SHORT_STAY]}, params={"to": 12})
    assert (
        prediction["neighbors"][0]["id"]
        == assert_success(query)["results"][0]["neighbors"][0]["id"]
    )


def test_to_parameter_at_end_of_data_changes_nothing(api, classifier):
    assert predict_objects(api, classifier, [FULL_STAY], to=48) == predict_objects(
        api, classifier, [FULL_STAY]
    )


def test_erased_object_is_removed_from_neighbors(api):
    dataset = create_labeled_dataset(api, generate_stays(40))
    classifier = train_classifier(api, compute_resource(api, dataset, "fusions"), k=5)
    items = fetch_predictions(api, classifier)
    erased_id = items[0]["neighbors"][0]["id"]
    assert_success(api.delete(f"{dataset}/objects/{erased_id}"))
    expected = [item | {"support": ANY} for item in items if item["id"] != erased_id]
    for item in expected:
        item["neighbors"] = [voter for voter in item["neighbors"] if voter["id"] != erased_id]
    assert fetch_predictions(api, classifier) == expected
    assert erased_id not in str(predict_objects(api, classifier, generate_stays(40, prefix="copy")))


def test_label_among_fused_fields_is_rejected(api):
    objects = generate_stays(8)
    for stay in objects:
        stay["elements"]["record"]["death"] = stay["elements"]["death"]
    dataset = create_labeled_dataset(api, objects)
    spec = {
        "label": "death",
        "fusion": compute_resource(api, dataset, "fusions").rpartition("/")[2],
    }
    response = api.post(f"{dataset}/classifiers", json=spec)
    assert_problem(response, code="invalid_input", match="also a field")


@pytest.mark.parametrize("preset", ["robust", "paper"])
@pytest.mark.parametrize(
    ("name", "error_count", "test_count"), [("GunPoint", 14, 150), ("ArrowHead", 52, 175)]
)
def test_nearest_neighbor_matches_published_error_count(
    api, dataset, shared, preset, name, error_count, test_count
):
    directory = shared / "data/ucr" / name
    series = pl.read_csv(directory / "series.csv", infer_schema=False).select(
        "object", "value", element=pl.lit("curve"), type=pl.lit("series"), field="time"
    )
    labels = pl.read_csv(directory / "labels.csv", infer_schema=False).select(
        "object", value="label", element=pl.lit("class"), type=pl.lit("label"), field=pl.lit("")
    )
    tuples, is_training = pl.concat([series, labels]), pl.col("object").str.starts_with("train")
    assert_success(post_csv(api, f"{dataset}/tuples", tuples.filter(is_training).write_csv()))
    fusion = compute_resource(api, dataset, "fusions", preset=preset)
    classifier = train_classifier(api, fusion, label="class", k=1, folds=0)
    scores = assert_success(
        post_csv(api, f"{classifier}/evaluate", tuples.filter(~is_training).write_csv())
    )
    assert scores["objects"] == test_count
    assert round(test_count * (1 - scores["accuracy"])) == error_count


def test_weights_inherited_from_base_are_learned_in_each_fold(api, cohort, learned_fusion):
    derived_fusion = compute_resource(
        api, cohort, "fusions", base=learned_fusion.rpartition("/")[2]
    )
    assert (
        fetch_result(api, derived_fusion)["ranking"] == fetch_result(api, learned_fusion)["ranking"]
    )
    expected = fetch_predictions(api, train_classifier(api, learned_fusion))
    assert fetch_predictions(api, train_classifier(api, derived_fusion)) == expected


def test_partial_override_of_learned_weights_is_rejected(api, cohort, learned_fusion):
    spec = {"base": learned_fusion.rpartition("/")[2], "weights": {"record": 3}}
    assert_problem(api.post(f"{cohort}/fusions", json=spec), code="invalid_input", match="learned")
