"""The recipes of docs/recipes.md, from upload to neighbours."""

import io
from datetime import datetime
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)

LAB_PARAMS = {
    "object": "subject_id",
    "element": "itemid",
    "field": "charttime",
    "value": "valuenum",
    "unit": "valueuom",
    "ref": "=lab/{labevent_id}",
}
DIAGNOSIS_PARAMS = {"object": "subject_id", "element": "=dx", "type": "=set"}
OMOP_PARAMS = {
    "object": "person_id",
    "element": "measurement_concept_id",
    "field": "measurement_datetime",
    "value": "value_as_number",
    "unit": "unit_source_value",
    "ref": "=measurement/{measurement_id}",
}
OMOP_TABLE = """measurement_id,person_id,measurement_concept_id,measurement_datetime,\
value_as_number,value_as_concept_id,unit_source_value
1,1,3000963,2024-01-01 08:00:00,12,,g/dL
2,2,3000963,2024-01-01 09:00:00,120,,g/L
3,3,3000963,2024-01-02 08:00:00,9.5,,g/dL
4,3,706163,2024-01-02 08:00:00,,45877985,
"""
WINDOW = {"index": "admission.admittime", "from": "PT0H", "to": "PT48H"}


def get_neighbor_ids(api, fusion, id_):
    response = assert_success(api.get(f"{fusion}/neighbors", params={"object": id_}))
    return [neighbor["id"] for neighbor in response["neighbors"]]


def get_values(api, dataset, element):
    items = assert_success(api.get(f"{dataset}/elements/{element}/values"))["items"]
    return {item["id"]: item["value"] for item in items}


@pytest.fixture(scope="module")
def mimic(api, shared):
    """The MIMIC-IV demo, loaded as in the recipe, with the lab upload's report and source rows."""
    directory, dataset = shared / "data/mimic-iv-demo/hosp", create_empty_dataset(api)
    tuples_url, lab_path = f"{dataset}/tuples", directory / "labevents.csv.gz"
    aliases = {"type": "series", "unit": "g/dL", "unit_aliases": {"%": "g/dL"}}
    assert_success(api.put(f"{dataset}/elements/51249", json=aliases))
    report = assert_success(post_csv(api, tuples_url, lab_path, **LAB_PARAMS))
    admission_path = directory / "admissions.csv.gz"
    visit_params = {"id": "subject_id", "time": "admittime", "ignore": "hadm_id"}
    assert_success(post_csv(api, f"{dataset}/tables/admission", admission_path, **visit_params))
    diagnosis_path = directory / "diagnoses_icd.csv.gz"
    assert_success(
        post_csv(
            api, tuples_url, diagnosis_path, value="={icd_version}:{icd_code}", **DIAGNOSIS_PARAMS
        )
    )
    return SimpleNamespace(
        dataset=dataset,
        lab_path=lab_path,
        report=report,
        labs=pd.read_csv(lab_path, parse_dates=["charttime"]).dropna(subset="valuenum"),
        admissions=pd.read_csv(admission_path, parse_dates=["admittime"]),
    )


@pytest.fixture(scope="module")
def common_labs_fusion(api, mimic):
    spec = {"time": WINDOW, "min_coverage": 0.5, "weights": {"admission": 0}}
    return compute_resource(api, mimic.dataset, "fusions", **spec)


def test_mimic_labs_need_unit_alias(api, dataset, mimic):
    response = post_csv(api, f"{dataset}/tuples", mimic.lab_path, **LAB_PARAMS)
    assert_problem(response, code="bad_rows", match="'51249'.*'%'")


def test_mimic_stores_every_lab_value(mimic):
    assert (mimic.report["rows"], mimic.report["stored"]) == (107_727, len(mimic.labs))


def test_mimic_diagnoses_have_version_prefix(api, mimic):
    assert "9:V707" in get_values(api, mimic.dataset, "dx")["10035185"]


def test_mimic_window_matches_pandas_filter(api, dataset, mimic):
    fusion = compute_resource(api, mimic.dataset, "fusions", time=WINDOW, only=["50912"])

    admission_times = mimic.admissions.groupby("subject_id").admittime.min()
    elapsed = mimic.labs.charttime - mimic.labs.subject_id.map(admission_times)
    labs = mimic.labs.assign(hours=elapsed / pd.Timedelta(hours=1))
    creatinine = labs[(labs.itemid == 50912) & labs.hours.between(0, 48)]
    assert_success(
        post_csv(api, f"{dataset}/tuples", creatinine.to_csv(), **LAB_PARAMS | {"field": "hours"})
    )
    expected = compute_resource(api, dataset, "fusions")
    ids = assert_success(api.get(f"{fusion}/objects"))["ids"]
    indices = [ids.index(id_) for id_ in assert_success(api.get(f"{expected}/objects"))["ids"]]
    np.testing.assert_allclose(
        fetch_matrix(api, fusion)[np.ix_(indices, indices)], fetch_matrix(api, expected), atol=1e-6
    )


def test_mimic_patient_has_neighbors(api, common_labs_fusion):
    assert len(get_neighbor_ids(api, common_labs_fusion, "10004235")) == 10


def test_mimic_sparse_pairs_are_uncertain(api, common_labs_fusion):
    ids = assert_success(api.get(f"{common_labs_fusion}/objects"))["ids"]
    body = {"pairs": list(combinations(ids, 2))}
    pairs = assert_success(api.post(f"{common_labs_fusion}/distances", json=body))["results"]
    sparse_pairs = [
        pair
        for pair in pairs
        if sum(distance is not None for distance in pair["elements"].values()) == 4
    ]
    assert len(pairs[0]["elements"]) == 27
    assert {pair["uncertain"] for pair in sparse_pairs} == {True}


def test_mimic_rare_labs_have_little_effect(api, mimic, common_labs_fusion):
    all_labs_fusion = compute_resource(
        api, mimic.dataset, "fusions", time=WINDOW, weights={"admission": 0}
    )
    overlap_counts = [
        len(
            {*get_neighbor_ids(api, common_labs_fusion, id_)}
            & {*get_neighbor_ids(api, all_labs_fusion, id_)}
        )
        for id_ in assert_success(api.get(f"{common_labs_fusion}/objects"))["ids"]
    ]
    assert np.mean(overlap_counts) > 7.5
    assert np.mean(fetch_matrix(api, all_labs_fusion, "ufm") >= 0.6) < 0.2


def test_omop_measurements_are_converted_to_one_unit(api, dataset):
    assert (
        assert_success(post_csv(api, f"{dataset}/tuples", OMOP_TABLE, **OMOP_PARAMS))["missing"]
        == 1
    )
    fusion = compute_resource(api, dataset, "fusions")
    assert get_neighbor_ids(api, fusion, "1") == ["2", "3"]
    assert assert_success(api.get(f"{fusion}/distance", params={"a": "1", "b": "2"}))["fm"] == 0


def test_omop_molar_unit_is_rejected(api, dataset):
    assert_success(post_csv(api, f"{dataset}/tuples", OMOP_TABLE, **OMOP_PARAMS))
    molar_table = OMOP_TABLE.replace("9.5,,g/dL", "5.9,,mmol/L")
    response = post_csv(api, f"{dataset}/tuples", molar_table, **OMOP_PARAMS)
    assert_problem(response, code="bad_rows", match="'mmol/L' cannot be converted")


def test_meds_events_load_as_series_and_set(api, dataset):
    day = datetime(2024, 1, 1, 8, 30)
    rows = [(n, None, f"GENDER//{sex}", None) for n, sex in enumerate("FFM", start=1)]
    rows += [(n, day, "LAB//50912//mg/dL", value) for n, value in enumerate([0.9, 1.1, 4], start=1)]
    schema = {
        "subject_id": pl.Int64,
        "time": pl.Datetime,
        "code": pl.String,
        "numeric_value": pl.Float32,
    }
    file = io.BytesIO()
    pl.DataFrame(rows, schema=schema, orient="row").write_parquet(file)
    for mapping in (
        {"element": "code", "value": "numeric_value", "type": "=series"},
        {"element": "=codes", "value": "code", "type": "=set"},
    ):
        params, headers = (
            {"object": "subject_id", **mapping},
            {"Content-Type": "application/vnd.apache.parquet"},
        )
        assert_success(
            api.post(f"{dataset}/tuples", content=file.getvalue(), params=params, headers=headers)
        )
    assert get_values(api, dataset, "LAB%2F%2F50912%2F%2Fmg%2FdL")["1"] == [
        ["2024-01-01T08:30:00Z", 0.9]
    ]
    assert get_neighbor_ids(api, compute_resource(api, dataset, "fusions"), "1") == ["2", "3"]


@pytest.mark.parametrize(
    ("name", "params", "row_count", "first_record"),
    [
        ("crx.data", {"columns": [f"A{n}" for n in range(1, 17)]}, 690, {"A2": 30.83, "A16": "+"}),
        ("german.data", {"columns": [f"A{n}" for n in range(1, 22)]}, 1000, {"A5": 1169}),
        ("student-mat.csv", {}, 395, {"school": "GP", "G1": 5}),
    ],
)
def test_unmodified_uci_tables_load(api, dataset, shared, name, params, row_count, first_record):
    report = assert_success(
        post_csv(api, f"{dataset}/tables/e", shared / "data/tables/raw" / name, **params)
    )
    assert report["rows"] == row_count
    assert (
        first_record.items() <= assert_success(api.get(f"{dataset}/objects/1/elements/e")).items()
    )
