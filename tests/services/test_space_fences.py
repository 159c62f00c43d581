"""One mistyped value must not move other objects between subspaces."""

import numpy as np
import polars as pl
import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    fetch_result,
    post_csv,
)

OBJECT_COUNT = 500
TYPO = {"object": "p000", "field": "ph", "value": 735}
CLASSIFIER = {"label": "died", "method": "2dss", "folds": 0}
CONSUMERS = [("spaces", {}, "assignments"), ("classifiers", CLASSIFIER, "predictions")]


def build_table(first_ph):
    """Return a synthetic cohort in which the first object has this pH."""
    random = np.random.default_rng(0)
    columns = {
        "id": [f"p{number:03}" for number in range(OBJECT_COUNT)],
        "ph": [first_ph, *random.normal(7.38, 0.08, OBJECT_COUNT - 1)],
        "age": random.normal(60, 15, OBJECT_COUNT),
        "unit": random.choice(list("abcd"), OBJECT_COUNT),
        "sex": random.choice(["female", "male"], OBJECT_COUNT),
        "died": random.choice(["yes", "no"], OBJECT_COUNT),
    }
    return pl.DataFrame(columns)


def create_dataset(api, table):
    dataset = create_empty_dataset(api)
    assert_success(
        post_csv(api, f"{dataset}/tables/record", table.write_csv(), id="id", label="died")
    )
    return dataset


@pytest.fixture(scope="module")
def correct(api):
    return create_dataset(api, build_table(7.35))


@pytest.fixture(scope="module")
def mistyped(api):
    return create_dataset(api, build_table(735.0))


@pytest.mark.parametrize(("kind", "spec", "route"), CONSUMERS)
def test_typo_moves_other_objects_only_without_fences(api, correct, mistyped, kind, spec, route):
    def count_moved(**options):
        paths = [
            compute_resource(api, dataset, kind, **spec, **options)
            for dataset in (correct, mistyped)
        ]
        before, after = (fetch_all_items(api, f"{path}/{route}", limit=1000)[1:] for path in paths)
        return sum(a["subspace"] != b["subspace"] for a, b in zip(before, after, strict=True))

    assert count_moved() <= 5  # the former partners of the mistyped object
    assert count_moved(fences=False) > 50


@pytest.mark.parametrize(("kind", "spec"), [consumer[:2] for consumer in CONSUMERS])
def test_result_lists_suspects(api, mistyped, kind, spec):
    actual = fetch_result(api, compute_resource(api, mistyped, kind, **spec))
    assert (actual["suspect_count"], actual["suspects"]) == (1, [TYPO])


def test_range_excludes_suspects(api, mistyped):
    numbers = build_table(np.nan).select("ph", "age").to_numpy()
    ranges = np.nanmax(numbers, axis=0) - np.nanmin(numbers, axis=0)
    expected = 1 - np.sqrt(np.mean(((numbers[1] - numbers[2]) / ranges) ** 2))
    pair = assert_success(
        api.get(f"{compute_resource(api, mistyped, 'spaces')}/pair?a=p001&b=p002")
    )
    assert pair["sn"] == pytest.approx(expected, abs=1e-12)


def test_default_boundaries_ignore_objects_with_suspects(api, mistyped):
    others = create_dataset(api, build_table(735.0)[1:])
    actual, expected = (
        fetch_result(api, compute_resource(api, dataset, "spaces"))
        for dataset in (mistyped, others)
    )
    assert actual["boundaries"] == expected["boundaries"]


def test_dates_have_no_fences(api):
    dates = ["1900-01-01", *(f"2020-01-{1 + number % 28:02}" for number in range(1, OBJECT_COUNT))]
    dataset = create_dataset(api, build_table(7.35).with_columns(admitted=pl.Series(dates)))
    actual = fetch_result(api, compute_resource(api, dataset, "spaces"))
    assert "admitted" in actual["axes"]["numeric"]
    assert actual["suspects"] == []


def test_classifier_inherits_fences_from_its_space(api, mistyped):
    compute_resource(api, mistyped, "spaces", name="unfenced", fences=False)
    resource = assert_success(
        api.get(compute_resource(api, mistyped, "classifiers", **CLASSIFIER, space="unfenced"))
    )
    assert (resource["spec"]["fences"], resource["result"]["suspects"]) == (False, [])


@pytest.mark.parametrize(
    ("kind", "spec", "cause"),
    [
        ("classifiers", {"label": "died", "method": "tree"}, "`fences` is for the method 2dss"),
        (
            "spaces",
            {"fusion": "any", "axes": {"numeric": ["a"], "categorical": ["b"]}},
            "uses that fusion's `fences`",
        ),
    ],
)
def test_fences_is_rejected_where_it_has_no_effect(api, correct, kind, spec, cause):
    response = api.post(f"{correct}/{kind}", json=spec | {"fences": False})
    assert_problem(response, 422, code="invalid_input", match=cause)
