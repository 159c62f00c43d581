"""Date fields under an index, and the untimed values that a window cannot cut."""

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

WINDOW = {"index": "record.diagnosed", "to": "P30D"}
PATIENTS = """id,born,diagnosed
at40,1950-01-01,1990-01-01
at60,1950-01-01,2010-01-01
at60later,1970-01-01,2030-01-01
at70,1930-06-01,2000-06-01
"""


def upload_records(api, dataset, table, element="record", **params):
    assert_success(post_csv(api, f"{dataset}/tables/{element}", table, id="id", **params))


def get_pair(api, fusion, a, b):
    return assert_success(api.get(f"{fusion}/distance", params={"a": a, "b": b}))


def query_nearest(api, fusion, record, **params):
    body = {"objects": [{"id": "new", "elements": {"record": record}}]}
    return assert_success(api.post(f"{fusion}/query", json=body, params=params))["results"][0][
        "neighbors"
    ]


@pytest.fixture
def fusion(api, dataset):
    upload_records(api, dataset, PATIENTS)
    return compute_resource(api, dataset, "fusions", name="indexed", time=WINDOW)


def test_birth_date_is_compared_as_the_age_at_the_index(api, fusion):
    ages = create_empty_dataset(api)
    upload_records(api, ages, "id,days\nat40,14610\nat60,21915\nat60later,21915\nat70,25568")
    expected = compute_resource(api, ages, "fusions")
    for name in ("fm", "expected", "ufm"):
        np.testing.assert_allclose(
            fetch_matrix(api, fusion, name), fetch_matrix(api, expected, name), atol=1e-6
        )


def test_absolute_dates_can_be_requested(api, dataset, fusion):
    options = {"record": {"weights": {"diagnosed": 0}}}
    spec = {"time": WINDOW, "date_fields": "absolute", "elements": options}
    assert (
        get_pair(api, compute_resource(api, dataset, "fusions", **spec), "at40", "at60")["fm"] == 0
    )


def test_new_object_is_measured_from_its_own_index(api, fusion):
    nearest = query_nearest(api, fusion, {"born": "1982-01-01", "diagnosed": "2022-01-01"})[0]
    assert (nearest["id"], nearest["fm"]) == ("at40", 0)


def test_refresh_applies_corrected_index(api, dataset, fusion):
    upload_records(api, dataset, "id,diagnosed\nat40,2010-01-01")
    refresh = compute_resource(api, dataset, "fusions", base="indexed")
    assert get_pair(api, refresh, "at40", "at60")["fm"] == 0
    assert fetch_result(api, refresh)["drift"]["reasons"] == []


def test_record_with_only_index_date_has_no_neighbors(api, fusion):
    assert query_nearest(api, fusion, {"diagnosed": "2022-01-01"}) == []


def test_element_with_the_index_alone_changes_no_distance(api, dataset, fusion):
    visits = "\n".join(",".join(line.split(",")[::2]) for line in PATIENTS.splitlines())
    upload_records(api, dataset, visits, "visit")
    options = {"record": {"weights": {"diagnosed": 0}}}
    window = WINDOW | {"index": "visit.diagnosed"}
    with_visit = compute_resource(api, dataset, "fusions", time=window, elements=options)
    for name in ("expected", "ufm"):
        np.testing.assert_allclose(
            fetch_matrix(api, with_visit, name), fetch_matrix(api, fusion, name), atol=1e-6
        )


def test_conditions_still_read_calendar_dates(api, fusion):
    params = {"object": "at40", "where": ["record.diagnosed>2005-01-01", "record.born<1960-01-01"]}
    neighbors = assert_success(api.get(f"{fusion}/neighbors", params=params))["neighbors"]
    assert [neighbor["id"] for neighbor in neighbors] == ["at60"]


def test_date_after_the_window_changes_no_distance(api, dataset, fusion):
    upload_records(api, dataset, "id,died\nat40,1990-03-01\nat60,2015-01-01")
    options = {"record": {"weights": {"died": 2}}}
    with_deaths = compute_resource(api, dataset, "fusions", time=WINDOW, elements=options)
    for name in ("expected", "ufm"):
        np.testing.assert_array_equal(
            fetch_matrix(api, with_deaths, name), fetch_matrix(api, fusion, name)
        )


def test_query_up_to_an_earlier_time_drops_later_dates(api, dataset, fusion):
    upload_records(api, dataset, "id,surgery\nat40,1990-01-20\nat60,2010-01-10")
    with_surgery = compute_resource(api, dataset, "fusions", time=WINDOW)
    record = {"born": "1950-01-01", "diagnosed": "1990-01-01", "surgery": "1990-01-10"}
    assert query_nearest(api, with_surgery, record)[0]["fm"] > 0
    assert query_nearest(api, with_surgery, record, to="P5D")[0]["fm"] == 0


@pytest.mark.parametrize(("label", "low", "high"), [("is_old", 0.95, 1), ("is_dead", 0.3, 0.7)])
def test_classifier_reads_ages_and_no_later_dates(api, dataset, label, low, high):
    random = np.random.default_rng(0)
    rows = ["id,born,diagnosed,died,is_old,is_dead"]
    for index in range(120):
        year, age, is_dead = random.integers([1900, 50, 0], [2100, 70, 2])
        died = f"{year + 1}-01-01" if is_dead else ""
        rows.append(f"p{index},{year - age}-01-01,{year}-01-01,{died},{int(age >= 60)},{is_dead}")
    upload_records(api, dataset, "\n".join(rows), label=["is_old", "is_dead"])
    compute_resource(api, dataset, "fusions", name="indexed", time=WINDOW)
    classifier = compute_resource(
        api, dataset, "classifiers", fusion="indexed", label=label, folds=3
    )
    assert low <= fetch_result(api, classifier)["evaluation"]["auroc"] <= high


def test_uncut_counts_untimed_measured_values(api, dataset):
    table = """object,element,type,field,value
a,record,structured,sex,f
b,record,structured,sex,m
a,record,structured,outcome,good
a,scan,vector,,1 2
b,scan,vector,3,1 3
a,timed,vector,3,1 3
a,kept,set,,x
a,dropped,set,,x
a,unweighted,vector,,1 2
a,hr,series,1,60
"""
    assert_success(post_csv(api, f"{dataset}/tuples", table, type="type"))
    spec = {"weights": {"unweighted": 0}, "elements": {"record": {"weights": {"outcome": 0}}}}
    assert fetch_result(api, compute_resource(api, dataset, "fusions", **spec))["uncut"] == {}
    fusion = compute_resource(
        api, dataset, "fusions", name="cut", time={"to": 5, "keep": ["kept"]}, **spec
    )
    assert fetch_result(api, fusion)["uncut"] == {"kept": 1, "record.sex": 2, "scan": 1}

    assert_success(post_csv(api, f"{dataset}/tuples", "object,element,value\nc,timed,2 2"))
    refresh = compute_resource(api, dataset, "fusions", base="cut")
    assert fetch_result(api, refresh)["uncut"] == {
        "kept": 1,
        "record.sex": 2,
        "scan": 1,
        "timed": 1,
    }


@pytest.mark.parametrize(("field", "value"), [("to", "2010-01-01"), ("from", "P2X"), ("to", [])])
def test_invalid_window_bound_is_rejected(api, dataset, field, value):
    response = api.post(f"{dataset}/fusions", json={"time": {field: value}})
    cause = (
        f"time.{field}: Value error, expected a number, or a duration such as PT48H "
        "if the window has an `index`$"
    )
    assert_problem(response, code="invalid_input", match=cause)


def test_uncut_counts_the_untimed_dates_that_are_not_after_the_window(api, dataset):
    table = """id,diagnosed,discharged
before,2000-01-01,1999-01-01
inside,2000-01-01,2000-01-05
after,2000-01-01,2001-01-01
"""
    assert_success(post_csv(api, f"{dataset}/tables/record", table, id="id"))
    fusion = compute_resource(api, dataset, "fusions", time=WINDOW)
    assert fetch_result(api, fusion)["uncut"] == {"record.discharged": 2}
