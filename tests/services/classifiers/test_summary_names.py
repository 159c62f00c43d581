"""A stored classifier finds its summary features by the hashes of their names."""

import pytest

from simfuse.core.elements import get_measure_class
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
)
from tests.support.datasets import all_types
from tests.support.erasure import wait_for_purge

OBJECT_IDS = [f"p{number:02}" for number in range(30)]
RARE_IDS = OBJECT_IDS[24:]
RARE_TERMS = {"note": "sarcoidosis", "codes": ["rare"], "record": {"age": 50, "site": "west"}}
QUERY = {"objects": [{"id": "new", "elements": all_types.generate_patient(99) | RARE_TERMS}]}


@pytest.fixture(scope="module")
def classifier(api):
    """A classifier that was trained before the only objects with `RARE_TERMS` were erased."""
    dataset = create_empty_dataset(api)
    all_types.populate_dataset(api, dataset, OBJECT_IDS[:24])
    for number, id_ in enumerate(RARE_IDS):
        all_types.store_patient(api, dataset, id_, all_types.generate_patient(number) | RARE_TERMS)
    compute_resource(api, dataset, "fusions", name="all")
    spec = {"label": "outcome", "fusion": "all", "method": "boosted", "folds": 0}
    path = compute_resource(api, dataset, "classifiers", **spec)
    for id_ in RARE_IDS:
        assert_success(api.delete(f"{dataset}/objects/{id_}"))
    for id_ in RARE_IDS:
        wait_for_purge(api, dataset, id_)
    return path


def test_predict_accepts_terms_of_erased_objects(api, classifier):
    (prediction,) = assert_success(api.post(f"{classifier}/predict", json=QUERY))["results"]
    assert sum(prediction["probabilities"].values()) == pytest.approx(1)


@pytest.mark.parametrize("change", ["rename", "remove"])
@pytest.mark.parametrize(
    ("type_name", "prefix", "input_name"),
    [
        ("series", "recent", "lab"),
        ("image", "mean grey", "scan"),
        ("vector", "dimension 4", "embedding"),
        ("set", "count", "codes"),
        ("set", "has ", "codes"),
        ("text", "distinct words", "note"),
        ("text", "word ", "note"),
        ("structured", "age", "record.age"),
        ("structured", "site=north", "record.site"),
        ("structured", "smoker", "record.smoker"),
    ],
)
def test_predict_rejects_unmatched_summary(
    api, classifier, monkeypatch, change, type_name, prefix, input_name
):
    measure_type = get_measure_class(type_name)
    summarize = measure_type.compute_summaries

    def summarize_with_change(measure, element):
        summaries = summarize(measure, element)
        changed = {name: summaries.pop(name) for name in list(summaries) if name.startswith(prefix)}
        renamed = {f"new {name}": values for name, values in changed.items()}
        return summaries | renamed if change == "rename" else summaries

    monkeypatch.setattr(measure_type, "compute_summaries", summarize_with_change)
    response = api.post(f"{classifier}/predict", json=QUERY)
    assert_problem(response, 409, code="conflict", match=f"summary feature of {input_name!r}")
