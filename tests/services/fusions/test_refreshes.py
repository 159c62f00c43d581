"""Keeping a fusion current: `base`, drift and `follow`."""

import numpy as np
import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    fetch_result,
    post_csv,
)
from tests.support.datasets import to_csv
from tests.support.datasets.randomized import HEADER, SMALL_TABLE, generate_random_objects
from tests.support.servers import run_server_thread, wait_until

BASE_SPEC = {"elements": {"s": {"band": 2}}, "only": ["s", "r"], "objects": ["b", "a"]}


@pytest.mark.parametrize("store", ["all", "fused", "neighbors", "none"])
def test_refresh_uses_scales_of_base(api, dataset, store):
    objects = generate_random_objects(6, 30, missing=0)
    assert_success(post_csv(api, f"{dataset}/tuples", to_csv(objects)))
    base = compute_resource(
        api, dataset, "fusions", name="cohort", store=store, weights={"plain": 2}
    )
    objects |= {"o3": objects["o4"] | {"plain": [[0, 0.5]]}, "new": {"plain": [[0, 2.5]]}}
    for id_ in ("o3", "new"):
        assert_success(api.put(f"{dataset}/objects/{id_}", json={"elements": objects[id_]}))
    refresh = compute_resource(api, dataset, "fusions", base="cohort", store=store)
    ids = sorted(objects)
    members = [{"id": id_, "elements": objects[id_]} for id_ in ids]
    pairs = [[a, b] for a in members for b in members]
    expected = [
        r["fm"]
        for r in assert_success(api.post(f"{base}/distances", json={"pairs": pairs}))["results"]
    ]
    assert_success(api.delete(base))
    np.testing.assert_array_equal(
        fetch_matrix(api, refresh).ravel(), np.array(expected, np.float32)
    )
    drift = assert_success(api.get(refresh))["result"]["drift"]
    assert (drift["changed"], drift["refit"]) == (2, False)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"preset": "paper"}, "must equal the base fusion's value"),
        ({"elements": {"s": {"band": 3}}}, "`elements` must equal the base fusion's value"),
        ({"objects": ["a"]}, "`objects` must equal the base fusion's value"),
        ({"weights": {"s": 0}}, "with a base, 's' can be neither added nor dropped"),
        ({"weights": {"x": 0}}, "with a base, 'x' can be neither added nor dropped"),
    ],
)
def test_refresh_rejects_options_that_affect_scales(api, small_dataset, change, cause):
    compute_resource(api, small_dataset, "fusions", name="first", **BASE_SPEC)
    response = api.post(f"{small_dataset}/fusions", json={"base": "first", **change})
    assert_problem(response, code="invalid_input", match=cause)


def test_refresh_accepts_spec_of_its_base(api, small_dataset):
    resolved_spec = assert_success(
        api.get(compute_resource(api, small_dataset, "fusions", name="first", **BASE_SPEC))
    )["spec"]
    specs = ({}, BASE_SPEC, resolved_spec)
    assert (
        len(
            {
                compute_resource(api, small_dataset, "fusions", **spec | {"base": "first"})
                for spec in specs
            }
        )
        == 1
    )


def test_refresh_adds_labels_without_changing_distances(api, small_dataset):
    first = compute_resource(api, small_dataset, "fusions", name="first", time={"to": 60})
    rows = "a,cured,label,,no\nb,cured,label,,no\nc,cured,label,,yes\nb,s,series,99,5"
    assert_success(
        post_csv(api, f"{small_dataset}/tuples", f"object,element,type,field,value\n{rows}")
    )
    refresh = compute_resource(api, small_dataset, "fusions", base="first")
    assert assert_success(api.get(refresh))["result"]["drift"]["changed"] == 0
    np.testing.assert_array_equal(fetch_matrix(api, refresh), fetch_matrix(api, first))
    neighbors = assert_success(api.get(f"{refresh}/neighbors?object=a&where=cured=yes"))[
        "neighbors"
    ]
    assert [neighbor["id"] for neighbor in neighbors] == ["c"]


def test_refresh_applies_later_declaration_to_new_objects(api, small_dataset):
    compute_resource(api, small_dataset, "fusions", name="first")
    assert_success(
        api.put(f"{small_dataset}/elements/r", json={"type": "structured", "missing": [50]})
    )
    refresh = compute_resource(api, small_dataset, "fusions", base="first")
    assert assert_success(api.get(refresh))["result"]["drift"]["changed"] == 1
    pairs = [["a", "b"], ["a", {"elements": {"r": {"age": 50}}}]]
    results = assert_success(api.post(f"{refresh}/distances", json={"pairs": pairs}))["results"]
    assert [result["elements"]["r"] for result in results] == [None, None]


def test_refresh_rejects_changed_unit(api, small_dataset):
    assert_success(api.put(f"{small_dataset}/elements/s", json={"type": "series", "unit": "g/L"}))
    compute_resource(api, small_dataset, "fusions", name="first")
    assert_success(api.put(f"{small_dataset}/elements/s", json={"type": "series", "unit": "mg/L"}))
    response = api.post(f"{small_dataset}/fusions", json={"base": "first"})
    assert_problem(response, code="invalid_input", match="unit of 's' has changed from g/L to mg/L")


def test_refresh_rejects_changed_type(api, small_dataset):
    compute_resource(api, small_dataset, "fusions", name="first")
    assert_success(api.delete(f"{small_dataset}/elements/s"))
    assert_success(post_csv(api, f"{small_dataset}/tuples", HEADER + "a,s,color,red"))
    response = api.post(f"{small_dataset}/fusions", json={"base": "first"})
    assert_problem(response, code="invalid_input", match="type of 's' has changed from series")


def test_refresh_rejects_partial_weights_over_learned_ones(api, small_dataset):
    assert_success(
        post_csv(
            api, f"{small_dataset}/tuples", "object,element,type,value\na,y,label,0\nb,y,label,1"
        )
    )
    compute_resource(api, small_dataset, "fusions", name="first", learn_weights="y")
    response = api.post(f"{small_dataset}/fusions", json={"base": "first", "weights": {"s": 2}})
    assert_problem(response, code="invalid_input", match=r"has learned weights.*Missing: \['r'\]")


def test_drift_reports_deleted_element(api, small_dataset):
    compute_resource(api, small_dataset, "fusions", name="now")
    assert_success(api.delete(f"{small_dataset}/elements/s"))
    assert "'s' no longer has values." in refresh_drift(api, small_dataset)["reasons"]


def test_field_with_changed_kind_is_measured_and_reported(api, dataset):
    assert_success(
        post_csv(api, f"{dataset}/tuples", HEADER + "a,r,falls,0\nb,r,falls,1\nc,r,falls,1")
    )
    compute_resource(api, dataset, "fusions", name="first", preset="paper")
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "d,r,falls,5\nd,r,bmi,30"))
    refresh = compute_resource(api, dataset, "fusions", base="first")
    assert fetch_matrix(api, refresh)[3].tolist() == [1, 1, 1, 0]
    (reason,) = assert_success(api.get(refresh))["result"]["drift"]["reasons"]
    assert "bmi, falls" in reason


def test_refresh_retains_same_unmeasured_elements_as_new_fit(api, small_dataset):
    spec = {"only": ["s"], "time": {"to": 60}}
    compute_resource(api, small_dataset, "fusions", name="first", **spec)
    assert_success(api.delete(f"{small_dataset}/elements/died"))
    assert_success(
        post_csv(
            api,
            f"{small_dataset}/tuples",
            HEADER + "b,stay,days,2\nc,stay,days,9\na,died,2020-01-01,3",
        )
    )
    for options in (spec, {"base": "first"}):
        fusion = compute_resource(api, small_dataset, "fusions", **options)
        url = f"{fusion}/neighbors?object=a&where="
        assert [
            neighbor["id"] for neighbor in assert_success(api.get(url + "stay.days>5"))["neighbors"]
        ] == ["c"]
        assert_problem(api.get(url + "died=no"), code="invalid_input", match="'died'")


def test_refresh_recounts_untimed_codes(api, small_dataset):
    def upload_rows(rows):
        assert_success(
            post_csv(api, f"{small_dataset}/tuples", f"object,element,type,field,value\n{rows}")
        )

    def get_untimed_counts(**spec):
        fusion = compute_resource(api, small_dataset, "fusions", name="now", **spec)
        return fetch_result(api, fusion)["left_out"]["untimed"]

    upload_rows("a,dx,set,1,I10\na,dx,set,,E11\nb,dx,set,,E11")
    assert get_untimed_counts(time={"to": 60}) == {"dx": 2}
    upload_rows("b,dx,set,,I10\nc,dx,set,,I10")
    assert get_untimed_counts(base="now") == {"dx": 4}
    assert_success(api.delete(f"{small_dataset}/objects/b"))
    assert get_untimed_counts(base="now") == {"dx": 2}


def refresh_drift(api, dataset, rows=(), **params):
    """Upload `rows`, refresh the fusion named `now`, and return its drift."""
    if rows:
        assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "\n".join(rows), **params))
    return fetch_result(api, compute_resource(api, dataset, "fusions", base="now", name="now"))[
        "drift"
    ]


@pytest.mark.parametrize("other_count", [0, 2000])
def test_drift_is_reported_for_rare_element(api, dataset, other_count):
    values = np.random.default_rng(0).normal(size=130)
    rows = [f"o{n},s,0,{value + 9 * (n >= 100)}" for n, value in enumerate(values)]
    other_rows = [f"other{n},common,0,{n % 7}" for n in range(other_count)]
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "\n".join(rows[:100] + other_rows)))
    compute_resource(api, dataset, "fusions", name="now")
    assert refresh_drift(api, dataset)["shifts"]["s"] == 0
    drift = refresh_drift(api, dataset, [*rows[100:], "o1,fresh,0,1"])
    assert drift["refit"]
    assert drift["shifts"]["s"] > 0.2
    assert "'fresh' is new" in drift["reasons"][1]


def test_drift_counts_each_changed_or_erased_object_once(api, dataset):
    assert_success(
        post_csv(api, f"{dataset}/tuples", HEADER + "\n".join(f"o{n},s,0,{n}" for n in range(8)))
    )
    compute_resource(api, dataset, "fusions", name="now")
    for time in range(1, 4):
        drift = refresh_drift(api, dataset, [f"o0,s,{time},0", f"new,s,{time},0"])
        assert (drift["changed"], drift["refit"]) == (2, False)
    assert_success(api.delete(f"{dataset}/objects/new"))
    assert refresh_drift(api, dataset)["changed"] == 1
    for id_ in ("o0", "o1"):
        assert_success(api.delete(f"{dataset}/objects/{id_}"))
    assert refresh_drift(api, dataset)["changed"] == 2
    assert_success(api.delete(f"{dataset}/objects/o2"))
    drift = refresh_drift(api, dataset)
    assert drift["reasons"] == ["3 objects have come, gone or changed, in a cohort of 5."]


def test_drift_reports_element_that_crosses_min_coverage(api, dataset):
    rows = [f"o{n},s,0,{n}" for n in range(6)] + [f"o{n},t,0,{n}" for n in range(3)]
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "\n".join([*rows, "o0,rare,0,1"])))
    compute_resource(api, dataset, "fusions", name="now", min_coverage=0.5, time={"to": 5})
    assert refresh_drift(api, dataset, ["o1,rare,0,2", "o2,rare,9,2"])["reasons"] == []
    assert refresh_drift(api, dataset, ["o2,rare,0,3", "o6,rare,0,3"])["reasons"] == [
        "'rare' has reached `min_coverage`, and takes no part.",
        "'t' has fallen below `min_coverage`.",
    ]


def test_drift_ignores_labels_and_sparse_elements(api, dataset):
    rows = [f"o{n},s,0,{n}" for n in range(4)]
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "\n".join([*rows, "o0,rare,0,1"])))
    compute_resource(api, dataset, "fusions", name="now", min_coverage=0.5)
    assert_success(api.delete(f"{dataset}/elements/rare"))
    assert_success(api.put(f"{dataset}/elements/rare", json={"type": "label"}))
    assert refresh_drift(api, dataset, ["o0,rare,,x", "o1,rare,,y", "o0,few,0,1"])["reasons"] == []
    assert fetch_result(api, f"{dataset}/fusions/now")["left_out"]["sparse_elements"] == ["few"]
    assert refresh_drift(api, dataset, ["o1,few,0,1"])["reasons"] == [
        "'few' is new, and takes no part."
    ]


def test_follow_keeps_name_current_and_deletes_old_refreshes(tmp_path):
    with run_server_thread(data=tmp_path, follow_seconds=0, housekeeping_seconds=0.05) as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", SMALL_TABLE))
        first = compute_resource(api, dataset, "fusions", name="live", follow=True)

        def is_current():
            return not assert_success(api.get(f"{dataset}/fusions/live"))["stale"]

        for index in range(4):
            assert_success(post_csv(api, f"{dataset}/tuples", HEADER + f"new{index},s,0,2"))
            wait_until(is_current)
        assert len(assert_success(api.get(f"{dataset}/fusions/live/objects"))["ids"]) == 7
        wait_until(
            lambda: (
                is_current() and len(assert_success(api.get(f"{dataset}/fusions"))["items"]) == 3
            )
        )
        assert_success(api.get(first))


def test_rejected_refresh_does_not_block_other_names(tmp_path):
    with run_server_thread(data=tmp_path, follow_seconds=0, housekeeping_seconds=0.05) as api:
        dataset = create_empty_dataset(api)
        assert_success(api.put(f"{dataset}/elements/s", json={"type": "series", "unit": "g/L"}))
        assert_success(post_csv(api, f"{dataset}/tuples", SMALL_TABLE))
        for name in ("s", "r"):
            compute_resource(api, dataset, "fusions", name=name, only=[name], follow=True)
        assert_success(api.put(f"{dataset}/elements/s", json={"type": "series", "unit": "mg/L"}))
        wait_until(lambda: not assert_success(api.get(f"{dataset}/fusions/r"))["stale"])
        assert assert_success(api.get(f"{dataset}/fusions/s"))["stale"]
