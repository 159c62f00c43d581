"""The client's input types, output frames, exceptions and warnings, against a real server."""

import gzip
import json
import logging
import subprocess
import sys
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.spatial.distance import squareform
from sklearn.cluster import DBSCAN

from simfuse import Client, errors
from simfuse.client import SimfuseWarning
from simfuse.errors import SimfuseError
from tests.support.api_requests import fetch_matrix
from tests.support.datasets.basic import build_basic_table
from tests.support.servers import ADMIN_KEY

CSV = b"id,age,weight,stage,smoker\n007,57,80.5,T3,true\nb,,0.1,,false\n"
COLUMNS = {
    "id": ["007", "b"],
    "age": [57, None],
    "weight": [80.5, 0.1],
    "stage": ["T3", None],
    "smoker": [True, False],
}
EXPECTED_RECORDS = {
    "007": {"age": 57, "weight": 80.5, "stage": "T3", "smoker": True},
    "b": {"weight": 0.1, "smoker": False},
}
NUMERIC_ID_TABLE = pd.DataFrame({"id": range(8), "age": range(0, 80, 10), "old": ["no", "yes"] * 4})
SPARSE_OBJECTS = {"a": {"x": [[0, 1]]}, "b": {"x": [[0, 3]], "y": [[0, 1]]}, "c": {"y": [[0, 2]]}}


@pytest.mark.parametrize(
    "table",
    [
        CSV,
        pl.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(COLUMNS, dtype=object),
        pd.DataFrame(COLUMNS).astype({"stage": "category", "weight": "float32"}),
        pd.DataFrame(COLUMNS).astype({"age": "Int8", "weight": "Float32"}),
        pd.DataFrame(COLUMNS).astype("category"),
        pd.DataFrame(COLUMNS).assign(blank=pd.Categorical([None, None])),
        pd.DataFrame(COLUMNS).astype({"age": "Sparse[float]"}),
        pd.DataFrame(COLUMNS).astype({"age": ">f8", "weight": np.longdouble}),
        pd.DataFrame(COLUMNS).assign(stage=pd.Series(["T3", np.float32("nan")], dtype=object)),
        pd.DataFrame(COLUMNS).rename(columns={"age": " age "}),
    ],
    ids=[
        *["bytes", "polars", "pandas", "nullable", "arrow", "objects", "narrow"],
        *["narrow nullable", "categories", "no category", "sparse"],
        *["big-endian", "float32 NaN", "spaced"],
    ],
)
def test_table_types_store_equal_records(client_dataset, table):
    client_dataset.load_table(table, "HIS", id="id")
    assert client_dataset.values("HIS") == EXPECTED_RECORDS


@pytest.mark.parametrize("dtype", ["date32", "timestamp[s]", "timestamp[s, tz=+05:30]"])
def test_arrow_date_types_store_equal_dates(client_dataset, dtype):
    days = pd.Series(pd.to_datetime(["2024-02-13", None], utc="tz" in dtype))
    days = days.astype(f"{dtype}[pyarrow]")
    client_dataset.load_table(pd.DataFrame({"id": ["a", "b"], "born": days}), "HIS", id="id")
    assert client_dataset.values("HIS") == {"a": {"born": "2024-02-13"}}


@pytest.fixture
def numeric_id_fusion(client_dataset):
    client_dataset.load_table(NUMERIC_ID_TABLE, "HIS", id="id", label="old")
    return client_dataset.fuse(objects=NUMERIC_ID_TABLE["id"][:6], weights=pd.Series({"HIS": 2}))


def test_spec_accepts_pandas_series(numeric_id_fusion):
    assert numeric_id_fusion.ids() == list("012345")
    assert numeric_id_fusion.result["weights"] == {"HIS": 2}


def test_distances_accepts_frames_and_numeric_ids(numeric_id_fusion):
    columns = {"one": [0, 1], "other": [4, 5]}
    for pairs in ([(0, 4), (np.int64(1), 5)], pd.DataFrame(columns), pl.DataFrame(columns)):
        assert numeric_id_fusion.distances(pairs)["a", "b"].rows() == [("0", "4"), ("1", "5")]


def test_predictions_accepts_numeric_ids(numeric_id_fusion):
    classifier = numeric_id_fusion.classify("old", method="knn", folds=0)
    assert classifier.predictions(NUMERIC_ID_TABLE["id"][:2])["id"].to_list() == ["0", "1"]


def test_put_element_reads_text_file(client_dataset, tmp_path):
    client_dataset.declare("note", "text")
    (tmp_path / "note.txt").write_text("Dry cough.")
    client_dataset.put_element("a", "note", tmp_path / "note.txt")
    assert client_dataset.get("a", "note") == "Dry cough."


def test_load_table_accepts_gzip_path(client_dataset, tmp_path):
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CSV))
    client_dataset.load_table(str(tmp_path / "table.csv.gz"), "HIS", id="id")
    assert client_dataset.values("HIS") == EXPECTED_RECORDS


def test_named_index_supplies_ids(client_dataset):
    client_dataset.load_table(pd.DataFrame(COLUMNS).set_index("id"), "HIS")
    assert client_dataset.values("HIS") == EXPECTED_RECORDS


def test_long_frame_accepts_mixed_value_types(client_dataset):
    rows = [(1, "HIS", "age", 57.0), (1, "HIS", "stage", "T3"), (1, "PSA", 30, 1.5)]
    client_dataset.load_tuples(pd.DataFrame(rows, columns=["object", "element", "field", "value"]))
    assert client_dataset.get("1") == {"HIS": {"age": 57, "stage": "T3"}, "PSA": [[30, 1.5]]}


def test_timestamps_are_converted_to_utc(client_dataset):
    timestamp = pd.Timestamp("2024-07-01 12:00", tz="Europe/London")
    client_dataset.load_table(
        pd.DataFrame({"id": ["frame", "none"], "seen": [timestamp, None]}), "E", id="id"
    )
    equal_times = {"stamp": timestamp, "plain": datetime(2024, 7, 1, 11, tzinfo=UTC)}
    client_dataset.load_tuples({id_: {"E": {"seen": seen}} for id_, seen in equal_times.items()})
    client_dataset.put("day", {"E": {"seen": date(2024, 7, 1), "other": pd.NaT}})
    seen = {id_: value["seen"] for id_, value in client_dataset.values("E").items()}
    assert seen.pop("day").startswith("2024-07-01")
    assert {id_: text[:16] for id_, text in seen.items()} == dict.fromkeys(
        ["frame", *equal_times], "2024-07-01T11:00"
    )


def test_arrays_serialize_as_tables_series_and_vectors(client_dataset):
    client_dataset.declare("v", "vector")
    client_dataset.load_table(np.array([[2.5, np.nan], [3.5, 4.5]]), "numbers")
    client_dataset.patch("1", {"s": np.array([[0, 30], [1.5, 2.5]]).T, "v": np.arange(4.0)[::2]})
    assert client_dataset.get("1") == {
        "numbers": {"x0": 2.5},
        "s": [[0, 1.5], [30, 2.5]],
        "v": [0, 2],
    }


def test_frame_values_keep_times_and_fields(client_dataset):
    client_dataset.declare("v", "vector")
    points = {"time": [10, 40], "value": [5.5, 6.5]}
    series_inputs = {
        "series": pd.Series(points["value"], index=points["time"]),
        "pandas": pd.DataFrame(points),
        "polars": pl.DataFrame(points),
    }
    client_dataset.put(
        "a", series_inputs | {"r": pd.Series({"age": 57, "stage": "T3"}), "v": pd.Series([1, 2])}
    )
    expected = {name: [[10, 5.5], [40, 6.5]] for name in series_inputs}
    assert client_dataset.get("a") == expected | {"r": {"age": 57, "stage": "T3"}, "v": [1, 2]}


@pytest.mark.parametrize("id_", ["ward 3/12", "../fusions", "a?b#c", "50%25", "Zoë+"])
def test_id_is_one_unlogged_path_segment(client_dataset, id_, caplog):
    with caplog.at_level(logging.INFO):
        client_dataset.put(id_, {"HIS": {"age": 57}})
    assert (
        dict(client_dataset.objects())
        == {id_: client_dataset.get(id_)}
        == {id_: {"HIS": {"age": 57}}}
    )
    assert "/objects" not in caplog.text


@pytest.mark.parametrize("id_", ["", ".", ".."])
def test_empty_and_dot_ids_are_rejected(client_dataset, id_):
    with pytest.raises(errors.Invalid, match="not a valid name or id"):
        client_dataset.erase(id_)


def test_objects_follows_pagination(client_dataset):
    client_dataset.load_table(np.arange(2.0, 1203).reshape(-1, 1), "E")
    assert sorted(int(id_) for id_, _ in client_dataset.objects()) == list(range(1, 1202))


def test_matrix_equals_api_matrix(api, client_dataset):
    client_dataset.load_tuples(build_basic_table(range(600)).encode())  # spans several chunks
    fusion = client_dataset.fuse(store="none")
    path = f"/v1/datasets/{client_dataset.name}/fusions/{fusion.id}"
    full_matrix = fusion.matrix()
    np.testing.assert_array_equal(full_matrix, fetch_matrix(api, path, "expected"))
    np.testing.assert_array_equal(fusion.matrix(offset=7, limit=2), full_matrix[7:9])
    assert fusion.matrix(offset=600).shape == (0, 600)
    assert len(squareform(full_matrix)) == 600 * 599 // 2  # squareform rejects asymmetry


def test_sparse_matrix_is_usable_as_precomputed(client_dataset):
    client_dataset.load_tuples(SPARSE_OBJECTS)
    fusion = client_dataset.fuse()
    assert np.isnan(fusion.matrix("fm")[0, 2])
    assert fusion.matrix("fm", fill=1)[0, 2] == 1
    for distances in (fusion.matrix(), fusion.matrix("fm", fill=1)):
        assert len(squareform(distances)) == 3
        assert len(DBSCAN(metric="precomputed").fit_predict(distances)) == 3


@pytest.mark.parametrize(
    ("frames", "frame_type"), [("polars", pl.DataFrame), ("pandas", pd.DataFrame)]
)
def test_frames_have_numeric_column_per_element(api, client_dataset, frames, frame_type):
    client_dataset.load_tuples(SPARSE_OBJECTS)
    with Client(str(api.base_url), ADMIN_KEY, frames=frames) as client:
        fusion = client.dataset(client_dataset.name).fuse()
        neighbors, pair = fusion.neighbors("a", explain=True), fusion.distance("a", "b")
        assert isinstance(neighbors, frame_type)
        assert (list(neighbors["id"]), neighbors["elements.x"][0]) == (["b"], pair["elements"]["x"])
        assert np.isnan(neighbors["elements.y"].to_numpy()).all()
        assert list(fusion.distances([]).columns)[:3] == ["a", "b", "fm"]


def test_bad_rows_error_lists_rows(client_dataset):
    with pytest.raises(errors.BadRows, match=r"Row 3: .*row 2") as caught:
        client_dataset.load_table(b"id,age\nc,1\nc,2\n", "HIS", id="id")
    assert caught.value.extra["problems"][0]["row"] == 3


def test_missing_column_error_names_column_and_parameter(client_dataset):
    with pytest.raises(errors.Invalid, match="patient") as caught:
        client_dataset.load_table(CSV, "HIS", id="patient")
    assert caught.value.extra == {"parameter": "id", "missing_column": "patient"}


@pytest.fixture
def fusion(client_dataset):
    client_dataset.load_table(CSV, "HIS", id="id")
    return client_dataset.fuse()


def test_unknown_id_raises_not_found(fusion):
    with pytest.raises(errors.NotFound, match="nobody"):
        fusion.neighbors("nobody")


def test_invalid_spec_raises_invalid(client_dataset):
    client_dataset.load_tuples(SPARSE_OBJECTS)
    with pytest.raises(errors.Invalid, match="coverage"):
        client_dataset.fuse(min_coverage=1)


def test_unknown_element_warns_at_call_site(fusion):
    with pytest.warns(SimfuseWarning, match="'PSX'") as caught:
        fusion.query({"new": {"HIS": {"age": 50}, "PSX": [[0, 1]]}})
    assert caught[0].filename == __file__


def test_unknown_field_warns(fusion):
    misspelled = {"HIS": {"age": 50, "stge": "T3"}}
    with pytest.warns(SimfuseWarning, match="stge"):
        fusion.query({"new": misspelled})
    with pytest.warns(SimfuseWarning, match="stge"):
        fusion.distances([("b", misspelled)])


@pytest.mark.filterwarnings("ignore:Ignored elements")
def test_order_without_medication_warns(client_dataset):
    patient = {"resourceType": "Patient", "id": "p", "gender": "female"}
    order = {
        "resourceType": "MedicationRequest",
        "id": "order",
        "status": "active",
        "intent": "order",
        "subject": {"reference": "Patient/new"},
        "medicationReference": {"reference": "Medication/absent"},
    }
    client_dataset.load_fhir(patient)
    ndjson = "\n".join(map(json.dumps, [patient | {"id": "new"}, order])).encode()
    with pytest.warns(SimfuseWarning, match="Medication is not in the request: 1"):
        client_dataset.fuse().query(ndjson)


def test_client_imports_no_heavy_modules(api, client_dataset):
    client_dataset.load_tuples(SPARSE_OBJECTS)
    script = f"""
import sys, simfuse
assert "httpx" not in sys.modules
import simfuse.cli
client = simfuse.Client({str(api.base_url)!r}, {ADMIN_KEY!r}, frames="records")
assert client.dataset({client_dataset.name!r}).fuse().neighbors("a")[0]["id"] == "b"
print(*sys.modules)
"""
    loaded_modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy_modules = {"numba", "numpy", "polars", "pandas", "pydantic", "fastapi", "sqlalchemy"}
    assert loaded_modules & {*heavy_modules, "simfuse.core"} == set()


def test_load_table_accepts_list_of_records(client_dataset):
    client_dataset.load_table([{"id": "a", "age": 3}, {"id": "b", "age": 5}], "HIS", id="id")
    assert client_dataset.values("HIS") == {"a": {"age": 3}, "b": {"age": 5}}


def test_load_table_rejects_dictionary(client_dataset):
    with pytest.raises(TypeError, match="load_tuples"):
        client_dataset.load_table({"a": {"HIS": {"age": 5}}}, "HIS")


def test_query_accepts_fhir_resource_as_dictionary(client_dataset):
    for id_, birth_date in {"old": "1940-01-01", "young": "1991-01-01"}.items():
        client_dataset.load_fhir({"resourceType": "Patient", "id": id_, "birthDate": birth_date})
    patient = {"resourceType": "Patient", "id": "new", "birthDate": "1990-01-01"}
    assert client_dataset.fuse().query(patient, k=1)["id"].to_list() == ["young"]


def test_error_keeps_code_that_has_no_class(client):
    with pytest.raises(SimfuseError) as caught:
        client.request("PATCH", "/v1/datasets")
    assert (caught.value.status, caught.value.code) == (405, "method_not_allowed")


def test_client_names_missing_frame_package(monkeypatch):
    monkeypatch.setattr("simfuse.client.client.find_spec", lambda _: None)
    with pytest.raises(ModuleNotFoundError, match="pip install pandas"):
        Client(key="key", frames="pandas")
