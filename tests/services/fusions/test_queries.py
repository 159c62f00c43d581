"""New objects against a fusion."""

import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.datasets import to_csv
from tests.support.datasets.randomized import generate_random_objects

OBJECTS = generate_random_objects(7, 40, shapes=("plain", "negative"), missing=0.15)
NEW_OBJECTS = {
    f"new {id_}": elements for id_, elements in generate_random_objects(8, 5, missing=0).items()
}
HEART_RATES = {"worsens": [80.0] * 7 + [120.0] * 41, "steady": [85.0] * 48, "low": [60.0] * 48}


@pytest.fixture(scope="module")
def fusion(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(OBJECTS)))
    labels = "\n".join(f"{id_},odd,label,,{number % 2}" for number, id_ in enumerate(OBJECTS))
    assert_success(post_csv(api, f"{dataset}/tuples", f"object,element,type,field,value\n{labels}"))
    return compute_resource(api, dataset, "fusions")


def post_query(api, fusion, objects, **params):
    body = {"objects": [{"id": id_, "elements": elements} for id_, elements in objects.items()]}
    return assert_success(api.post(f"{fusion}/query", json=body, params=params))


def test_copy_finds_original_then_its_neighbors(api, fusion):
    (result,) = post_query(api, fusion, {"copy": OBJECTS["o5"]}, k=6)["results"]
    assert (result["neighbors"][0]["id"], result["neighbors"][0]["fm"]) == ("o5", 0)
    expected = assert_success(api.get(f"{fusion}/neighbors?object=o5&k=5"))["neighbors"]
    assert result["neighbors"][1:] == expected


def test_query_skips_stored_object_with_same_id(api, fusion):
    (result,) = post_query(api, fusion, {"o5": OBJECTS["o5"]}, k=5)["results"]
    assert (
        result["neighbors"]
        == assert_success(api.get(f"{fusion}/neighbors?object=o5&k=5"))["neighbors"]
    )


def test_result_does_not_depend_on_batch(api, fusion):
    expected = [
        post_query(api, fusion, {id_: elements}, explain=True)["results"][0]
        for id_, elements in NEW_OBJECTS.items()
    ]
    assert post_query(api, fusion, NEW_OBJECTS, explain=True)["results"] == expected


def test_csv_query_equals_json_query(api, fusion):
    actual = assert_success(post_csv(api, f"{fusion}/query", to_csv(NEW_OBJECTS), explain=True))[
        "results"
    ]
    assert actual == post_query(api, fusion, NEW_OBJECTS, explain=True)["results"]


def test_unknown_elements_are_reported(api, fusion):
    response = post_query(api, fusion, {"new": OBJECTS["o0"] | {"other": [[0, 1]]}}, explain=True)
    assert response["unknown_elements"] == ["other"]


def test_shares_are_weighted_fractions_of_fm(api, fusion):
    response = post_query(api, fusion, {"new": OBJECTS["o0"]}, explain=True)
    second = response["results"][0]["neighbors"][1]
    shared = {
        name: distance for name, distance in second["elements"].items() if distance is not None
    }
    weights = assert_success(api.get(fusion))["result"]["weights"]
    for name, distance in shared.items():
        expected = distance * weights[name] / sum(weights[other] for other in shared)
        assert second["shares"][name] * second["fm"] == pytest.approx(expected)


def test_conditions_filter_neighbors(api, fusion):
    def matches_conditions(id_):
        record = OBJECTS[id_].get("record", {})
        is_odd = int(id_[1:]) % 2
        return record.get("colour") in ("red", "blue") and record.get("plain", -9) >= -1 and is_odd

    where = ["record.colour=red", "record.colour=blue", "record.plain>=-1", "odd=1"]
    unfiltered, filtered = (
        post_query(api, fusion, {"new": OBJECTS["o0"]}, k=40, where=conditions)["results"][0][
            "neighbors"
        ]
        for conditions in ([], where)
    )
    assert (
        filtered
        == [neighbor for neighbor in unfiltered if matches_conditions(neighbor["id"])]
        != []
    )


@pytest.mark.parametrize(
    ("condition", "cause"),
    [("typo=1", "neither"), ("record.colour>a", "no order"), ("x", "must have the form")],
)
def test_invalid_condition_is_rejected(api, fusion, condition, cause):
    response = api.get(f"{fusion}/neighbors", params={"object": "o1", "where": condition})
    assert_problem(response, code="invalid_input", match=cause)


def test_distances_accept_stored_and_new_objects_on_either_side(api, fusion):
    a, b = ({"id": f"copy of {id_}", "elements": OBJECTS[id_]} for id_ in ("o1", "o2"))
    pairs = [["o1", "o2"], [a, "o2"], ["o1", b], [a, b]]
    results = assert_success(api.post(f"{fusion}/distances", json={"pairs": pairs}))["results"]
    assert [(r.pop("a"), r.pop("b")) for r in results][1:3] == [(a["id"], "o2"), ("o1", b["id"])]
    assert results == [results[0]] * 4


@pytest.fixture(scope="module")
def heart_rate_fusion(api):
    dataset = create_empty_dataset(api)
    objects = {id_: {"HR": list(enumerate(values))} for id_, values in HEART_RATES.items()}
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(objects)))
    return compute_resource(api, dataset, "fusions")


def test_query_warns_when_observation_span_is_short(api, heart_rate_fusion):
    new = {"new": {"HR": list(enumerate(HEART_RATES["worsens"][:7]))}}
    (result,) = post_query(api, heart_rate_fusion, new)["results"]
    assert (result["neighbors"][0]["id"], result["observed_to"]) == ("steady", 6)
    assert "to=6" in result["warning"]


def test_query_ignores_data_after_to_parameter(api, heart_rate_fusion):
    new = {"new": {"HR": list(enumerate(HEART_RATES["worsens"]))}}
    (result,) = post_query(api, heart_rate_fusion, new, to=6)["results"]
    assert (result["neighbors"][0]["id"], result["neighbors"][0]["fm"]) == ("worsens", 0)
    assert (result["observed_to"], result["warning"]) == (6, None)


def test_query_warns_when_date_span_is_short(api, dataset):
    days = [[f"2101-01-0{day}T00:00:00", day] for day in range(1, 6)]
    assert_success(
        post_csv(api, f"{dataset}/tuples", to_csv({"a": {"K": days}, "b": {"K": days[1:]}}))
    )
    new = {"short": {"K": days[:2]}, "whole": {"K": days}}
    new["last"] = {"K": [["9999-12-31T23:59:59.999999", 1]]}
    short, complete, last = post_query(api, compute_resource(api, dataset, "fusions"), new)[
        "results"
    ]
    assert "span P1D, and a usual stored object's P3DT12H" in short["warning"]
    assert (complete["observed_to"][:10], complete["warning"]) == ("2101-01-05", None)
    assert last["observed_to"] == "9999-12-31T23:59:59.999999Z"


def test_unmeasured_fields_are_reported(api, dataset):
    # Parsing accepts a number in `seen` only because the field has held words before its dates.
    for seen in ("soon", "later"), ("2020-01-01", "2020-02-01"):
        table = "id,age,seen\na,40,{}\nb,50,{}".format(*seen)
        assert_success(post_csv(api, f"{dataset}/tables/r", table, id="id"))
    fusion, record = (
        compute_resource(api, dataset, "fusions"),
        {"r": {"Age": 44, "age": 45, "seen": 5}},
    )
    assert post_query(api, fusion, {"new": record})["unknown_fields"] == ["r.Age", "r.seen"]


@pytest.fixture(scope="module")
def windowed_fusion(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(OBJECTS)))
    return compute_resource(api, dataset, "fusions", preset="paper", time={"from": 0})


def test_extreme_value_gives_finite_distances(api, windowed_fusion):
    new = {"new": {"record": {"plain": 3e38}, "plain": [[0, 1]]}}
    neighbors = post_query(api, windowed_fusion, new, k=40)["results"][0]["neighbors"]
    assert neighbors
    assert not any(None in neighbor.values() for neighbor in neighbors)


@pytest.mark.parametrize(("to", "cause"), [("nan", r"\bto\b.*number"), (-1, "`to` .*start")])
def test_invalid_to_is_rejected(api, windowed_fusion, to, cause):
    response = api.get(f"{windowed_fusion}/neighbors", params={"object": "o1", "to": to})
    assert_problem(response, code="invalid_input", match=cause)
