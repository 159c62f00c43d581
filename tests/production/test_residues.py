"""Data that must survive a killed server, or must not be written outside the data directory."""

import os
import subprocess
import sys

import psycopg

from simfuse.store.blobs.s3 import LARGE_FILE_BYTES, S3BlobDirectory
from simfuse.store.control.audit import AuditRecord
from simfuse.store.control.audit_journal import JournalSegment, drain_abandoned_segments
from tests.support.api_requests import (
    assert_success,
    compute_resource,
    create_empty_dataset,
    fetch_all_items,
    post_csv,
)
from tests.support.datasets.randomized import HEADER, SMALL_TABLE
from tests.support.servers import run_server_process, run_server_thread, wait_until


def test_killed_server_loses_no_audit_entry_of_a_read(tmp_path):
    with run_server_process(tmp_path, audit_seconds=3600) as api:
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", SMALL_TABLE))
        assert_success(api.get(f"{dataset}/objects/a"))
        api.process.kill()
    (segment,) = (tmp_path / "audit-journal").iterdir()
    with segment.open("a") as file:
        file.write('\n{"id": "trunc')
    with run_server_thread(data=tmp_path) as api:
        wait_until(lambda: not segment.exists())
        entries = fetch_all_items(api, "/v1/audit", object="a", access="read")
    assert [entry["action"] for entry in entries] == ["get_object"]
    assert list((tmp_path / "audit-journal").iterdir()) == []


def test_journal_of_live_server_is_not_drained(tmp_path):
    segment = JournalSegment(tmp_path)
    segment.append(AuditRecord("id", None, None, "read", "me", None, None, [], 200, None, None))
    assert list(drain_abandoned_segments(tmp_path)) == []
    assert len(list(tmp_path.iterdir())) == 1
    segment.delete()


def test_sqlite_temporary_files_are_in_data_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("SQLITE_TMPDIR", raising=False)
    script = """if True:
        import sys
        from pathlib import Path
        from simfuse.cli.server import configure_process
        with configure_process(Path(sys.argv[1])):
            import sqlite3
            connection = sqlite3.connect("")  # a temporary database, as VACUUM opens
            connection.execute("CREATE TABLE copy AS SELECT randomblob(10000000)")
            print(*(path.resolve().parent for path in Path("/proc/self/fd").iterdir()))"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert str(tmp_path) in output.split()


def test_parquet_export_does_not_use_tmpdir(api, small_dataset, tmp_path, monkeypatch):
    fusion = compute_resource(api, small_dataset, "fusions")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    assert api.get(f"{fusion}/matrices/fm?format=parquet").content.endswith(b"PAR1")


def test_large_file_is_uploaded_in_one_request(s3, tmp_path):
    url, content = s3.create_bucket(), os.urandom(LARGE_FILE_BYTES + 1)
    bucket = S3BlobDirectory.from_url(url, cache_directory=tmp_path / "copies") / "job"
    with bucket.stage_files() as directory:
        (directory / "large").write_bytes(content)
    response = bucket.store.get("job/large")
    assert "-" not in response.meta["e_tag"]  # a multipart ETag ends in its part count
    assert response.bytes() == content


def test_erasure_deletes_postgresql_statistics_of_emptied_tables(postgres, tmp_path):
    url = postgres.create_database()
    sampled_tables = """SELECT tablename FROM pg_stats
        WHERE concat(most_common_vals, histogram_bounds) ~ 'zygomatic|987654'"""
    columns = """SELECT table_name, column_name, data_type, collation_name
        FROM information_schema.columns WHERE table_schema = 'public' ORDER BY 1, 2"""
    table = HEADER + "".join(f"zygomatic{index},s,0,987654\n" for index in range(3))
    with (
        run_server_thread(data=tmp_path, database_url=url, housekeeping_seconds=0.05) as api,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        dataset = create_empty_dataset(api)
        assert_success(post_csv(api, f"{dataset}/tuples", table))
        connection.execute("ANALYZE objects, tuples")
        assert set(connection.execute(sampled_tables)) == {("objects",), ("tuples",)}
        expected_columns = connection.execute(columns).fetchall()
        assert_success(api.delete(dataset, params={"confirm": dataset.rpartition("/")[2]}))
        wait_until(lambda: fetch_all_items(api, "/v1/jobs")[0]["status"] in ("succeeded", "failed"))
        assert fetch_all_items(api, "/v1/jobs")[0]["status"] == "succeeded"
        assert connection.execute(sampled_tables).fetchall() == []
        assert connection.execute(columns).fetchall() == expected_columns
        assert_success(post_csv(api, f"{create_empty_dataset(api)}/tuples", table))
