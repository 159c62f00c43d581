"""Uploads of long tables, wide tables and object lists."""

from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    create_empty_dataset,
    post_csv,
)

HEADER = "object,element,field,value"


def post_rows(api, dataset, *rows, header=HEADER, **params):
    return post_csv(api, f"{dataset}/tuples", "\n".join([header, *rows]), **params)


def fetch_objects(api, dataset):
    return {
        item["id"]: item["elements"]
        for item in assert_success(api.get(f"{dataset}/objects"))["items"]
    }


REPORT_ROWS = ["007,HIS,age,57", "7,HIS,age,NA", "007,Na,0,140", "007,Na,0,141", "007,Na,0,141"]
REPORT_OBJECTS = {"007": {"HIS": {"age": 57}, "Na": [[0, 140], [0, 141]]}, "7": {}}


def test_report_counts_rows_and_values(api, dataset):
    assert assert_success(post_rows(api, dataset, *REPORT_ROWS)) == {
        "revision": 1,
        "rows": 5,
        "stored": 3,
        "replaced": 0,
        "missing": 1,
        "suppressed": 0,
        "rejected": 0,
        "problems": [],
        "skipped": {},
    }
    assert fetch_objects(api, dataset) == REPORT_OBJECTS


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_repeated_upload_changes_nothing(api, dataset, mode):
    first = assert_success(post_rows(api, dataset, *REPORT_ROWS))
    assert assert_success(post_rows(api, dataset, *reversed(REPORT_ROWS), mode=mode)) == first | {
        "stored": 0
    }
    assert fetch_objects(api, dataset) == REPORT_OBJECTS


INITIAL_ROWS = ["p,HIS,age,57", "p,HIS,sex,M", "p,HR,0,60", "q,HR,0,70", "r,HR,0,80"]


def test_merge_mode_replaces_fields_and_adds_points(api, dataset):
    assert_success(post_rows(api, dataset, *INITIAL_ROWS))
    report = assert_success(post_rows(api, dataset, "p,HIS,age,58", "p,HR,5,61"))
    assert (report["stored"], report["replaced"]) == (2, 1)
    expected = {"HIS": {"age": 58, "sex": "M"}, "HR": [[0, 60], [5, 61]]}
    assert fetch_objects(api, dataset)["p"] == expected


def test_replace_mode_replaces_only_uploaded_series(api, dataset):
    assert_success(post_rows(api, dataset, *INITIAL_ROWS))
    assert_success(post_rows(api, dataset, "p,HIS,age,58", "p,HR,9,62", "r,HR,0,", mode="replace"))
    assert fetch_objects(api, dataset) == {
        "p": {"HIS": {"age": 58, "sex": "M"}, "HR": [[9, 62]]},
        "q": {"HR": [[0, 70]]},
        "r": {},
    }


REF_HEADER = f"{HEADER},ref"
REF_ROWS = ["p,K,0,4,lab/1", "p,K,0,4,lab/2", "p,K,1,5,lab/3"]


def test_ref_replaces_its_tuples_in_its_dataset_only(api, dataset):
    other_dataset = create_empty_dataset(api)
    for url in dataset, other_dataset:
        assert_success(post_rows(api, url, *REF_ROWS, header=REF_HEADER))
    assert fetch_objects(api, dataset) == {"p": {"K": [[0, 4], [1, 5]]}}
    assert_success(post_rows(api, dataset, "q,Na,0,140,lab/1", "p,K,1,,lab/3", header=REF_HEADER))
    assert fetch_objects(api, dataset) == {"p": {"K": [[0, 4]]}, "q": {"Na": [[0, 140]]}}
    assert assert_success(api.get(other_dataset))["tuples"] == 3


def test_deleting_ref_removes_its_tuples_once_in_its_dataset_only(api, dataset):
    other_dataset = create_empty_dataset(api)
    for url in dataset, other_dataset:
        assert_success(post_rows(api, url, "p,K,0,4,lab/2", header=REF_HEADER))
    assert assert_success(api.delete(f"{dataset}/refs/lab%2F2"))["replaced"] == 1
    assert assert_success(api.delete(f"{dataset}/refs/lab/2"))["revision"] == 2
    assert fetch_objects(api, dataset)["p"] == {}
    assert assert_success(api.get(other_dataset))["tuples"] == 1


MIXED_ROWS = ["p,HR,0,60", "q,HR,0,fast", "", "p,HR,1,inf", "p,HR,2,61,extra", "p,HR,3,62"]


def test_invalid_row_fails_upload(api, dataset):
    response = post_rows(api, dataset, *MIXED_ROWS)
    message = "^Row 3: object 'q', element 'HR': 'fast' is not a number"
    assert_problem(response, code="bad_rows", match=message)
    assert [problem["row"] for problem in response.json()["problems"]] == [3, 5, 6]
    assert assert_success(api.get(dataset))["elements"] == []


def test_dry_run_reports_outcome_and_stores_nothing(api, dataset):
    report = assert_success(post_rows(api, dataset, *MIXED_ROWS, on_error="skip", dry_run=True))
    assert (report["revision"], report["objects"], report["elements"]["HR"]["tuples"]) == (0, 1, 2)
    assert fetch_objects(api, dataset) == {}


def test_skip_stores_valid_rows(api, dataset):
    assert assert_success(post_rows(api, dataset, *MIXED_ROWS, on_error="skip"))["rejected"] == 3
    assert fetch_objects(api, dataset) == {"p": {"HR": [[0, 60], [3, 62]]}}


CODE_TABLE = "Subject ID,version,code,at\n1,9,0389,5\n1,10,I10,6\n2,10,,7\n"
CODE_MAPPING = {"object": "subject_id", "element": "=dx", "type": "=set", "field": "at"}


def test_mapping_accepts_columns_constants_and_templates(api, dataset):
    mapping = CODE_MAPPING | {"value": "={version}:{code}"}
    assert assert_success(post_csv(api, f"{dataset}/tuples", CODE_TABLE, **mapping))["missing"] == 1
    assert fetch_objects(api, dataset) == {"1": {"dx": [[5, "9:0389"], [6, "10:I10"]]}, "2": {}}


@pytest.mark.parametrize(
    ("params", "message"), [({}, "no column 'value'"), ({"value": "={"}, "unmatched brace")]
)
def test_invalid_value_mapping_is_rejected(api, dataset, params, message):
    response = post_csv(api, f"{dataset}/tuples", CODE_TABLE, **CODE_MAPPING, **params)
    assert_problem(response, code="invalid_input", match=message)


PRESSURE_ROWS = ["p,BP,sys,120,0,series", "p,BP,dia,80,0,series"]


def test_series_row_with_field_and_time_is_rejected(api, dataset):
    response = post_rows(api, dataset, *PRESSURE_ROWS, header=f"{HEADER},time,type")
    assert_problem(response, code="bad_rows", match="channel")


def test_channel_column_creates_multichannel_series(api, dataset):
    assert_success(
        post_rows(api, dataset, *PRESSURE_ROWS, header="object,element,channel,value,time,type")
    )
    assert fetch_objects(api, dataset) == {"p": {"BP": {"dia": [[0, 80]], "sys": [[0, 120]]}}}


def test_object_list_is_stored(api, dataset):
    objects = [{"id": "p", "elements": {"HR": [[0, 60]]}}, {"id": "q", "elements": {}}]
    assert assert_success(api.post(f"{dataset}/tuples", json={"objects": objects}))["rows"] == 2
    assert fetch_objects(api, dataset) == {"p": {"HR": [[0, 60]]}, "q": {}}


def test_object_list_with_duplicate_id_is_rejected(api, dataset):
    body = {"objects": [{"id": "p", "elements": {}}] * 2}
    assert_problem(api.post(f"{dataset}/tuples", json=body), code="invalid_input", match="twice")


def test_wide_table_stores_fields_and_labels(api, dataset):
    table = "id,Age,note,died\np,57,x,yes\nq,,y,\nq,,y,\n"
    assert_success(
        post_csv(api, f"{dataset}/tables/HIS", table, id="id", label="died", ignore="note")
    )
    assert fetch_objects(api, dataset) == {"p": {"HIS": {"Age": 57}, "died": "yes"}, "q": {}}


def test_header_matches_known_field_ignoring_case_and_spacing(api, dataset):
    for table in "id,Age\np,57\n", "ID, age \nr,60\n":
        assert_success(post_csv(api, f"{dataset}/tables/HIS", table, id="id"))
    assert fetch_objects(api, dataset) == {"p": {"HIS": {"Age": 57}}, "r": {"HIS": {"Age": 60}}}


@pytest.mark.parametrize(
    ("table", "params", "code", "message"),
    [
        ("id,a\np,1\np,2\n", {"id": "id"}, "bad_rows", "row 2 has this id too"),
        ("id,a\n,1\n", {"id": "id"}, "bad_rows", "id must"),
        ("id,a,a\np,1,2\n", {"id": "id"}, "invalid_input", "2 columns named 'a'"),
        ("id,a\np,1\n", {"id": "id", "label": "b"}, "invalid_input", "no column 'b'"),
        ("id,a\np,1\n", {"id": "id", "series": "a"}, "invalid_input", "needs time="),
        ("id,e\np,1\n", {"id": "id", "label": "e"}, "invalid_input", "not label"),
        ("b,30.83,0\na,58.67,4.46\n", {}, "invalid_input", "columns="),
        ('id,a\np,"open\nq,2\n', {"id": "id"}, "invalid_input", "Row 2 opens a quote"),
        ("1,M,57\n2,F,60\n", {}, "invalid_input", "columns="),
        ("A11 6 A34 1169\nA12 48 A32 5951\n", {}, "invalid_input", "columns="),
        ("", {}, "invalid_input", "empty"),
    ],
)
def test_invalid_wide_table_is_rejected(api, dataset, table, params, code, message):
    assert_problem(post_csv(api, f"{dataset}/tables/e", table, **params), code=code, match=message)


def test_ignore_drops_all_columns_with_that_name(api, dataset):
    table = "id,a,b,c,d,e,f,x,x,,\np,1,,,,,,2,3,4,5\n"
    assert_success(post_csv(api, f"{dataset}/tables/e", table, id="id", ignore=["x", ""]))
    assert fetch_objects(api, dataset) == {"p": {"e": {"a": 1}}}


def test_table_without_id_uses_row_numbers(api, dataset):
    for _ in range(2):
        report = assert_success(
            post_csv(api, f"{dataset}/tables/e", "b,1.5\n\na,2\n", columns="x,y")
        )
        assert report["revision"] == 1
    assert fetch_objects(api, dataset) == {
        "1": {"e": {"x": "b", "y": 1.5}},
        "2": {"e": {"x": "a", "y": 2}},
    }


def test_table_without_id_cannot_change_nonempty_dataset(api, dataset):
    url = f"{dataset}/tables/e"
    assert_success(post_csv(api, url, "x,y\nb,1.5\n"))
    assert_problem(post_csv(api, url, "x,y\nc,3\n"), 409, code="conflict", match="id=")


def test_visit_table_gives_series_and_first_visit_fields(api, dataset):
    table = "id,day,PSA,age,end\np,15/03/2024,9,58,b\np,01/02/2024,13.2,57,a\nq,01/02/2024,,60,c\n"
    assert_success(
        post_csv(
            api, f"{dataset}/tables/HIS", table, id="id", time="day", series="PSA", label="end"
        )
    )
    assert fetch_objects(api, dataset) == {
        "p": {"HIS": {"age": 57}, "PSA": [["2024-02-01", 13.2], ["2024-03-15", 9]], "end": "a"},
        "q": {"HIS": {"age": 60}, "end": "c"},
    }


VISIT_ROWS = ["p,2024-02-01,57,,", "p,2024-02-01,,,a", "p,2025-03-15,58,T4,b"]


def post_visits(api, dataset, *rows, **params):
    table = "\n".join(["id,day,age,stage,end", *rows])
    params |= {"id": "id", "time": "day", "label": "end"}
    return assert_success(post_csv(api, f"{dataset}/tables/HIS", table, **params))


@pytest.mark.parametrize(
    "files", [[VISIT_ROWS], *([[row] for row in order] for order in permutations(VISIT_ROWS))]
)
def test_first_visit_is_independent_of_file_split_and_order(api, dataset, files):
    for rows in files:
        post_visits(api, dataset, *rows)
    expected = {"p": {"HIS": {"day": "2024-02-01", "age": 57}, "end": "a"}}
    assert fetch_objects(api, dataset) == expected


def test_later_visit_is_skipped(api, dataset):
    revision = post_visits(api, dataset, *VISIT_ROWS)["revision"]
    report = post_visits(api, dataset, VISIT_ROWS[2])
    assert (report["revision"], report["skipped"]) == (revision, {"not the earliest visit": 1})


def test_first_visit_can_be_corrected(api, dataset):
    post_visits(api, dataset, *VISIT_ROWS)
    post_visits(api, dataset, "p,2024-02-01,56,,a")
    assert fetch_objects(api, dataset)["p"]["HIS"]["age"] == 56


def test_replace_mode_overrides_first_visit(api, dataset):
    post_visits(api, dataset, *VISIT_ROWS)
    post_visits(api, dataset, "p,2024-06-01,,T2,c", mode="replace")
    expected = {"HIS": {"day": "2024-06-01", "stage": "T2"}, "end": "c"}
    assert fetch_objects(api, dataset)["p"] == expected


def test_numeric_visit_time_among_dates_is_rejected(api, dataset):
    table = "id,day,age\np,2024-02-01,57\np,0,99\nq,2024-02-01,60\n"
    report = assert_success(
        post_csv(api, f"{dataset}/tables/HIS", table, id="id", time="day", on_error="skip")
    )
    assert [problem["row"] for problem in report["problems"]] == [3]
    assert fetch_objects(api, dataset)["p"]["HIS"]["age"] == 57


@pytest.mark.parametrize("series", [[], ["PSA"]])
def test_numeric_visit_time_after_stored_dates_is_rejected(api, dataset, series):
    url, params = f"{dataset}/tables/HIS", {"id": "id", "time": "day", "series": series}
    assert_success(post_csv(api, url, "id,day,age,PSA\np,2024-02-01,57,9\n", **params))
    report = assert_success(
        post_csv(api, url, "id,day,age,PSA\np,45700,58,8\n", on_error="skip", **params)
    )
    assert (report["revision"], report["rejected"]) == (1, 1)
    assert "not a date" in report["problems"][0]["detail"]


def test_visit_table_can_have_only_series(api, dataset):
    assert_success(
        post_csv(api, f"{dataset}/tables/HIS", "id,t,HR\np,1,60\n", id="id", time="t", series="HR")
    )
    assert fetch_objects(api, dataset) == {"p": {"HR": [[1, 60]]}}


def test_concurrent_uploads_are_serialized(api, dataset):
    def upload_object(index):
        rows = ["all,HR,0,60", f"all,HR,{index + 1},61", f"p{index},HR,0,60"]
        return assert_success(post_rows(api, dataset, *rows))["revision"]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(upload_object, range(6))) == [1, 2, 3, 4, 5, 6]
    view = assert_success(api.get(dataset))
    assert (view["objects"], view["tuples"], view["elements"][0]["objects"]) == (7, 13, 7)


def test_preview_returns_header_and_text_cells(api, dataset):
    preview = assert_success(post_csv(api, f"{dataset}/preview", "Export\n\nid;a\n007;1,5\n"))
    assert preview == {"columns": ["id", "a"], "rows": 1, "sample": [["007", "1,5"]]}


def test_error_advice_replaces_serial_dates_with_dates(api, dataset):
    url, table = f"{dataset}/tables/HIS", "id,seen\na,2024-02-02\n"
    assert_success(post_csv(api, url, "id,seen\na,45324\n", id="id"))
    assert_problem(post_csv(api, url, table, id="id"), code="bad_rows", match="date.*on_error=skip")
    declaration = {"type": "structured", "fields": {"seen": {"kind": "date"}}}
    assert_success(api.put(f"{dataset}/elements/HIS?on_error=skip", json=declaration))
    assert_success(post_csv(api, url, table, id="id"))
    assert assert_success(api.get(f"{dataset}/objects/a"))["elements"] == {
        "HIS": {"seen": "2024-02-02"}
    }
