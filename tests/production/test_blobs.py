import pytest

from simfuse.errors import Unavailable
from simfuse.store.blobs.local import BlobDirectory, list_files
from simfuse.store.blobs.s3 import S3BlobDirectory
from tests.support.servers import find_free_port


@pytest.fixture(params=["directory", "s3"])
def store_views(request, tmp_path):
    """Two independent views of one blob store."""
    if request.param == "directory":
        return BlobDirectory(tmp_path), BlobDirectory(tmp_path)
    url = request.getfixturevalue("s3").create_bucket()
    return [S3BlobDirectory.from_url(url, cache_directory=tmp_path / name) for name in "ab"]


def write_files(blob_directory, files):
    with blob_directory.stage_files() as directory:
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)


def read_files(blob_directory):
    directory = blob_directory.get_local_path()
    return {name: (directory / name).read_bytes() for name in list_files(directory)}


def test_written_files_are_visible_to_other_machine(store_views):
    first, second = store_views
    files = {"empty": b"", "deep/er/large": bytes(range(256)) * 50_000}
    write_files(first / "job", files)
    assert read_files(second / "job") == files
    write_files(first / "job" / "deep", {"later": b"2"})
    assert read_files(second / "job") == files | {"deep/later": b"2"}
    assert sorted((second / "job").list_children()) == ["deep", "empty"]


def test_failed_write_publishes_nothing(store_views, tmp_path):
    first, second = store_views
    with pytest.raises(TypeError):
        write_files(first / "job", {"first": b"1", "second": None})
    assert read_files(second / "job") == {}
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_delete_preserves_directory_with_same_prefix(store_views):
    first, second = store_views
    write_files(first / "job", {"a": b"1"})
    write_files(first / "job2", {"a": b"2"})
    (second / "job").delete()
    (second / "job").delete()
    assert first.list_children() == ["job2"]
    assert read_files(second / "job2") == {"a": b"2"}


def test_file_is_fetched_once(s3, tmp_path):
    url = s3.create_bucket()
    write_files(
        S3BlobDirectory.from_url(url, cache_directory=tmp_path / "a") / "job", {"snapshot": b"1"}
    )
    for _ in range(3):
        assert read_files(
            S3BlobDirectory.from_url(url, cache_directory=tmp_path / "b") / "job"
        ) == {"snapshot": b"1"}
    assert s3.list_downloads(url) == ["job/snapshot"]


def test_unreachable_bucket_raises_unavailable(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(Unavailable, match="storage"):
        write_files(
            S3BlobDirectory.from_url("s3://results", cache_directory=tmp_path) / "job", {"a": b"1"}
        )
