"""Each limit, on a server that would run out of memory if it did the work before the check."""

import gzip
import io
import json
import struct
from contextlib import closing
from http.client import HTTPConnection
from zlib import crc32

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from simfuse.core.data.schema import Schema
from simfuse.core.fusion.spec import FusionSpec
from simfuse.limits import Limits
from simfuse.services.fusions.estimate import FusionEstimate
from simfuse.settings import Settings
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.elements import StoredElement
from tests.support import resource_limited_cli
from tests.support.access import create_key
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.images import build_uniform_png, build_zip, encode_dicom, encode_image
from tests.support.servers import ADMIN_KEY, run_server_process, run_server_thread

MIB = 2**20
HEADER = "object,element,field,value\n"
LOWERED_LIMITS = {
    "max_body_bytes": 16 * MIB,
    "max_expanded_bytes": 32 * MIB,
    "max_json_bytes": 4 * MIB,
    "max_cells": 10_000,
    "max_series_points": 20_000,
    "max_image_pixels": 1_000_000,
    "max_image_frames": 5,
    "max_request_pixels": 2_000_000,
    "max_new_values": 30_000,
    "max_fusion_disk_bytes": 1_000_000,
    "max_fusion_memory_bytes": 2_000_000,
    "max_fusion_seconds": 0.003,
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    data = tmp_path_factory.mktemp("capped")
    with run_server_process(
        data, command=resource_limited_cli.COMMAND, threads=2, **LOWERED_LIMITS
    ) as client:
        yield client
        assert client.process.poll() is None


@pytest.fixture(scope="module")
def fusion(api):
    dataset = create_empty_dataset(api)
    assert_success(
        post_csv(api, f"{dataset}/tuples", build_table(f"p{n},record,age,{n}" for n in range(200)))
    )
    return compute_resource(api, dataset, "fusions", store="none")


def build_table(rows):
    return HEADER + "\n".join(rows)


def build_image_archive(images):
    manifest = "object,file\n" + "".join(f"p{n},{n}.img\n" for n in range(len(images)))
    return build_zip({"manifest.csv": manifest} | {f"{n}.img": x for n, x in enumerate(images)})


def post_body(api, path, content, media_type, **params):
    return api.post(path, content=content, headers={"Content-Type": media_type}, params=params)


def assert_limit_error(response, limit, status=422):
    setting = f"SIMFUSE_{limit.upper()}"
    code = {413: "too_large", 422: "over_limit", 429: "too_many_requests"}[status]
    assert_problem(response, status, code=code, match=setting)
    assert response.json()["limit"] == setting


def test_oversized_content_length_is_rejected_before_reading(api, dataset):
    with closing(HTTPConnection("127.0.0.1", api.base_url.port)) as connection:
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Content-Length": str(2**40)}
        connection.request("POST", f"{dataset}/tuples", headers=headers)
        response = connection.getresponse()
        assert (response.status, json.load(response)["limit"]) == (413, "SIMFUSE_MAX_BODY_BYTES")


def test_chunked_body_size_is_limited(api, dataset):
    chunks = (b"\n" * MIB for _ in range(17))
    assert_limit_error(
        post_body(api, f"{dataset}/tuples", chunks, "text/csv"), "max_body_bytes", 413
    )


def test_expanded_table_size_is_limited(api, dataset):
    four_gigabytes = gzip.compress(b"\n" * MIB) * 4096
    workbook = build_zip({"xl/workbook.xml": b"", "xl/worksheets/sheet1.xml": b" " * 33 * MIB})
    many_rows, long_words = io.BytesIO(), io.BytesIO()
    pl.select(value=pl.repeat(True, 20_000_000)).write_parquet(many_rows)
    same_word = pl.repeat("x" * MIB, 4096, dtype=pl.Enum(["x" * MIB]))
    pl.select(object=pl.lit("p"), element=pl.lit("e"), value=same_word).write_parquet(long_words)
    for body in (four_gigabytes, workbook, many_rows.getvalue(), long_words.getvalue()):
        response = post_body(api, f"{dataset}/tuples", body, "application/octet-stream")
        assert_limit_error(response, "max_expanded_bytes", 413)


def test_expanded_image_archive_size_is_limited(api, dataset):
    archive = build_zip({"manifest.csv": "object,file\np,p.png", "p.png": b"\0" * 33 * MIB})
    response = post_body(api, f"{dataset}/images/scan", archive, "application/zip")
    assert_limit_error(response, "max_expanded_bytes", 413)


@pytest.mark.parametrize(
    "cell", [lambda: " " * 33 * MIB, lambda: np.zeros(17 * MIB, bool)], ids=["text", "list"]
)
def test_parquet_size_is_checked_from_footer(api, dataset, cell):
    file = io.BytesIO()
    pq.write_table(pa.table({"value": [cell()]}), file, compression="zstd")
    body = bytearray(file.getvalue())
    body[8:60] = bytes(52)  # reading the page would give a different error
    response = post_body(api, f"{dataset}/tuples", bytes(body), "application/x-parquet")
    assert_limit_error(response, "max_expanded_bytes", 413)


def put_image(api, dataset, content):
    return api.put(f"{dataset}/objects/p/elements/scan", content=content)


def build_image_stacks(frame_count, side):
    """Return a multi-frame DICOM file and a multi-frame TIFF file."""
    pixels = np.zeros((frame_count, side, side), np.uint8)
    later_frames = [Image.fromarray(frame) for frame in pixels[1:]]
    return encode_dicom(pixels), encode_image(
        pixels[0], "TIFF", save_all=True, append_images=later_frames
    )


def build_oversized_png():
    """Return a small PNG whose header declares 50,000 by 50,000 pixels."""
    png = build_uniform_png(0)
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", crc32(header)) + png[33:]


def test_image_pixel_count_is_limited(api, dataset):
    for content in (build_uniform_png(0, 1001), build_oversized_png(), *build_image_stacks(2, 708)):
        assert_limit_error(put_image(api, dataset, content), "max_image_pixels")
    assert assert_success(api.get(dataset))["revision"] == 0


def test_image_frame_count_is_limited(api, dataset):
    for content in build_image_stacks(6, 4):
        assert_limit_error(put_image(api, dataset, content), "max_image_frames")
    assert assert_success(api.get(dataset))["revision"] == 0


def test_archived_image_pixel_count_is_limited(api, dataset):
    archive = build_image_archive([build_oversized_png()])
    response = post_body(api, f"{dataset}/images/scan", archive, "application/zip")
    assert_problem(response, code="bad_rows", match="SIMFUSE_MAX_IMAGE_PIXELS")
    assert assert_success(api.get(dataset))["revision"] == 0


def test_images_at_limits_are_accepted(api, dataset):
    for content in (build_uniform_png(0, 1000), *build_image_stacks(5, 4)):
        assert_success(put_image(api, dataset, content))


def test_total_pixel_count_of_request_is_limited(api, dataset):
    path, images = f"{dataset}/images/scan", [build_uniform_png(level, 1000) for level in range(3)]
    assert_limit_error(
        post_body(api, path, build_image_archive(images), "application/zip"),
        "max_request_pixels",
        413,
    )
    assert (
        assert_success(post_body(api, path, build_image_archive(images[:2]), "application/zip"))[
            "stored"
        ]
        == 2
    )


def test_value_count_of_query_objects_is_limited(api, fusion):
    rows = [f"new{n % 2},lab,{n},1" for n in range(LOWERED_LIMITS["max_new_values"])]
    rows[:2] = ["new0,record,age,5", "new1,record,age,6"]
    assert len(assert_success(post_csv(api, f"{fusion}/query", build_table(rows)))["results"]) == 2
    assert_limit_error(
        post_csv(api, f"{fusion}/query", build_table([*rows, "new0,lab,-1,1"])), "max_new_values"
    )


JSON_BODIES = [
    ("fusions", "application/json"),
    ("tuples", "application/json"),
    ("tuples", "application/x-ndjson"),
    ("fhir", "application/fhir+json"),
    ("fhir", "application/fhir+ndjson"),
]


FIRST_LINE = '{"resourceType": "Patient", "id": "a"}\n'


@pytest.mark.parametrize(("route", "media_type"), JSON_BODIES)
def test_json_size_is_limited(api, dataset, route, media_type):
    prefix = FIRST_LINE if "ndjson" in media_type else ""
    content = prefix + '{"objects": [' + "[]," * 2 * MIB + "[]]}"
    response = post_body(api, f"{dataset}/{route}", content, media_type)
    assert_limit_error(response, "max_json_bytes", 413)


@pytest.mark.parametrize("depth", [64, 1_000_000])
@pytest.mark.parametrize(("route", "media_type"), JSON_BODIES)
def test_json_depth_is_limited(api, dataset, route, media_type, depth):
    prefix = FIRST_LINE if "ndjson" in media_type else ""
    content = prefix + '{"objects": ' + "[" * depth + "]" * depth + "}"
    assert_limit_error(post_body(api, f"{dataset}/{route}", content, media_type), "max_json_depth")


def test_brackets_in_text_are_not_nesting(api, dataset):
    record = {"a": "ends in \\", "b": '"[{' * 100}
    assert_success(api.put(f"{dataset}/objects/p", json={"elements": {"record": record}}))
    assert assert_success(api.get(f"{dataset}/objects/p/elements/record")) == record


def build_series_rows():
    """Return the rows of a series with one point more than the limit."""
    return [f"p,lab,{time},1" for time in range(LOWERED_LIMITS["max_series_points"] + 1)]


def test_query_series_length_is_limited(api, dataset):
    rows = build_series_rows()
    assert_success(post_csv(api, f"{dataset}/tuples", build_table([*rows[:2], "q,lab,0,2"])))
    fusion = compute_resource(api, dataset, "fusions")
    assert_limit_error(post_csv(api, f"{fusion}/query", build_table(rows)), "max_series_points")


def test_series_length_is_limited_across_uploads(api, dataset):
    *rows, last_row = build_series_rows()
    assert_success(post_csv(api, f"{dataset}/tuples", build_table(rows[:2])))
    assert_success(post_csv(api, f"{dataset}/tuples", build_table(rows)))
    response = post_csv(api, f"{dataset}/tuples", build_table([last_row]))
    assert_limit_error(response, "max_series_points")
    assert assert_success(api.get(dataset))["tuples"] == len(rows)


@pytest.mark.parametrize(
    ("row", "limit"), [("p,e{},0,1", "max_elements"), ("p,e,f{},1", "max_fields")]
)
def test_long_table_name_count_is_limited(api, dataset, row, limit):
    table = build_table(map(row.format, range(40_000)))
    assert_limit_error(post_csv(api, f"{dataset}/tuples", table), limit)
    assert assert_success(api.get(dataset))["revision"] == 0


def test_wide_table_column_count_is_limited(api, dataset):
    table = ",".join(f"f{n}" for n in range(40_000)) + "\n" + ",".join("1" * 40_000)
    assert_limit_error(post_csv(api, f"{dataset}/tables/e", table), "max_fields")
    assert assert_success(api.get(dataset))["revision"] == 0


def test_pair_count_is_limited(api, fusion):
    body = {"pairs": [["p1", "p2"]] * (Limits().max_pairs + 1)}
    assert_limit_error(api.post(f"{fusion}/distances", json=body), "max_pairs")


def test_neighbor_count_is_limited(api, fusion):
    assert_limit_error(api.get(f"{fusion}/neighbors", params={"object": "p1", "k": 10**9}), "max_k")
    table = build_table(["new,record,age,5"])
    assert_limit_error(post_csv(api, f"{fusion}/query", table, k=10**9), "max_k")


def test_matrix_cell_count_is_limited(api, fusion):
    assert_limit_error(api.get(f"{fusion}/matrices/fm"), "max_cells")
    assert len(assert_success(api.get(f"{fusion}/matrices/fm", params={"limit": 50}))["rows"]) == 50


@pytest.fixture(scope="module")
def large_dataset(api):
    """A dataset whose fused matrix exceeds the disk limit."""
    dataset = create_empty_dataset(api)
    assert_success(
        post_csv(api, f"{dataset}/tuples", build_table(f"p{n},record,age,{n}" for n in range(1000)))
    )
    return dataset


def estimate_fusion(api, dataset, **spec):
    return assert_success(api.post(f"{dataset}/fusions", json=spec, params={"dry_run": True}))


def test_dry_run_reports_estimate_and_exceeded_limit(api, large_dataset):
    estimate = estimate_fusion(api, large_dataset, store="fused")
    assert estimate["objects"] == 1000
    assert 4 * 1000**2 / 2 <= estimate["disk_bytes"] < 4 * 1000**2  # one triangle of float32
    assert estimate["refusal"]["limit"] == "SIMFUSE_MAX_FUSION_DISK_BYTES"


def test_fusion_disk_size_is_limited(api, large_dataset):
    response = api.post(f"{large_dataset}/fusions", json={"store": "fused"})
    assert_limit_error(response, "max_fusion_disk_bytes")
    assert assert_success(api.get(f"{large_dataset}/fusions"))["items"] == []


def test_automatic_store_stays_within_limits(api, large_dataset):
    assert estimate_fusion(api, large_dataset)["refusal"] is None
    assert assert_success(api.get(f"{large_dataset}/fusions"))["items"] == []


@pytest.mark.parametrize(
    ("spec", "limit"),
    [
        ({}, "max_fusion_memory_bytes"),
        ({"objects": [f"p{n}" for n in range(6)]}, "max_fusion_seconds"),
    ],
)
def test_fusion_cost_is_limited(api, dataset, spec, limit):
    assert_success(
        post_csv(
            api, f"{dataset}/tuples", build_table(f"p{n % 9},lab,{n},1" for n in range(20_000))
        )
    )
    assert_limit_error(api.post(f"{dataset}/fusions", json=spec), limit)


def test_queued_jobs_are_limited_per_key(tmp_path):
    with run_server_thread(data=tmp_path, max_queued_jobs=2) as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", build_table(["p,record,age,1"])))
        api.context.kernels_loaded.clear()  # no job starts
        (_, first), (_, second) = create_key(api, "write"), create_key(api, "write")

        def submit_fusion(key, weight):
            return api.post(f"{dataset}/fusions", json={"weights": {"record": weight}}, headers=key)

        job_ids = [assert_success(submit_fusion(first, weight))["id"] for weight in (1, 2, 2)]
        assert_limit_error(submit_fusion(first, 3), "max_queued_jobs", 429)
        assert_success(submit_fusion(second, 4))
        assert_success(api.post(f"{dataset}/fusions/{job_ids[0]}/cancel"))
        assert_success(submit_fusion(first, 3))


def test_key_request_rate_is_limited(api):
    key_id, headers = create_key(api, "read", requests_per_second=0.001)
    assert_success(api.get("/v1/me", headers=headers))
    for _ in range(3):
        response = api.get("/v1/me", headers=headers)
        assert_problem(response, 429, code="too_many_requests", match="requests_per_second")
        assert "retry-after" in response.headers
    assert assert_success(api.get("/v1/audit", params={"key": key_id, "refused": True}))["items"]


def test_global_rate_limit_applies_to_admin_key(tmp_path):
    with run_server_thread(data=tmp_path, max_requests_per_second=0.001) as api:
        assert_success(api.get("/v1/me"))
        assert_limit_error(api.get("/v1/me"), "max_requests_per_second", 429)
        assert_success(api.get("/healthz"))


@pytest.mark.parametrize(
    ("objects", "store", "loads"),
    [
        (1_000_000, "none", [("series", 5_000_000)] * 6 + [("structured", 5_000_000)]),
        (100_000, "neighbors", [("series", 1_200_000)] * 37),
        (1000, "all", [("series", 50_000)] * 500),
    ],
)
def test_default_limits_allow_large_fusions(objects, store, loads):
    stored_elements = {
        str(n): StoredElement(n, str(n), Schema(type=kind), objects=objects, tuples=tuples)
        for n, (kind, tuples) in enumerate(loads)
    }
    spec, settings = (
        FusionSpec(store=store, weights=dict.fromkeys(stored_elements, 1)),
        Settings(max_working_memory_bytes=16 * 2**30),
    )
    estimate = FusionEstimate.from_counts(
        settings, Dataset("id", "large", 1, objects), stored_elements, spec
    )
    assert estimate.find_limit_error(settings) is None


def test_default_limits_allow_long_series_and_many_elements(tmp_path):
    rows = [f"p,long,{n},1" for n in range(50_000)] + [f"p,e{n},0,1" for n in range(500)]
    with run_server_thread(data=tmp_path) as api:
        dataset = create_empty_dataset(api)
        assert (
            assert_success(post_csv(api, f"{dataset}/tuples", build_table(rows)))["stored"]
            == 50_500
        )
        assert (
            assert_success(api.post(f"{dataset}/fusions?dry_run=true", json={}))["refusal"] is None
        )
