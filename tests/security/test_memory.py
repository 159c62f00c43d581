"""Work that grows with its input is batched, or rejected before its memory is allocated."""

import io
import sqlite3
import tarfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simfuse.ingest import objects as object_reader
from simfuse.ingest.tables import json_records as record_reader
from simfuse.memory_budget import reserve_memory
from simfuse.memory_limit import read_cgroup_limits
from simfuse.services.datasets import objects as object_views
from tests.compatibility.test_stored_formats import ARCHIVE_DIRECTORY, ARCHIVES
from tests.support import resource_limited_cli
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    post_csv,
)
from tests.support.datasets.basic import create_basic_dataset, submit_fusion_job, wait_for_job
from tests.support.images import build_uniform_png
from tests.support.servers import run_server_process, run_server_thread, wait_until
from tests.support.workers import FaultInjector

MIB = 2**20
HEADER = "object,element,type,field,value\n"
JSON_HEADERS = {"Content-Type": "application/json"}
BUDGET_SETTING = "SIMFUSE_MAX_WORKING_MEMORY_BYTES"


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    """A server with a budget of 100 MiB, so that small inputs reach it."""
    limits = {"max_working_memory_bytes": 100 * MIB, "max_response_values": 1_000_000}
    with run_server_thread(data=tmp_path_factory.mktemp("budget"), **limits) as api:
        yield api


@pytest.fixture(scope="module")
def sparse_fusion(small_server):
    """A fusion of 40 objects and 200 sparse series."""
    rows = (f"p{(e + n) % 40},e{e},series,0,{n}\n" for e in range(200) for n in range(3))
    dataset = upload_rows(small_server, rows)
    return compute_resource(small_server, dataset, "fusions", store="none")


def train_classifier(api, rows, **spec):
    labels = [f"p{n},outcome,label,,{n % 2}\n" for n in range(40)]
    dataset = upload_rows(api, [*rows, *labels])
    fusion_id = compute_resource(api, dataset, "fusions").rpartition("/")[2]
    return compute_resource(api, dataset, "classifiers", fusion=fusion_id, label="outcome", **spec)


def upload_rows(api, rows):
    dataset = create_empty_dataset(api)
    assert_success(post_csv(api, f"{dataset}/tuples", HEADER + "".join(rows)))
    return dataset


def assert_over_limit(response, cause, setting=BUDGET_SETTING):
    assert cause in assert_problem(response, code="over_limit", match=setting)
    assert response.json()["limit"] == setting


def get_estimate(api, dataset, **spec):
    return assert_success(api.post(f"{dataset}/fusions", json=spec, params={"dry_run": True}))


def build_new_objects(count):
    return {"objects": [{"elements": {"e1": [[0, 1]]}}] * count}


def write_parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, compression="zstd", write_statistics=False, **options)
    return file.getvalue()


def encode_thrift_integer(value):
    zigzag, digits = 2 * value, []
    while zigzag:
        zigzag, digit = divmod(zigzag, 128)
        digits.append(digit | (128 if zigzag else 0))
    return bytes(digits)


def test_pairs_are_counted_times_elements(small_server, sparse_fusion):
    def post_pairs(count):
        pairs = {"pairs": [["p1", "p2"]] * count}
        return small_server.post(f"{sparse_fusion}/distances", json=pairs)

    assert len(assert_success(post_pairs(500))["results"]) == 500
    assert_over_limit(post_pairs(5000), "1,045,000 values", "SIMFUSE_MAX_RESPONSE_VALUES")
    assert_over_limit(post_pairs(4700), "the response")


def test_explained_neighbors_are_counted_times_elements(small_server, sparse_fusion):
    def post_query(explain):
        parameters = {"k": 40, "explain": explain}
        body = build_new_objects(100)
        return small_server.post(f"{sparse_fusion}/query", json=body, params=parameters)

    assert len(assert_success(post_query(explain=False))["results"]) == 100
    assert_over_limit(post_query(explain=True), "1,628,000 values", "SIMFUSE_MAX_RESPONSE_VALUES")


def test_new_objects_are_counted_times_elements(small_server, sparse_fusion):
    body = build_new_objects(15_000)
    response = small_server.post(f"{sparse_fusion}/query", json=body, params={"k": 1})
    assert_over_limit(response, "the new objects")


def test_sparse_records_are_counted_as_objects_times_fields(small_server):
    dataset = upload_rows(small_server, (f"p{n},r,structured,f{n % 500},2\n" for n in range(8000)))
    assert_over_limit(small_server.post(f"{dataset}/fusions", json={}), "This fusion needs")
    assert_over_limit(small_server.post(f"{dataset}/spaces", json={}), "the cohort's data")
    assert_over_limit(small_server.get(f"{dataset}/quality"), "the quality report")


def test_unaligned_channels_are_counted_as_points_times_channels(small_server):
    dataset = create_empty_dataset(small_server)
    rows = "".join(f"p{n % 2},ecg,{n},1,c{n % 300}\n" for n in range(10_000))
    assert_success(
        post_csv(small_server, f"{dataset}/tuples", "object,element,time,value,channel\n" + rows)
    )
    job = wait_for_job(small_server, submit_fusion_job(small_server, dataset)[1])
    assert "memory for a series' aligned channels" in job["error"]["detail"]


def test_vocabulary_is_counted_while_tokenizing(small_server):
    notes = (" ".join(f"{n}x{word:x}" for word in range(40_000)) for n in range(8))
    dataset = upload_rows(small_server, (f"p{n},note,text,,{v}\n" for n, v in enumerate(notes)))
    job = wait_for_job(small_server, submit_fusion_job(small_server, dataset)[1])
    assert "memory for the words of a text element" in job["error"]["detail"]
    assert job["error"]["code"] == "over_limit"


def test_predictions_are_counted_times_neighbors(small_server):
    rows = (f"p{n},r,structured,age,{n}\n" for n in range(40))
    url = f"{train_classifier(small_server, rows, method='knn', k=20)}/predict"
    assert len(assert_success(small_server.post(url, json={"ids": ["p1"] * 100}))["results"]) == 100
    response = small_server.post(url, json={"ids": ["p1"] * 20_000})
    assert_over_limit(response, "The response would have", "SIMFUSE_MAX_RESPONSE_VALUES")


def test_predictions_are_counted_times_summaries(small_server):
    rows = (f"p{n},v,vector,,{' '.join([str(n + 1)] * 199)} 1\n" for n in range(40))
    classifier = train_classifier(small_server, rows, method="auto", folds=2)
    body = {"objects": [{"elements": {}}] * 12_000}
    response = small_server.post(f"{classifier}/predict", json=body)
    assert_over_limit(response, "the objects' summary features")


def test_clustering_matrix_is_counted(small_server):
    dataset = upload_rows(small_server, (f"p{n},r,structured,age,{n}\n" for n in range(6000)))
    fusion_id = compute_resource(small_server, dataset, "fusions", store="none").rpartition("/")[2]
    spec = {"fusion": fusion_id, "k": 2}
    job = assert_success(
        small_server.post(f"{dataset}/clusterings", json=spec, params={"wait": 120})
    )
    assert (job["error"]["code"], job["error"]["limit"]) == ("over_limit", BUDGET_SETTING)


@pytest.mark.parametrize("element_type", ["text", "set", "structured"])
def test_fusion_estimate_counts_stored_text(api, element_type):
    field = "name" if element_type == "structured" else ""
    rows = (f"p{n},e,{element_type},{field},{n}{'é' * 50_000}\n" for n in range(10))
    estimate = get_estimate(api, upload_rows(api, rows))
    assert 1_000_000 < estimate["disk_bytes"] < 1_010_000
    assert estimate["memory_bytes"] > 3_000_000


def test_fusion_estimate_shrinks_when_text_is_replaced(api):
    dataset = upload_rows(api, [f"p,note,text,,{'x' * 100_000}\n", "q,note,text,,short\n"])
    assert_success(api.put(f"{dataset}/objects/p/elements/note", json="brief"))
    expected = upload_rows(api, ["p,note,text,,brief\n", "q,note,text,,short\n"])
    assert get_estimate(api, dataset)["disk_bytes"] == get_estimate(api, expected)["disk_bytes"]


def test_subset_of_large_objects_is_measured(small_server):
    rows = [f"p{n},r,structured,name,{'x' * 4_500_000}{n}\n" for n in range(8)]
    dataset = upload_rows(small_server, rows + [f"q{n},r,structured,name,y\n" for n in range(99)])
    _, large = submit_fusion_job(small_server, dataset, objects=[f"p{n}" for n in range(8)])
    assert wait_for_job(small_server, large)["error"]["limit"] == BUDGET_SETTING
    compute_resource(small_server, dataset, "fusions", objects=[f"q{n}" for n in range(8)])


@pytest.mark.parametrize("archive_name", ARCHIVES)
def test_migration_measures_stored_text(tmp_path, archive_name):
    with tarfile.open(ARCHIVE_DIRECTORY / archive_name) as archive:
        archive.extractall(tmp_path, filter="data")
    with run_server_thread(data=tmp_path / "data") as api:
        path = api.context.database.data.engine.url.database
    with closing(sqlite3.connect(path)) as database:
        actual = dict(database.execute("SELECT id, text_bytes FROM elements"))
        expected = dict.fromkeys(actual, 0)
        for id_, field, text in database.execute("SELECT element_id, field, text FROM tuples"):
            expected[id_] += len((field + text).encode())
    assert actual == expected
    assert any(actual.values())


def test_pages_of_large_objects_are_shorter_and_skip_none(api, monkeypatch):
    sizes = [10, 10, 5000, 10, 3000, 3000, 10]
    dataset = upload_rows(api, (f"p{n},note,text,,{'x' * size}\n" for n, size in enumerate(sizes)))
    expected = assert_success(api.get(f"{dataset}/objects"))["items"]
    monkeypatch.setattr(object_views, "MAX_PAGE_BYTES", 20_000)
    assert assert_success(api.get(f"{dataset}/objects"))["items"] == expected[:2]
    assert fetch_all_items(api, f"{dataset}/objects") == expected


@pytest.mark.parametrize("object_count", [1, 30])
def test_json_objects_are_batched_by_values(small_server, object_count):
    """Read whole, this document would need more than the budget."""
    series = [[time, time % 7] for time in range(10_000)]
    elements = {f"e{n}": series for n in range(30 // object_count)}
    body = {"objects": [{"id": f"p{n}", "elements": elements} for n in range(object_count)]}
    dataset = create_empty_dataset(small_server)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(object_reader, "BATCH_BYTES", 8 * MIB)
        report = assert_success(small_server.post(f"{dataset}/tuples", json=body))
    assert (report["rows"], report["stored"]) == (object_count, 300_000)
    assert assert_success(small_server.get(f"{dataset}/objects/p0/elements/e0")) == series


def test_list_of_records_keeps_row_numbers_across_batches(api, dataset, monkeypatch):
    monkeypatch.setattr(record_reader, "LIST_BATCH_BYTES", 200)
    records = [{"object": "p", "element": "lab", "field": n, "value": 1} for n in range(50)]
    records[41] = "not a record"
    report = assert_success(
        api.post(f"{dataset}/tuples", json=records, params={"on_error": "skip"})
    )
    assert (report["stored"], [problem["row"] for problem in report["problems"]]) == (49, [42])


def test_syntax_error_in_object_list_is_located(api, dataset):
    response = api.post(f"{dataset}/tuples", content='{"objects": [\n  {,}]}', headers=JSON_HEADERS)
    assert_problem(response, code="invalid_input", match=r"\(line 2, column 4\)")


@pytest.mark.parametrize(
    ("route", "template", "cause"),
    [
        ("fusions", '{"objects": [%s]}', "one JSON document"),
        ("tuples", '{"objects": [%s]}', "the items of the JSON document"),
        ("tuples", '{"objects": [{"elements": {"e": [%s]}}]}', "one JSON document"),
        ("tuples", "[%s]", "the items of the JSON document"),
        ("fhir", '{"resourceType": "Bundle", "entry": [%s]}', "one JSON document"),
    ],
)
def test_json_values_are_counted_before_parsing(small_server, route, template, cause):
    content = template % ("[]," * 2_000_000 + "[]")
    url = f"{create_empty_dataset(small_server)}/{route}"
    assert_over_limit(small_server.post(url, content=content, headers=JSON_HEADERS), cause)


def test_long_line_is_rejected_while_reading(small_server):
    response = post_csv(
        small_server, f"{create_empty_dataset(small_server)}/tuples", "x" * 20 * MIB
    )
    assert_over_limit(response, "one line of the body")


def test_image_is_counted_before_decoding(small_server):
    url = f"{create_empty_dataset(small_server)}/objects/p/elements/scan"
    assert_over_limit(
        small_server.put(url, content=build_uniform_png(0, 4000)), "decoding an image"
    )


def test_parquet_page_is_counted_despite_forged_footer(small_server):
    content = write_parquet({"value": [" " * 64 * MIB]}, use_dictionary=False)
    size = pq.read_metadata(io.BytesIO(content)).row_group(0).column(0).total_uncompressed_size
    content = content.replace(encode_thrift_integer(size), encode_thrift_integer(MIB))
    footer = pq.read_metadata(io.BytesIO(content))
    assert footer.row_group(0).column(0).total_uncompressed_size == MIB
    response = small_server.post(f"{create_empty_dataset(small_server)}/tuples", content=content)
    assert_over_limit(response, "a row group of the Parquet file")


def test_parquet_values_with_shared_prefixes_are_counted(small_server):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    content = write_parquet({"value": ["x" * 2**16] * 1000}, **options)
    response = small_server.post(f"{create_empty_dataset(small_server)}/tuples", content=content)
    assert_over_limit(response, "a row group of the Parquet file")


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_with_many_pages_and_row_groups_is_read(api, dataset, version):
    file, times = io.BytesIO(), np.arange(3000)
    table = pa.table({"object": ["p"] * 3000, "element": ["e"] * 3000, "time": times})
    options = {"row_group_size": 1000, "max_rows_per_page": 100, "write_page_checksum": True}
    pq.write_table(
        table.append_column("value", [times]), file, data_page_version=version, **options
    )
    assert assert_success(api.post(f"{dataset}/tuples", content=file.getvalue()))["stored"] == 3000


def test_request_gets_503_while_others_use_the_budget(small_server, sparse_fusion):
    def post_pairs(count):
        pairs = {"pairs": [["p1", "p2"]] * count}
        return small_server.post(f"{sparse_fusion}/distances", json=pairs)

    with small_server.context.memory.open_scope():
        reserve_memory(99 * MIB, "a test")
        assert_problem(post_pairs(1000), 503, code="unavailable", match="Other requests and jobs")
        assert_success(post_pairs(100))
    assert_success(post_pairs(1000))


def test_budget_follows_resource_limit(tmp_path):
    with run_server_process(tmp_path, command=resource_limited_cli.COMMAND) as api:
        content = '{"objects": [' + "[]," * 2_000_000 + "[]]}"
        response = api.post(f"{create_empty_dataset(api)}/fusions", content=content)
    expected_budget = (resource_limited_cli.MEMORY_BYTES - 640 * MIB) * 3 // 4
    assert_over_limit(response, f"the limit is {expected_budget:,}")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/app", {"pod/memory.max": "1500\n", "pod/app/memory.max": "max\n"}),
        ("0::/", {"memory.max": "1500\n"}),
        ("5:cpu:/other\n4:memory:/docker/app", {"memory/memory.limit_in_bytes": "1500\n"}),
    ],
)
def test_cgroup_limit_is_found(tmp_path, membership, files):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(read_cgroup_limits(tmp_path)) == [1500]


def test_oversized_cache_entry_is_evicted_for_a_reservation(tmp_path):
    with run_server_thread(data=tmp_path, cache_bytes=0, max_working_memory_bytes=100 * MIB) as api:
        cache, key = api.context.cache, ("entry", 1)
        with api.context.memory.open_scope():
            entry = cache.get(key, lambda: np.empty(40 * MIB, np.uint8))
            reserve_memory(70 * MIB, "a test")
        assert cache.peek(key) is not entry


def test_job_that_kills_the_server_twice_fails(tmp_path):
    trap, data = FaultInjector(tmp_path), tmp_path / "data"
    trap.set_fault("hold", 0)
    for start_count in (1, 2):
        with run_server_process(data, command=trap.command, threads=1) as api:
            if start_count == 1:
                job, path = submit_fusion_job(api, create_basic_dataset(api))
            wait_until(lambda: len(trap.list_intercepted_bands(job)) == start_count)  # noqa: B023
            api.process.kill()
    with run_server_thread(data=data, threads=1) as api:
        error = wait_for_job(api, path)["error"]
    assert error["code"] == "job_failed"
    assert "started 2 times" in error["detail"]
