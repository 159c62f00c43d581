"""Query objects in each format that an upload accepts."""

import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)

STORED_TABLE = "id,day,age,PSA,end\np,0,57,13.2,a\np,9,57,9,a\nq,0,63,4,b\nr,0,81,1.5,b\n"
VISIT_LAYOUT = {"id": "id", "time": "day", "series": "PSA", "label": "end"}


@pytest.fixture(scope="module")
def query_url(api):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tables/HIS", STORED_TABLE, **VISIT_LAYOUT))
    return f"{compute_resource(api, dataset, 'fusions')}/query"


QUERY_OBJECTS = [
    {"id": "z", "elements": {"HIS": {"age": 63}, "PSA": [[0, 4]], "other": "bare"}},
    {"id": "a", "elements": {"HIS": {"age": 80}, "PSA": [[0, 1.5]]}},
]
LONG_TABLE = (
    "who,element,field,value\nz,HIS,age,63\na,HIS,age,80\nz,other,,x\na,PSA,0,1.5\nz,PSA,0,4\n"
)
WIDE_TABLE = "ID;day;Age;PSA;end\nz;0;63;4;a\na;0;80;1,5;a\n"


def get_neighbors(response):
    return [(item["id"], item["neighbors"]) for item in assert_success(response)["results"]]


def test_results_are_in_request_order(api, query_url):
    results = get_neighbors(api.post(query_url, json={"objects": QUERY_OBJECTS}))
    assert [(id_, neighbors[0]["id"]) for id_, neighbors in results] == [("z", "q"), ("a", "r")]


@pytest.mark.parametrize(
    ("table", "params"),
    [(LONG_TABLE, {"object": "who"}), (WIDE_TABLE, {"table": "HIS", **VISIT_LAYOUT})],
    ids=["long", "wide"],
)
def test_table_gives_same_results_as_object_list(api, query_url, table, params):
    expected = get_neighbors(api.post(query_url, json={"objects": QUERY_OBJECTS}))
    assert get_neighbors(post_csv(api, query_url, table, **params)) == expected
    assert assert_success(api.get(query_url.partition("/fusions")[0]))["revision"] == 1


def test_empty_object_list_is_rejected(api, query_url):
    assert_problem(
        api.post(query_url, json={"objects": []}), code="invalid_input", match="no objects"
    )


def test_wide_table_requires_table_parameter(api, query_url):
    response = post_csv(api, query_url, "id,age\nz,63\n", id="id")
    assert_problem(response, code="invalid_input", match="table=")


def test_text_in_numeric_field_is_rejected(api, query_url):
    body = {"objects": [{"elements": {"HIS": {"age": "old"}}}]}
    assert_problem(api.post(query_url, json=body), code="bad_rows", match="'old'")
