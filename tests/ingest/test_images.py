"""Images, notes and vectors over HTTP."""

import sqlite3
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_matrix,
    post_csv,
)
from tests.support.images import build_uniform_png, build_zip, encode_dicom
from tests.support.servers import run_server_thread, wait_until

PNG_HEADERS, ZIP_HEADERS = {"Content-Type": "image/png"}, {"Content-Type": "application/zip"}
SCANS = {
    "scans/a.png": build_uniform_png(10),
    "scans/b.png": build_uniform_png(20),
    "scans/Zoë.png": build_uniform_png(200),
}


def put_element(api, dataset, id_, content, headers=PNG_HEADERS, element="xray"):
    return api.put(f"{dataset}/objects/{id_}/elements/{element}", content=content, headers=headers)


def post_zip(api, dataset, manifest, files=SCANS, **params):
    content = build_zip({"manifest.csv": manifest, **files})
    return api.post(f"{dataset}/images/xray", content=content, headers=ZIP_HEADERS, params=params)


def fetch_preview_gray(api, dataset, id_, **params):
    response = api.get(f"{dataset}/objects/{id_}/elements/xray/image.png", params=params)
    assert response.headers["content-type"] == "image/png", response.text
    return Image.open(BytesIO(response.content)).getpixel((0, 0))


@pytest.mark.parametrize("media_type", ["image/png", "application/octet-stream", "image/jpeg"])
def test_image_is_detected_by_content(api, dataset, media_type):
    first = assert_success(
        put_element(api, dataset, "p", build_uniform_png(10), {"Content-Type": media_type})
    )
    assert (
        assert_success(put_element(api, dataset, "p", build_uniform_png(10)))["revision"]
        == first["revision"]
    )
    assert fetch_preview_gray(api, dataset, "p") == 10


def test_new_image_replaces_stored_image(api, dataset):
    assert_success(put_element(api, dataset, "p", build_uniform_png(10)))
    assert assert_success(put_element(api, dataset, "p", build_uniform_png(90)))["replaced"] == 1
    assert fetch_preview_gray(api, dataset, "p") == 90


@pytest.mark.parametrize(
    ("content", "status", "code", "message"),
    [
        (build_uniform_png(50)[:45], 422, "invalid_input", "damaged"),
        (b"GIF89a", 415, "unsupported_media_type", "not a PNG"),
    ],
    ids=["truncated", "gif"],
)
def test_invalid_image_leaves_stored_image(api, dataset, content, status, code, message):
    assert_success(put_element(api, dataset, "p", build_uniform_png(90)))
    assert_problem(put_element(api, dataset, "p", content), status, code=code, match=message)
    assert fetch_preview_gray(api, dataset, "p") == 90


def test_image_object_view_round_trips(api, dataset):
    revision = assert_success(put_element(api, dataset, "p", build_uniform_png(10)))["revision"]
    view = assert_success(api.get(f"{dataset}/objects/p"))
    assert assert_success(api.put(f"{dataset}/objects/p", json=view))["revision"] == revision
    assert fetch_preview_gray(api, dataset, "p") == 10


def test_image_copied_from_object_view_has_no_preview(api, dataset):
    assert_success(put_element(api, dataset, "p", build_uniform_png(10)))
    view = assert_success(api.get(f"{dataset}/objects/p"))
    assert_success(api.put(f"{dataset}/objects/copy", json={"elements": view["elements"]}))
    response = api.get(f"{dataset}/objects/copy/elements/xray/image.png")
    assert_problem(response, 404, code="not_found", match="no preview")


@pytest.fixture
def note_url(api, dataset):
    """Declare a text element, and return the URL of the object p's value."""
    assert_success(api.put(f"{dataset}/elements/note", json={"type": "text"}))
    assert_success(api.put(f"{dataset}/objects/p/elements/note", json="Cough"))
    return f"{dataset}/objects/p/elements/note"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_plain_text_is_decoded(api, note_url, encoding):
    content = "Fièvre élevée.\r\nToux sèche.".encode(encoding)
    assert_success(api.put(note_url, content=content, headers={"Content-Type": "text/plain"}))
    assert assert_success(api.get(note_url)) == "Fièvre élevée.\nToux sèche."


def test_text_element_rejects_image(api, note_url):
    response = api.put(note_url, content=build_uniform_png(1), headers=PNG_HEADERS)
    assert_problem(response, code="invalid_input", match="is text, not image")


def test_text_element_has_no_preview(api, note_url):
    assert_problem(api.get(f"{note_url}/image.png"), 404, code="not_found", match="no images")


TIMED_MANIFEST = (
    "object,file,time,type\np,scans/a.png,0,PA\np,Zoë.png,9,PA\nq,.\\scans\\b.png,1,AP\nr,,,\n"
)


def test_zip_report_counts_manifest_rows(api, dataset):
    report = assert_success(post_zip(api, dataset, TIMED_MANIFEST))
    assert (report["rows"], report["stored"], report["missing"]) == (4, 3, 1)


def test_repeated_zip_creates_no_revision(api, dataset):
    revision = assert_success(post_zip(api, dataset, TIMED_MANIFEST))["revision"]
    assert assert_success(post_zip(api, dataset, TIMED_MANIFEST))["revision"] == revision


def test_preview_is_latest_image_unless_time_is_given(api, dataset):
    assert_success(post_zip(api, dataset, TIMED_MANIFEST))
    assert fetch_preview_gray(api, dataset, "p") == 200
    assert fetch_preview_gray(api, dataset, "p", time=0) == 10


@pytest.mark.parametrize(("window", "expected_id"), [(None, "q"), ({"to": 5}, "p")])
def test_time_window_selects_image(api, dataset, window, expected_id):
    assert_success(post_zip(api, dataset, TIMED_MANIFEST))
    fusion = compute_resource(api, dataset, "fusions", time=window)
    response = assert_success(
        api.post(f"{fusion}/query?k=1", content=build_uniform_png(11), headers=PNG_HEADERS)
    )
    assert response["results"][0]["neighbors"][0]["id"] == expected_id


def test_query_accepts_zip(api, dataset):
    assert_success(post_zip(api, dataset, "object,file\np,a.png\nq,Zoë.png\n"))
    files = {
        "list.csv": "who;scan\nx;1.png\ny;2.png\n",
        "1.png": build_uniform_png(200),
        "2.png": build_uniform_png(10),
    }
    url = compute_resource(api, dataset, "fusions") + "/query?k=1&object=who&file=scan"
    results = assert_success(api.post(url, content=build_zip(files), headers=ZIP_HEADERS))[
        "results"
    ]
    nearest_neighbors = [
        (item["id"], item["neighbors"][0]["id"], item["neighbors"][0]["fm"]) for item in results
    ]
    assert nearest_neighbors == [("x", "q", 0), ("y", "p", 0)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("q,c.png", "no files named 'c.png'"),
        ("q,../../a.png", "no files named"),
        ("q,twin.png", "2 files named"),
        ("q,cut.png", "'cut.png': The image is damaged"),
        ("q,manifest.csv", "not a PNG"),
        ("p,b.png", "another image at this time"),
    ],
)
def test_invalid_manifest_row_is_rejected(api, dataset, line, message):
    files = SCANS | {
        "cut.png": build_uniform_png(1)[:45],
        "1/twin.png": build_uniform_png(1),
        "2/twin.png": build_uniform_png(2),
    }
    manifest = f"object,file\np,a.png\n{line}\n"
    assert_problem(
        post_zip(api, dataset, manifest, files), code="bad_rows", match=f"^Row 3: .*{message}"
    )
    assert assert_success(api.get(dataset))["objects"] == 0
    assert assert_success(post_zip(api, dataset, manifest, files, on_error="skip"))["rejected"] == 1
    assert fetch_preview_gray(api, dataset, "p") == 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (build_uniform_png(1), "not a complete zip"),
        (build_zip(SCANS), "needs a manifest.csv"),
        (build_zip({"manifest.csv": "object,path\np,a.png\n"}), "Name the right one in file="),
    ],
    ids=["no zip", "no manifest", "no column"],
)
def test_invalid_zip_is_rejected(api, dataset, content, message):
    response = api.post(f"{dataset}/images/xray", content=content, headers=ZIP_HEADERS)
    assert_problem(response, code="invalid_input", match=message)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="module")
def local_api(data_directory):
    """Run a SQLite server whose files the tests can inspect."""
    settings = {"max_expanded_bytes": 100_000, "housekeeping_seconds": 0.1}
    with run_server_thread(data=data_directory, **settings) as client:
        yield client


def is_on_disk(directory, content):
    return any(content in path.read_bytes() for path in directory.rglob("*") if path.is_file())


def test_previews_are_deleted_with_their_images(local_api, data_directory):
    def count_previews():
        with closing(sqlite3.connect(data_directory / "data.sqlite")) as database:
            return database.execute("SELECT count(*) FROM previews").fetchone()[0]

    dataset, initial_count = create_empty_dataset(local_api), count_previews()
    for id_, gray in [("p", 1), ("p", 2), ("q", 3), ("r", 2)]:
        assert_success(put_element(local_api, dataset, id_, build_uniform_png(gray)))
    assert count_previews() == initial_count + 3
    assert_success(local_api.delete(f"{dataset}/objects/p"))
    assert count_previews() == initial_count + 2
    assert fetch_preview_gray(local_api, dataset, "r") == 2
    assert_success(local_api.delete(f"{dataset}/elements/xray"))
    assert count_previews() == initial_count


def test_dicom_metadata_is_not_stored(local_api, data_directory):
    scan = encode_dicom(np.eye(8, dtype=np.uint16), PatientName="Zebediah")
    assert_success(put_element(local_api, create_empty_dataset(local_api), "q", scan))
    assert not is_on_disk(data_directory, b"Zebediah")


def test_zip_over_expansion_limit_is_rejected(local_api):
    files = {"big": bytes(200_000)}
    response = post_zip(local_api, create_empty_dataset(local_api), "object,file\ns,big\n", files)
    assert_problem(response, 413, code="too_large", match="SIMFUSE_MAX_EXPANDED_BYTES")


@pytest.fixture
def vector_dataset(api, dataset):
    """Store vectors of length 3 from a wide table."""
    assert_success(api.put(f"{dataset}/elements/e", json={"type": "vector"}))
    assert_success(
        post_csv(api, f"{dataset}/tables/e", "id,d1,d2,d10\np,1,0,0.25\nq,0,-1,0\n", id="id")
    )
    return dataset


def test_vectors_from_wide_table_survive_redeclaration(api, vector_dataset):
    assert_success(
        api.put(f"{vector_dataset}/elements/e", json={"type": "vector", "missing": ["none"]})
    )
    assert assert_success(api.get(f"{vector_dataset}/objects/p/elements/e")) == [1, 0, 0.25]


def test_vector_of_another_length_is_rejected(api, vector_dataset):
    response = api.put(f"{vector_dataset}/objects/r/elements/e", json=[1, 2])
    assert_problem(response, code="bad_rows", match="2 numbers.* 3")


def test_erasure_removes_words_and_preserves_other_distances(local_api, data_directory):
    notes = "object,value\np,dry cough zebediah\nq,dry cough and fever\nr,fever and rash\ns,cough\n"
    dataset = create_empty_dataset(local_api)
    assert_success(post_csv(local_api, f"{dataset}/tuples", notes, element="=note", type="=text"))
    fusion = compute_resource(local_api, dataset, "fusions", store="none")
    before = fetch_matrix(local_api, fusion)
    assert is_on_disk(data_directory, b"zebediah")
    assert_success(local_api.delete(f"{dataset}/objects/p"))
    wait_until(
        lambda: assert_success(local_api.get(f"{dataset}/erasures/p"))["status"] == "succeeded"
    )
    assert not is_on_disk(data_directory, b"zebediah")
    np.testing.assert_array_equal(fetch_matrix(local_api, fusion), before[1:, 1:])


def post_zip_with_raw_name(api, dataset, name):
    """Send a member `name` (4 bytes) without the UTF-8 flag, as macOS does."""
    files = {"manifest.csv": "object,file\np,Zoë.png\n", "Zo__.png": build_uniform_png(9)}
    content = build_zip(files).replace(b"Zo__", name)
    return api.post(f"{dataset}/images/scan", content=content, headers=ZIP_HEADERS)


def test_zip_names_are_utf8_without_flag(api, dataset):
    assert assert_success(post_zip_with_raw_name(api, dataset, "Zoë".encode()))["stored"] == 1


def test_zip_name_in_other_encoding_is_rejected(api, dataset):
    response = post_zip_with_raw_name(api, dataset, "Zoë_".encode("cp437"))
    assert_problem(response, code="invalid_input", match="'Zo\ufffd_.png' in the zip is not UTF-8")
