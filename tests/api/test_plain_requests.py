"""Requests as a shell script sends them, and specs that are rejected before a job starts."""

import pytest

from tests.support.api_requests import assert_problem, assert_success, post_csv

STAYS = """id,age,start,died
a,50,2020-01-01,no
b,60,2020-02-01,no
c,70,,yes
"""


@pytest.fixture(
    params=[None, "application/x-www-form-urlencoded", "text/plain", "Application/JSON"]
)
def headers(request):
    return {"content-type": request.param} if request.param else {}


def test_json_route_accepts_any_content_type(api, dataset, headers):
    url = f"{dataset}/objects/a"
    assert_success(api.put(url, content='{"elements": {"HIS": {"age": 57}}}', headers=headers))
    assert assert_success(api.get(url))["elements"] == {"HIS": {"age": 57}}


def test_json_route_rejects_form_body(api, dataset, headers):
    response = api.put(f"{dataset}/objects/a", content="age=57", headers=headers)
    assert_problem(response, code="invalid_input", match="not valid JSON")


def test_unit_aliases_require_unit(api, dataset):
    response = api.put(f"{dataset}/elements/Na", json={"type": "series", "unit_aliases": ["mEq/L"]})
    assert_problem(response, code="invalid_input", match="unit_aliases.*unit")


def test_unit_alias_needs_no_conversion(api, dataset):
    declaration = {"type": "series", "unit": "mmol/L", "unit_aliases": ["mEq/L"]}
    assert_success(api.put(f"{dataset}/elements/Na", json=declaration))
    assert_success(
        post_csv(api, f"{dataset}/tuples", "object,element,field,value,unit\na,Na,0,140,mEq/L\n")
    )
    assert assert_success(api.get(f"{dataset}/objects/a"))["elements"] == {"Na": [[0, 140]]}


@pytest.mark.parametrize(
    "spec", [{"objects": ["a", "b"]}, {"time": {"index": "stay.start", "to": "PT48H"}}]
)
def test_weights_are_not_learned_from_one_class(api, dataset, spec):
    assert_success(post_csv(api, f"{dataset}/tables/stay", STAYS, id="id", label="died"))
    url, base_spec = f"{dataset}/fusions", {"learn_weights": "died"}
    assert_problem(api.post(url, json=base_spec | spec), code="invalid_input", match="classes.* 1")
    assert assert_success(api.get(url))["items"] == []
    assert (
        assert_success(api.post(url, json=base_spec, params={"dry_run": True}))["refusal"] is None
    )
