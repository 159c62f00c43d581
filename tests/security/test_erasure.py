"""Erasure removes an object from every response at once, and then from every file."""

import shutil
import sqlite3
import struct
from contextlib import closing
from dataclasses import replace
from threading import Event

import numpy as np
import pytest

from simfuse.services.erasure import purge
from simfuse.services.fusions import JOB_TYPE
from simfuse.store.tables import metadata
from tests.support.access import create_key
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.datasets import all_types
from tests.support.erasure import find_files_containing, pause_purges, wait_for_purge
from tests.support.servers import run_server_thread, wait_until

ERASED_ID = "p17-zygomatic"
OTHER_IDS = [f"p{number:02}" for number in range(30)]
# The values other than `SUSPECT` lie within the range of the other objects' values.
WEIGHT, LAB, SUSPECT, COMPONENT = 71.123456789, 5.987654321, 987654.3125, 0.4321875
MARKER_WORDS = ["quokkapox", "zebrafinch", "CODE-NARWHAL", "doctor-axolotl", "ref-pangolin"]
MARKED_ELEMENTS = all_types.generate_patient(1) | {
    "record": {"age": 60, "weight": WEIGHT, "site": MARKER_WORDS[1], "smoker": True},
    "lab": [[0, LAB], [1, SUSPECT]],
    "note": f"fever and {MARKER_WORDS[0]}",
    "codes": ["C1", MARKER_WORDS[2]],
    "embedding": [COMPONENT, 1, 0.5, 1],
    "doctor": MARKER_WORDS[3],
}
TABLE = "object,element,field,value\n" + "".join(
    f"{id_},record,weight,{60 + number}\n" for number, id_ in enumerate([*OTHER_IDS[:5], ERASED_ID])
)
STORES = ("all", "fused", "neighbors", "none")
CLASSIFIERS = ("tree", "2dss", "knn", "boosted")


def encode_number(number):
    return [repr(number).encode(), struct.pack("<d", number), struct.pack(">d", number)]


MARKERS = {word: [word.encode()] for word in MARKER_WORDS} | {
    str(number): encode_number(number) for number in (WEIGHT, LAB, SUSPECT)
}


def read_stored_text(api, element):
    """Return the stored text of the marked object's vector or image."""
    query = """SELECT text FROM tuples JOIN objects ON objects.id = object_id
        JOIN elements ON elements.id = element_id WHERE objects.name = ? AND elements.name = ?"""
    with api.context.database.data.connect() as connection:
        return connection.exec_driver_sql(query, (ERASED_ID, element)).scalar_one().encode()


def copy_without_audit_trail(data, copy):
    """Copy the data directory, and overwrite only the audit rows in the copy."""
    shutil.copytree(data, copy, ignore=shutil.ignore_patterns("audit-journal"))
    with closing(sqlite3.connect(copy / "data.control.sqlite")) as database, database:
        database.execute("PRAGMA secure_delete = ON")
        database.execute("DELETE FROM audit")
        database.execute("DELETE FROM audit_objects")
    return copy


def read_all_responses(api, dataset):
    """Return, by path, the bodies of every GET and query route of the dataset's resources."""
    responses = [api.get(f"{dataset}/elements/{name}/values") for name in MARKED_ELEMENTS]
    responses += [api.get(f"{dataset}/elements/{name}") for name in MARKED_ELEMENTS] + [
        api.get("/v1/jobs")
    ]
    for template, methods in assert_success(api.get("/openapi.json"))["paths"].items():
        if not template.startswith("/v1/datasets/{dataset}") or template.endswith(".png"):
            continue
        path = template.replace("/v1/datasets/{dataset}", dataset).replace("{matrix}", "fm")
        listing, has_reference, suffix = path.partition("/{reference}")
        resource_ids = (
            [item["id"] for item in assert_success(api.get(listing))["items"]]
            if has_reference
            else []
        )
        for url in (
            [f"{listing}/{id_}{suffix}" for id_ in resource_ids] if has_reference else [path]
        ):
            if "get" in methods and "{" not in url:
                params = {"object": OTHER_IDS[0], "k": 99} if suffix == "/neighbors" else {}
                responses.append(api.get(url, params=params))
            if suffix in ("/query", "/assign", "/predict"):
                responses.append(api.post(url, json={"objects": [{"elements": MARKED_ELEMENTS}]}))
    return {response.url.path: response.text for response in responses if response.is_success}


@pytest.fixture
def private_api(tmp_path):
    with run_server_thread(data=tmp_path / "data", housekeeping_seconds=0.05) as client:
        yield client


def create_marked_dataset(api):
    dataset = create_empty_dataset(api)
    all_types.populate_dataset(api, dataset, OTHER_IDS)
    all_types.store_patient(api, dataset, ERASED_ID, MARKED_ELEMENTS, seed=99)
    table_with_ref = f"object,element,field,value,ref\n{ERASED_ID},lab,2,6,{MARKER_WORDS[4]}\n"
    assert_success(post_csv(api, f"{dataset}/tuples", table_with_ref))
    return dataset


def test_erased_object_leaves_responses_then_files(private_api, tmp_path):
    api, data, dataset = private_api, tmp_path / "data", create_marked_dataset(private_api)
    paths = all_types.compute_all_resources(api, dataset, STORES, CLASSIFIERS)
    compute_resource(api, dataset, "fusions", objects=[ERASED_ID, *OTHER_IDS[:9]])
    compute_resource(api, dataset, "fusions", base="all")
    compute_resource(
        api, dataset, "spaces", fusion="all", axes={"numeric": ["lab"], "categorical": ["note"]}
    )
    compute_resource(
        api,
        dataset,
        "classifiers",
        label="outcome",
        method="tree",
        objects=[ERASED_ID, *OTHER_IDS],
        folds=0,
    )
    compute_resource(api, dataset, "clusterings", fusion="none", k=2, compare_with="doctor")
    compute_resource(api, dataset, "classifiers", label="doctor", method="tree", folds=0)
    failing_spec = {
        "objects": [ERASED_ID],
        "only": ["lab"],
        "time": {"from": 50},
        "min_coverage": 1,
    }
    assert assert_success(api.post(f"{dataset}/fusions", json=failing_spec, params={"wait": 60}))[
        "error"
    ]
    markers = MARKERS | {name: [read_stored_text(api, name)] for name in ("embedding", "scan")}
    assert all(find_files_containing(data, patterns) for patterns in markers.values())
    initial_responses = read_all_responses(api, dataset)
    assert all(
        marker in str(initial_responses) for marker in (ERASED_ID, "987654.3", *MARKER_WORDS[:4])
    )
    keep_mask = [
        id_ != ERASED_ID for id_ in assert_success(api.get(f"{paths['all']}/objects"))["ids"]
    ]
    expected = {store: fetch_matrix(api, paths[store])[keep_mask][:, keep_mask] for store in STORES}

    pair = {"a": ERASED_ID, "b": OTHER_IDS[0]}

    def assert_erased():
        responses = read_all_responses(api, dataset)
        assert responses.keys() >= initial_responses.keys()
        secrets = (ERASED_ID, "987654.3", *MARKER_WORDS)
        assert [(path, s) for path, text in responses.items() for s in secrets if s in text] == []
        for store in STORES:
            np.testing.assert_array_equal(fetch_matrix(api, paths[store]), expected[store])
            assert_problem(
                api.get(f"{paths[store]}/distance", params=pair),
                404,
                code="not_found",
                match="object",
            )
        assert_problem(
            api.get(f"{paths['space']}/pair", params=pair), 404, code="not_found", match="object"
        )
        assert_problem(
            api.post(f"{paths['tree']}/predict", json={"ids": [ERASED_ID]}),
            404,
            code="not_found",
            match="object",
        )
        assert_problem(
            api.get(f"{dataset}/objects/{ERASED_ID}"), 404, code="not_found", match="object"
        )

    with pause_purges(api):
        response = api.delete(f"{dataset}/objects/{ERASED_ID}")
        assert assert_success(response)["status"] == "queued"
        assert ERASED_ID not in response.text
        compute_resource(api, dataset, "clusterings", fusion="fused", k=3)
        compute_resource(api, dataset, "fusions", base="fused")
        assert_erased()
    wait_for_purge(api, dataset, ERASED_ID)
    assert_erased()

    assert {
        name: files
        for name, patterns in markers.items()
        if (files := find_files_containing(data, patterns))
    } == {}
    assert find_files_containing(data, [ERASED_ID.encode()])
    assert (
        find_files_containing(
            copy_without_audit_trail(data, tmp_path / "copy"), [ERASED_ID.encode()]
        )
        == []
    )


def test_deleted_dataset_is_in_no_file(private_api, tmp_path):
    api, data, dataset = private_api, tmp_path / "data", create_marked_dataset(private_api)
    all_types.compute_all_resources(api, dataset)
    assert_success(api.delete(f"{dataset}/objects/{OTHER_IDS[0]}"))
    assert_success(api.delete(dataset, params={"confirm": dataset.rsplit("/", 1)[1]}))

    def list_job_statuses():
        return [job["status"] for job in assert_success(api.get("/v1/jobs"))["items"]]

    wait_until(lambda: list_job_statuses() == ["succeeded"] * 2)
    assert [
        name for name, patterns in MARKERS.items() if find_files_containing(data, patterns)
    ] == []
    assert (
        find_files_containing(
            copy_without_audit_trail(data, tmp_path / "copy"), [ERASED_ID.encode()]
        )
        == []
    )
    assert list((data / "blobs").rglob("*.*")) == []


@pytest.fixture(scope="module")
def erasure(api):
    """The path of a dataset from which `ERASED_ID` is erased, and the erasure's response."""
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    return dataset, assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))


def test_erasing_unknown_object_returns_404(api, erasure):
    dataset, _ = erasure
    assert_problem(api.delete(f"{dataset}/objects/unknown"), 404, code="not_found", match="object")


def test_repeated_erasure_returns_same_job(api, erasure):
    dataset, expected = erasure
    assert assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))["job"] == expected["job"]


def test_uploads_suppress_erased_id(api, erasure):
    dataset, erased = erasure
    patient = {"resourceType": "Patient", "id": ERASED_ID, "gender": "female"}
    for response in (
        post_csv(api, f"{dataset}/tuples", TABLE),
        post_csv(api, f"{dataset}/tables/record", f"id,weight,age\n{ERASED_ID},70,50\n", id="id"),
        api.post(f"{dataset}/tuples", json={"objects": [{"id": ERASED_ID, "elements": {}}]}),
        api.post(f"{dataset}/fhir", json=patient),
    ):
        assert (assert_success(response)["suppressed"], assert_success(response)["revision"]) == (
            1,
            erased["revision"],
        )


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
def test_write_of_erased_id_is_rejected(api, erasure, method):
    dataset, _ = erasure
    response = api.request(method, f"{dataset}/objects/{ERASED_ID}", json={"elements": {}})
    assert ERASED_ID not in assert_problem(response, 409, code="conflict", match="erased")


def test_spec_with_erased_id_is_rejected(api, erasure):
    dataset, _ = erasure
    response = api.post(f"{dataset}/fusions", json={"objects": [OTHER_IDS[0], ERASED_ID]})
    assert ERASED_ID not in assert_problem(response, code="invalid_input", match="erased")


def test_other_datasets_accept_erased_id(api, erasure, dataset):
    assert assert_success(post_csv(api, f"{dataset}/tuples", TABLE))["suppressed"] == 0


def test_id_uploaded_after_lifting_is_only_in_later_results(private_api):
    api, dataset = private_api, create_empty_dataset(private_api)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    earlier = compute_resource(api, dataset, "fusions")

    def find_id_in_fusions():
        return [
            ERASED_ID in assert_success(api.get(f"{fusion}/objects"))["ids"]
            for fusion in (earlier, later)
        ]

    with pause_purges(api):
        assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
        assert_success(api.delete(f"{dataset}/erasures/{ERASED_ID}"))
        assert_problem(
            api.get(f"{dataset}/erasures/{ERASED_ID}"), 404, code="not_found", match="eras"
        )
        assert assert_success(post_csv(api, f"{dataset}/tuples", TABLE))["stored"] == 1
        later = compute_resource(api, dataset, "fusions")
        assert find_id_in_fusions() == [False, True]
    wait_until(
        lambda: (
            {job["status"] for job in assert_success(api.get("/v1/jobs"))["items"]} == {"succeeded"}
        )
    )
    assert find_id_in_fusions() == [False, True]


def test_clustering_works_after_medoid_is_erased(private_api):
    api, dataset = private_api, create_empty_dataset(private_api)
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    compute_resource(api, dataset, "fusions", name="main")
    clusters = compute_resource(api, dataset, "clusterings", fusion="main", method="kmedoids", k=2)
    expected = {
        a["id"]: a["cluster"] for a in assert_success(api.get(f"{clusters}/assignments"))["items"]
    }
    medoid = assert_success(api.get(clusters))["result"]["clusters"][0]["medoid"]
    medoid_copy = {
        "objects": [
            {"elements": assert_success(api.get(f"{dataset}/objects/{medoid}"))["elements"]}
        ]
    }

    assert_success(api.delete(f"{dataset}/objects/{medoid}"))
    wait_for_purge(api, dataset, medoid)
    medoid_cluster = expected.pop(medoid)
    assert (
        expected[assert_success(api.get(clusters))["result"]["clusters"][0]["medoid"]]
        == medoid_cluster
    )
    assert (
        assert_success(api.post(f"{clusters}/assign", json=medoid_copy))["results"][0]["cluster"]
        == medoid_cluster
    )
    actual = {
        a["id"]: a["cluster"] for a in assert_success(api.get(f"{clusters}/assignments"))["items"]
    }
    assert actual == expected


def test_running_job_is_purged_when_it_finishes(private_api, tmp_path, monkeypatch):
    api, dataset, reached, resumed = (
        private_api,
        create_empty_dataset(private_api),
        Event(),
        Event(),
    )
    *earlier, last = JOB_TYPE.stages

    def run_after_pause(step):
        reached.set()
        resumed.wait()
        return last.run(step)

    monkeypatch.setattr(type(JOB_TYPE), "stages", (*earlier, replace(last, run=run_after_pause)))
    assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
    fusion = api.post(f"{dataset}/fusions", json={}).headers["location"]
    assert reached.wait(200)
    assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
    wait_until(
        lambda: assert_success(api.get(f"{dataset}/erasures/{ERASED_ID}"))["status"] == "running"
    )
    resumed.set()
    assert assert_success(api.get(fusion, params={"wait": 60}))["result"]["objects"] == 5
    wait_for_purge(api, dataset, ERASED_ID)
    assert find_files_containing(tmp_path / "data/blobs", [ERASED_ID.encode()]) == []


def test_failed_purge_is_reported_and_retried_after_restart(tmp_path, monkeypatch):
    def raise_disk_error(*_):
        raise OSError

    with run_server_thread(data=tmp_path, housekeeping_seconds=0.05) as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", TABLE))
        fusion = compute_resource(api, dataset, "fusions")
        monkeypatch.setattr(
            "simfuse.core.fusion.storage.artifact.PublishedFusion.save", raise_disk_error
        )
        monkeypatch.setattr(purge, "RETRY_SECONDS", 0.5)
        assert_success(api.delete(f"{dataset}/objects/{ERASED_ID}"))
        wait_until(
            lambda: assert_success(api.get(f"{dataset}/erasures/{ERASED_ID}"))["status"] == "failed"
        )
        assert assert_success(api.get(f"{fusion}/objects"))["ids"] == OTHER_IDS[:5]
    monkeypatch.undo()
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.05) as api:
        wait_until(
            lambda: (
                assert_success(api.get(f"{dataset}/erasures/{ERASED_ID}"))["status"] == "succeeded"
            )
        )
        assert find_files_containing(tmp_path / "blobs", [ERASED_ID.encode()]) == []


@pytest.fixture(scope="module")
def two_servers(postgres, tmp_path_factory):
    """Clients of two servers that share a database and a blob directory, and that directory."""
    directory = tmp_path_factory.mktemp("servers")
    settings = {
        "database_url": postgres.create_database(),
        "storage_url": str(directory / "blobs"),
        "housekeeping_seconds": 0.05,
    }
    with (
        run_server_thread(data=directory / "first", **settings) as first,
        run_server_thread(data=directory / "second", **settings) as second,
    ):
        yield first, second, directory / "blobs"


def test_erasure_applies_immediately_on_other_server(two_servers):
    first, second, blob_directory = two_servers
    dataset = create_empty_dataset(first)
    assert_success(post_csv(first, f"{dataset}/tuples", TABLE))
    fusion = compute_resource(first, dataset, "fusions", objects=[ERASED_ID, *OTHER_IDS[:3]])
    assert ERASED_ID in second.get(f"{fusion}/objects").text
    with pause_purges(first):
        assert_success(first.delete(f"{dataset}/objects/{ERASED_ID}"))
        assert assert_success(second.get(f"{fusion}/objects"))["ids"] == OTHER_IDS[:3]
        assert assert_success(second.get(fusion))["spec"]["objects"] == OTHER_IDS[:3]
    wait_for_purge(second, dataset, ERASED_ID)
    assert assert_success(second.get(f"{fusion}/objects"))["ids"] == OTHER_IDS[:3]
    assert find_files_containing(blob_directory, [ERASED_ID.encode()]) == []
    assert assert_success(post_csv(second, f"{dataset}/tuples", TABLE))["suppressed"] == 1
    with first.context.database.data.connect() as connection:
        tables_with_id = [
            table.name
            for table in metadata.sorted_tables
            if ERASED_ID in str(connection.execute(table.select()).all())
        ]
    assert sorted(tables_with_id) == ["audit", "audit_objects"]


def test_revocation_applies_immediately_on_other_server(two_servers):
    first, second, _ = two_servers
    key_id, headers = create_key(first, "read")
    assert_success(second.get("/v1/me", headers=headers))
    assert_success(first.delete(f"/v1/keys/{key_id}"))
    assert_problem(
        second.get("/v1/me", headers=headers), 401, code="unauthorized", match="valid key"
    )
