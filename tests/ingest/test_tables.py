"""Table formats and dialects, and the errors for ambiguous or damaged files."""

import csv
import gzip
import io
import json
import unicodedata
from datetime import date

import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simfuse.ingest import decoding
from simfuse.ingest.tables import XLSX_MEDIA_TYPE, delimited
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    create_empty_dataset,
    post_csv,
)

STANDARD_CSV = """id,town,weight,income,admitted
007,Köln,66.5,1250.75,2024-02-13
p2,"Bath, Spa",,23000,2024-03-01
p3,Köln,-0.25,980,2023-12-25
"""
GERMAN_CSV = """id;town;weight;income;admitted
007;Köln;66,5;1.250,75;13.02.2024
p2;Bath, Spa;-;23.000;01.03.2024
p3;Köln;-0,25;980;25.12.2023
"""
ROWS = [
    ["007", "Köln", 66.5, 1250.75, date(2024, 2, 13)],
    ["p2", "Bath, Spa", None, 23000, date(2024, 3, 1)],
    ["p3", "Köln", -0.25, 980, date(2023, 12, 25)],
]
COLUMN_NAMES = STANDARD_CSV.partition("\n")[0].split(",")
RECORDS = json.loads(
    json.dumps([dict(zip(COLUMN_NAMES, row, strict=True)) for row in ROWS], default=str)
)
EXPECTED = {
    record["id"]: {
        name: value for name, value in record.items() if name != "id" and value is not None
    }
    for record in RECORDS
}


def build_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def build_parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def post_table(api, dataset, body, media_type="text/csv", **params):
    params, headers = {"id": "id", **params}, {"Content-Type": media_type}
    return api.post(f"{dataset}/tables/e", content=body, params=params, headers=headers)


def fetch_values(api, dataset):
    return {
        item["id"]: item["value"]
        for item in assert_success(api.get(f"{dataset}/elements/e/values"))["items"]
    }


FILE_VARIANTS = {
    "bom and crlf": STANDARD_CSV.replace("\n", "\r\n").encode("utf_8_sig"),
    "cr": STANDARD_CSV.replace("\n", "\r"),
    "utf-16 and tabs": GERMAN_CSV.replace(";", "\t").encode("utf_16"),
    "cp1252 and decimal commas": GERMAN_CSV.encode("cp1252"),
    "stated separator": "sep=;\n" + GERMAN_CSV,
    "titles and empty rows": "Ward 3,,,,\nExported:,2024-05-01\n\n" + STANDARD_CSV + ",,,,\n  \n",
    "padding": STANDARD_CSV.replace("id,", " ID ,").replace(",2", ", 2").replace("007", "007 "),
    "joined files": STANDARD_CSV + "\ufeff" + STANDARD_CSV,
    "index column": "".join(
        f"{index or ''},{row}\n" for index, row in enumerate(STANDARD_CSV.splitlines())
    ),
    "month first": STANDARD_CSV.replace("2024-02-13", "2/13/24").replace("2024-03-01", "3/1/24"),
    "look-alikes": unicodedata.normalize("NFD", STANDARD_CSV)
    .replace(" ", "\u00a0")
    .replace("66", "\uff16\uff16"),
    "failed formula": STANDARD_CSV.replace(",,", ",#DIV/0!,"),
    "gzip": gzip.compress(STANDARD_CSV.encode()),
    "ndjson": "\n\n".join(map(json.dumps, RECORDS)),
    "json": json.dumps(RECORDS),
    "parquet": build_parquet(pl.DataFrame(ROWS, schema=COLUMN_NAMES, orient="row")),
    "xlsx": build_workbook(
        notes=[["Read me"]],
        data=[[], [None, "Ward 3"], *([None, *row] for row in [COLUMN_NAMES, *ROWS])],
    ),
}


@pytest.mark.parametrize("form", FILE_VARIANTS)
def test_file_variants_give_equal_objects(api, dataset, form):
    assert (
        assert_success(post_table(api, dataset, FILE_VARIANTS[form], "application/octet-stream"))[
            "rejected"
        ]
        == 0
    )
    assert fetch_values(api, dataset) == EXPECTED


@pytest.mark.parametrize(
    "body", [STANDARD_CSV, STANDARD_CSV.replace("Bath, Spa", "Bath,\n\nSpa"), GERMAN_CSV]
)
def test_parsing_is_independent_of_block_size(api, dataset, monkeypatch, body):
    assert_success(post_table(api, dataset, body))
    monkeypatch.setattr(decoding, "CHARACTERS_IN_BLOCK", 1)
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", len(COLUMN_NAMES) + 30)
    report = assert_success(post_table(api, dataset, body))
    assert (report["revision"], report["rows"]) == (1, 3)
    assert_problem(post_table(api, dataset, body + "p4\n"), code="bad_rows", match="^Row 5:")


@pytest.mark.parametrize(
    ("town", "encoding"),
    [("\u75f4\u6838\u84df\u5e76", "utf_8"), ("\u20ac", "cp1252"), ("5'11\"", "utf_8")],
)
def test_encoding_is_detected(api, dataset, town, encoding):
    assert_success(
        post_table(
            api, dataset, f"id,town\np,Ren\u00e9e \u00c5sa\nq,{town}\nr,{town}\n".encode(encoding)
        )
    )
    assert [value["town"] for value in fetch_values(api, dataset).values()] == [
        "Ren\u00e9e \u00c5sa",
        town,
        town,
    ]


@pytest.mark.parametrize(
    ("table", "code", "message", "params", "expected"),
    [
        ("id,x\np,01/02/2024\n", "bad_rows", "dates=dmy", {"dates": "dmy"}, "2024-02-01"),
        ("id;x\np;1,234\n", "bad_rows", "decimal=", {"decimal": ","}, 1.234),
        ('id,x,codes\np,1.234,"1,2"\n', "bad_rows", "decimal=", {"decimal": "."}, 1.234),
        ("id;x\np;1.234\nq;980\n", "bad_rows", "decimal=", {"decimal": ","}, 1234),
        ("p 5\nq 6\n", "invalid_input", "columns=", {"columns": "id,x"}, 5),
        ("id,x\np,1\nq,2\nTotal,3\n", "bad_rows", "totals", {"on_error": "skip"}, 1),
        ("id,x,y\np,1,2\nq,2\n", "bad_rows", "2 of the header's 3", {"on_error": "skip"}, 1),
        (
            build_workbook(a=[["id", "x"], ["p", 1]], b=[["id", "x"], ["p", 2]]),
            "invalid_input",
            "sheet=",
            {"sheet": "b"},
            2,
        ),
    ],
    ids=range(8),
)
def test_error_names_parameter_that_resolves_it(
    api, dataset, table, code, message, params, expected
):
    assert_problem(post_table(api, dataset, table), code=code, match=message)
    assert_success(post_table(api, dataset, table, **params))
    assert fetch_values(api, dataset)["p"]["x"] == expected


@pytest.mark.parametrize(
    ("body", "media_type", "message"),
    [
        (STANDARD_CSV, "multipart/form-data", "as the body"),
        (b"\xd0\xcf\x11\xe0" + bytes(60), "application/vnd.ms-excel", "xlsx or CSV"),
    ],
    ids=["multipart", "xls"],
)
def test_unsupported_format_is_rejected(api, dataset, body, media_type, message):
    response = post_table(api, dataset, body, media_type)
    assert_problem(response, 415, code="unsupported_media_type", match=message)


@pytest.mark.parametrize(
    ("body", "media_type", "message"),
    [
        (FILE_VARIANTS["gzip"][:-9], "text/csv", "gzip"),
        (FILE_VARIANTS["xlsx"][:-99], XLSX_MEDIA_TYPE, "xlsx"),
        (FILE_VARIANTS["parquet"][:-99], "application/vnd.apache.parquet", "Parquet"),
        (build_parquet(pl.DataFrame({"id": ["p"], "x": [{"a": 1}]})), "", "single values"),
        (bytes(range(256)), "text/csv", "not .*text"),
    ],
    ids=["gzip", "xlsx", "parquet", "nested parquet", "binary"],
)
def test_unreadable_file_is_rejected(api, dataset, body, media_type, message):
    assert_problem(post_table(api, dataset, body, media_type), code="invalid_input", match=message)


def test_malformed_ndjson_line_is_rejected(api, dataset):
    response = post_table(api, dataset, '{"id": "p"}\n{"id": \n', "application/x-ndjson")
    assert_problem(response, code="bad_rows", match="Row 2: it is not one JSON")


@pytest.mark.parametrize("end", ["", "\n"])
@pytest.mark.parametrize("cell", ["3", '"3,5"'])
def test_trailing_delimiter_does_not_hide_short_row(api, dataset, cell, end):
    body = f"id,x,y\na,1,2\nb,7\nc,4,{cell},{end}"
    assert_problem(post_table(api, dataset, body), code="bad_rows", match="Row 3: it has 2 of")


def test_sheet_over_memory_limit_is_rejected(api, dataset):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.active["A1"], workbook.active["CV1000000"] = "id", 1
    workbook.save(file)
    response = post_table(api, dataset, file.getvalue(), XLSX_MEDIA_TYPE)
    assert_problem(response, code="over_limit", match="exceeds the memory limit")


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_indented_json_is_detected_without_media_type(api, dataset, mark):
    records = mark + '[\n  {\n    "id": "p",\n    "x": 1\n  }\n]'
    assert_success(api.post(f"{dataset}/tables/HIS", params={"id": "id"}, content=records.encode()))
    assert assert_success(api.get(f"{dataset}/objects/p"))["elements"] == {"HIS": {"x": 1}}


@given(
    st.lists(st.tuples(*[st.text('a ,"\n', max_size=5)] * 2), min_size=1, max_size=6),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 10, 1000]),
)
def test_quoted_cells_round_trip(api, rows, quoting, block_size):
    file, rows = io.StringIO(), [[f"p{index}", *row] for index, row in enumerate(rows)]
    csv.writer(file, quoting=quoting).writerows([["id", "x", "y"], *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHARACTERS_IN_BLOCK", block_size)
        patch.setattr(delimited, "HEAD_CHARACTERS", 1)
        preview = assert_success(
            post_csv(api, f"{create_empty_dataset(api)}/preview", file.getvalue())
        )
    assert preview["sample"] == [[cell.strip() for cell in row] for row in rows]


VALUES = st.none() | st.booleans() | st.integers(-(10**17), 10**17) | st.text(max_size=4)
VALUES |= st.floats(-1e18, 1e18) | st.floats(-2, 2)


@settings(max_examples=100)
@given(st.lists(VALUES, min_size=1, max_size=3), st.booleans())
def test_ndjson_and_json_array_give_equal_previews(api, values, escaped):
    records = [
        {"id": index, "x.y": value, "z": "0"} for index, value in enumerate([*values, "word"])
    ]
    lines = "".join(json.dumps(record, ensure_ascii=escaped) + "\n" for record in records)
    url, headers = "/v1/datasets/any/preview", {"Content-Type": "application/x-ndjson"}
    as_list = assert_success(api.post(url, json=records))
    assert (
        assert_success(api.post(url, content=lines.encode("utf_8_sig"), headers=headers)) == as_list
    )
