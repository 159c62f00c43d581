"""Datasets, declarations, the object view and the element view."""

from urllib.parse import quote

import pytest

from tests.support.api_requests import assert_problem, assert_success, post_csv

PATIENT = {"HIS": {"age": 57, "zip": "01234", "smoker": True}, "PSA": [[0, 13.2], [30, "<0.1"]]}


def put_object(api, dataset, id_, elements, method="PUT"):
    return api.request(
        method, f"{dataset}/objects/{quote(id_, safe='')}", json={"elements": elements}
    )


def fetch_object(api, dataset, id_):
    return assert_success(api.get(f"{dataset}/objects/{quote(id_, safe='')}"))["elements"]


def test_creating_existing_dataset_returns_it_unchanged(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    expected = {
        "name": dataset.rpartition("/")[2],
        "revision": 1,
        "objects": 1,
        "tuples": 5,
        "elements": [
            {"name": "HIS", "type": "structured", "objects": 1},
            {"name": "PSA", "type": "series", "objects": 1},
        ],
    }
    assert assert_success(api.put(dataset)) == assert_success(api.get(dataset)) == expected


def test_dataset_list_includes_description(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert (
        assert_success(api.get(dataset))
        in assert_success(api.get("/v1/datasets", params={"limit": 10_000}))["items"]
    )


def test_delete_dataset_requires_confirmation(api, dataset):
    assert_problem(api.delete(dataset), code="invalid_input", match="confirm=")
    assert_success(api.get(dataset))


def test_delete_dataset_removes_its_data(api, dataset):
    name = dataset.rpartition("/")[2]
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert_success(api.delete(dataset, params={"confirm": name}))
    assert_problem(api.get(dataset), 404, code="not_found", match=name)
    assert assert_success(api.put(dataset))["tuples"] == 0


@pytest.mark.parametrize(
    "id_", ["007", "ward 3/12", "Zo\u00eb", "NA", "a%2Fb?#", "../x\n'\"", " p "]
)
def test_object_ids_round_trip(api, dataset, id_):
    assert_success(put_object(api, dataset, id_, PATIENT))
    assert assert_success(api.get(f"{dataset}/objects"))["items"] == [
        {"id": id_, "elements": PATIENT}
    ]
    assert fetch_object(api, dataset, id_) == PATIENT


def test_identical_put_creates_no_revision(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert assert_success(put_object(api, dataset, "p", PATIENT))["revision"] == 1


def test_patch_merges_fields_and_points(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert_success(
        put_object(api, dataset, "p", {"HIS": {"age": 58, "zip": None}, "PSA": [[9, 1]]}, "PATCH")
    )
    assert fetch_object(api, dataset, "p") == {
        "HIS": {"age": 58, "smoker": True},
        "PSA": [[0, 13.2], [9, 1], [30, "<0.1"]],
    }


def test_patch_with_null_removes_element(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert_success(put_object(api, dataset, "p", {"PSA": None}, "PATCH"))
    assert list(fetch_object(api, dataset, "p")) == ["HIS"]


def test_put_replaces_all_elements(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert_success(put_object(api, dataset, "p", {"PSA": [[9, 1]]}))
    assert fetch_object(api, dataset, "p") == {"PSA": [[9, 1]]}
    assert [element["objects"] for element in assert_success(api.get(dataset))["elements"]] == [
        0,
        1,
    ]


def test_emptied_series_accepts_another_clock(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    assert_success(put_object(api, dataset, "p", {"PSA": None}, "PATCH"))
    assert_success(put_object(api, dataset, "p", {"PSA": [["2024-02-01T08:00:00+01:00", 2]]}))
    assert fetch_object(api, dataset, "p") == {"PSA": [["2024-02-01T07:00:00Z", 2]]}


def test_put_element_replaces_only_that_element(api, dataset):
    assert_success(put_object(api, dataset, "p", PATIENT))
    url = f"{dataset}/objects/p/elements/PSA"
    assert_success(api.put(url, json=[[5, 1.23456789e-9]]))
    assert assert_success(api.get(url)) == [[5, 1.23456789e-9]]
    assert fetch_object(api, dataset, "p")["HIS"] == PATIENT["HIS"]


def test_plain_text_element_requires_declared_type(api, dataset):
    url = f"{dataset}/objects/p/elements/outcome"
    request = {"content": "relapse", "headers": {"Content-Type": "text/plain"}}
    assert_problem(api.put(url, **request), code="invalid_input", match="type declared")
    assert_success(api.put(f"{dataset}/elements/outcome", json={"type": "label"}))
    assert_success(api.put(url, **request))
    assert fetch_object(api, dataset, "p")["outcome"] == "relapse"


@pytest.mark.parametrize(
    ("elements", "code", "message"),
    [
        ({"outcome": "relapse"}, "invalid_input", "type declared"),
        ({"v": [1, 2]}, "invalid_input", "type declared"),
        ({"PSA": [[0, "high"]]}, "bad_rows", "'high' is not a number"),
        ({"PSA": [[0, 1e39]]}, "bad_rows", "finite"),
        ({"PSA": [[0, 1, 2]]}, "invalid_input", r"\[\[time, value\]"),
        ({"HIS": {"a": {"b": 1}}}, "invalid_input", "not a dict"),
        ({"HIS": {"age": 1e300}}, "bad_rows", "finite"),
        ({"": {"a": 1}}, "invalid_input", "name must"),
    ],
)
def test_invalid_object_stores_nothing(api, dataset, elements, code, message):
    response = put_object(api, dataset, "p", {"valid": {"a": 1}, **elements})
    assert_problem(response, code=code, match=message)
    view = assert_success(api.get(dataset))
    assert (view["revision"], view["objects"], view["elements"]) == (0, 0, [])


def test_deleting_object_and_element_updates_counts(api, dataset):
    for id_ in "pq":
        assert_success(put_object(api, dataset, id_, PATIENT))
    assert_success(api.delete(f"{dataset}/objects/p"))
    assert_problem(api.get(f"{dataset}/objects/p"), 404, code="not_found", match="object")
    assert_success(api.delete(f"{dataset}/elements/PSA"))
    view = assert_success(api.get(dataset))
    assert (view["revision"], view["objects"], view["tuples"]) == (4, 1, 3)
    assert fetch_object(api, dataset, "q") == {"HIS": PATIENT["HIS"]}


UNSORTED_TABLE = "id,x\nb,2\na,1\nab,\nc,3\n"


def test_element_values_are_paginated_by_id(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/e", UNSORTED_TABLE, id="id"))
    first = assert_success(api.get(f"{dataset}/elements/e/values", params={"limit": 2}))
    second = assert_success(
        api.get(f"{dataset}/elements/e/values", params={"cursor": first["next"]})
    )
    values = [(item["id"], item["value"]["x"]) for item in first["items"] + second["items"]]
    assert values == [("a", 1), ("b", 2), ("c", 3)]
    assert second["next"] is None


def test_objects_are_filtered_by_prefix(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tables/e", UNSORTED_TABLE, id="id"))
    items = assert_success(api.get(f"{dataset}/objects", params={"prefix": "a"}))["items"]
    assert [item["id"] for item in items] == ["a", "ab"]


def test_malformed_cursor_is_rejected(api, dataset):
    response = api.get(f"{dataset}/objects", params={"cursor": "?"})
    assert_problem(response, code="invalid_input", match="cursor")


STAGE_DECLARATION = {
    "type": "structured",
    "fields": {"stage": {"kind": "ordinal", "levels": [1, 2]}},
}


def test_element_view_has_declared_and_inferred_kinds(api, dataset):
    assert_success(api.put(f"{dataset}/elements/e", json=STAGE_DECLARATION))
    table = "id,stage,age,sex,ill,born\np,1,57,M,yes,1967-02-01\nq,2,60.5,F,no,1964-01-01\n"
    assert_success(post_csv(api, f"{dataset}/tables/e", table, id="id"))
    fields = assert_success(api.get(f"{dataset}/elements/e"))["fields"]
    assert {name: field["kind"] for name, field in fields.items()} == {
        "stage": "ordinal",
        "age": "numeric",
        "sex": "categorical",
        "ill": "boolean",
        "born": "date",
    }


def test_undeclared_level_is_rejected(api, dataset):
    assert_success(api.put(f"{dataset}/elements/e", json=STAGE_DECLARATION))
    assert_problem(
        put_object(api, dataset, "r", {"e": {"stage": 3}}), code="bad_rows", match="levels"
    )


def test_identical_declaration_creates_no_revision(api, dataset):
    assert_success(api.put(f"{dataset}/elements/e", json=STAGE_DECLARATION))
    assert_success(put_object(api, dataset, "p", {"e": {"stage": 1}}))
    assert_success(api.put(f"{dataset}/elements/e", json=STAGE_DECLARATION))
    assert assert_success(api.get(dataset))["revision"] == 2


HB_DECLARATION = {"type": "series", "unit": "g/L", "missing": [-1], "bounds": [10, 300]}


@pytest.fixture
def hb_url(api, dataset):
    """Store an undeclared series with a valid, a missing and an out-of-bounds value."""
    rows = [f"p,Hb,2024-01-0{day},{value},g/dL,r" for day, value in enumerate([12, -1, 735], 1)]
    assert_success(
        post_csv(
            api, f"{dataset}/tuples", "\n".join(["object,element,field,value,unit,ref", *rows])
        )
    )
    assert_success(put_object(api, dataset, "p", {"HIS": {"age": 57}}, "PATCH"))
    return f"{dataset}/elements/Hb"


def test_declaration_that_stored_values_violate_is_rejected(api, dataset, hb_url):
    assert_problem(api.put(hb_url, json=HB_DECLARATION), code="bad_rows", match="7350 is outside")
    assert len(fetch_object(api, dataset, "p")["Hb"]) == 3


def test_declaration_with_skip_converts_stored_values(api, dataset, hb_url):
    view = assert_success(api.put(hb_url, json=HB_DECLARATION, params={"on_error": "skip"}))
    assert (view["unit"], view["clock"]) == ("g/L", "date")
    assert view["removed"] == {"missing": 1, "rejected": 1}
    assert fetch_object(api, dataset, "p") == {"HIS": {"age": 57}, "Hb": [["2024-01-01", 120]]}


def test_declaration_cannot_change_type_of_stored_values(api, hb_url):
    assert_problem(api.put(hb_url, json={"type": "label"}), 409, code="conflict", match="Delete it")


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ({"type": "movie"}, "the types are .*not 'movie'"),
        ({"type": "series", "bounds": [2, 1]}, "bounds.*lower"),
        ({"type": "series", "clock": "date"}, "clock"),
        ({"type": "series", "fields": {"a": {"kind": "numeric"}}}, "only a structured element"),
        ({"type": "structured", "fields": {"a": {"kind": "ordinal"}}}, "levels"),
    ],
)
def test_invalid_declaration_creates_no_element(api, dataset, declaration, message):
    url = f"{dataset}/elements/e"
    assert_problem(api.put(url, json=declaration), code="invalid_input", match=message)
    assert_problem(api.get(url), 404, code="not_found", match="element 'e'")
