"""Valid synthetic bodies of each format, which the fuzzer mutates."""

import csv
import io
from functools import cache

import polars as pl

LONG_TABLE = """object,element,field,value,type,unit,ref
p1,record,age,57,,,
p1,record,site,north,,,
p1,record,seen,2020-01-31,,,
p2,record,age,61.5,,,r1
p1,glucose,2020-01-01T08:00:00Z,5.5,,mmol/L,r2
p2,glucose,2020-01-02T08:00:00+01:00,<0.1,,umol/L,r3
p1,pulse,0,61,series,,
p2,pulse,30,75,series,,
p1,note,1,no fever,text,,
p2,codes,,C61,set,,
p2,embedding,,[1 2 3],vector,,
p1,outcome,,well,label,,
"""
WIDE_TABLE = """id,seen,weight,smoker,site,outcome
p1,2020-01-31,70.5,yes,north,well
p1,2020-03-01,71,yes,north,well
p2,2021-12-01,NA,no,south,relapse
"""
RECORDS = list(csv.DictReader(io.StringIO(LONG_TABLE)))
OBJECTS = {
    "objects": [
        {"id": "p1", "elements": {"record": {"age": 57, "smoker": True}, "lab": [[0, 1], [3, 2]]}},
        {
            "id": "p2",
            "elements": {"BP": {"sys": [["2020-01-01", 120]], "dia": [["2020-01-01", 8]]}},
        },
    ]
}


@cache
def build_parquet(compression):
    table, file = (
        pl.read_csv(WIDE_TABLE.encode(), try_parse_dates=True, null_values="NA"),
        io.BytesIO(),
    )
    table.with_columns(doses=[1, 2]).write_parquet(file, compression=compression)
    return file.getvalue()


def _build_cell(column, row, text):
    if text.replace(".", "").isdigit():
        return f'<c r="{column}{row}"><v>{text}</v></c>'
    return f'<c r="{column}{row}" t="inlineStr"><is><t>{text}</t></is></c>'


def _build_row(number, line):
    cells = (_build_cell("ABCDEF"[n], number, text) for n, text in enumerate(line.split(",")))
    return f'<row r="{number}">{"".join(cells)}</row>'


_SHEET_TYPE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"
WORKBOOK = {
    "xl/workbook.xml": (
        '<workbook xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships">'
        '<sheets><sheet name="visits" sheetId="1" r:id="r1"/></sheets></workbook>'
    ),
    "_rels/.rels": (
        f'<Relationships><Relationship Id="r0" Type="{_SHEET_TYPE[:-9]}officeDocument" '
        'Target="xl/workbook.xml"/></Relationships>'
    ),
    "xl/_rels/workbook.xml.rels": (
        f'<Relationships><Relationship Id="r1" Type="{_SHEET_TYPE}" '
        'Target="worksheets/sheet1.xml"/></Relationships>'
    ),
    "xl/styles.xml": '<styleSheet><cellXfs><xf/><xf numFmtId="14"/></cellXfs></styleSheet>',
    "xl/worksheets/sheet1.xml": (
        '<worksheet><dimension ref="A1:F5"/><sheetData>'
        + "".join(
            _build_row(number, line) for number, line in enumerate(WIDE_TABLE.splitlines(), start=1)
        )
        + '<row r="5"><c r="A5"><v>3</v></c><c r="B5" s="1"><v>44000</v></c></row>'
        + "</sheetData></worksheet>"
    ),
}


def _build_resource(resource_type, id_, **content):
    return {
        "resourceType": resource_type,
        "id": id_,
        "subject": {"reference": "urn:uuid:1"},
        **content,
    }


def _build_concept(code):
    return {"coding": [{"system": "http://loinc.org", "code": code}], "text": "a name"}


_TIMESTAMP = "2020-01-01T08:00:00+01:00"
_QUANTITY = {"value": 5.5, "unit": "mmol/L", "code": "mmol/L", "comparator": "<"}
_NOTE = {"contentType": "text/plain; charset=utf-8", "data": "bm8gZmV2ZXI="}
_OBSERVATION_FIELDS = {
    "status": "final",
    "effectiveDateTime": _TIMESTAMP,
    "meta": {"lastUpdated": _TIMESTAMP},
}
_COMPONENTS = [{"code": _build_concept("8480-6"), "valueQuantity": _QUANTITY}]
_MEDICATION = {"resourceType": "Medication", "id": "m", "code": _build_concept("860975")}
_RESOURCES = [
    _build_resource(
        "Observation",
        "o1",
        code=_build_concept("2339-0"),
        valueQuantity=_QUANTITY,
        **_OBSERVATION_FIELDS,
    ),
    _build_resource(
        "Observation",
        "o2",
        code=_build_concept("85354-9"),
        component=_COMPONENTS,
        **_OBSERVATION_FIELDS,
    ),
    _build_resource(
        "Observation",
        "o3",
        code=_build_concept("7-2"),
        valueCodeableConcept=_build_concept("x"),
        **_OBSERVATION_FIELDS,
    ),
    _build_resource("Condition", "c", code=_build_concept("C61"), onsetDateTime="2019"),
    _build_resource(
        "Procedure", "s", code=_build_concept("80146002"), performedPeriod={"start": _TIMESTAMP}
    ),
    _build_resource("Encounter", "e", period={"start": _TIMESTAMP}, **{"class": {"code": "IMP"}}),
    _build_resource(
        "MedicationRequest", "r", medicationReference={"reference": "#m"}, contained=[_MEDICATION]
    ),
    _build_resource("DocumentReference", "d", date=_TIMESTAMP, content=[{"attachment": _NOTE}]),
]
_PATIENT = {"resourceType": "Patient", "id": "p1", "gender": "female", "birthDate": "1960-02"}
BUNDLE = {
    "resourceType": "Bundle",
    "type": "transaction",
    "entry": [
        {"fullUrl": "urn:uuid:1", "resource": _PATIENT},
        *({"resource": resource} for resource in _RESOURCES),
        {"request": {"method": "DELETE", "url": "Observation/gone"}},
    ],
}
