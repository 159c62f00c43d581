"""A restore applies the erasures and key revocations that came after its backup."""

import shutil
import sqlite3
import tarfile
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from simfuse.errors import Misconfigured
from simfuse.services.context import Context
from simfuse.services.maintenance.backup import create_backup
from simfuse.services.maintenance.restore import restore_backup
from simfuse.settings import Settings
from simfuse.store.blobs.local import list_files
from simfuse.store.ids import generate_id
from tests.compatibility.create_archive import ARCHIVE_DIRECTORY, CLINIC
from tests.support.access import create_key
from tests.support.api_requests import (
    assert_problem,
    assert_success,
    compute_resource,
    create_empty_dataset,
    post_csv,
)
from tests.support.erasure import find_files_containing, pause_purges
from tests.support.servers import run_command, run_server_thread, wait_until

ERASED_ID, LIFTED_ID, LATER_ID = "erased-zygomatic", "lifted-pangolin", "added-axolotl"
REMAINING_IDS = ["p0", "p1", "p2"]


def build_table(object_ids):
    rows = (f"{id_},record,site,site-of-{id_}\n" for id_ in object_ids)
    return "object,element,field,value\n" + "".join(rows)


def restore_into(data, backup, later=None, **options):
    with closing(Context.from_settings(Settings(data=data))) as context:
        return restore_backup(context, backup, later=later and str(later), **options)


def list_object_ids(api, dataset):
    return [item["id"] for item in assert_success(api.get(f"{dataset}/objects"))["items"]]


def record_history(directory, **stores):
    """Back up before any erasure, so before any hash key; erase and revoke; back up again."""
    with run_server_thread(data=directory / "data", **stores) as api:
        dataset, deleted = create_empty_dataset(api), create_empty_dataset(api)
        assert_success(
            post_csv(api, f"{dataset}/tuples", build_table([*REMAINING_IDS, ERASED_ID, LIFTED_ID]))
        )
        assert_success(post_csv(api, f"{deleted}/tuples", build_table([*REMAINING_IDS, ERASED_ID])))
        fusion = compute_resource(api, dataset, "fusions")
        compute_resource(api, deleted, "fusions")
        (revoked_id, revoked_headers), (_, headers) = (
            create_key(api, "read"),
            create_key(api, "read"),
        )
        create_backup(api.context, directory / "backup")

        assert_success(post_csv(api, f"{dataset}/tuples", build_table([LATER_ID])))
        for object_id in (ERASED_ID, LIFTED_ID, LATER_ID):
            assert_success(api.delete(f"{dataset}/objects/{object_id}"))
        assert_success(api.delete(f"{dataset}/erasures/{LIFTED_ID}"))
        assert_success(api.delete(f"{deleted}/objects/p0"))
        assert_success(api.delete(deleted, params={"confirm": deleted.rsplit("/", 1)[1]}))
        assert_success(api.delete(f"/v1/keys/{revoked_id}"))
        wait_for_scrubs(api)
        with api.context.database.control.begin_write() as connection:  # as AUDIT_DAYS would
            connection.exec_driver_sql("DELETE FROM audit")
        create_backup(api.context, directory / "later")
    return SimpleNamespace(
        directory=directory,
        backup=directory / "backup",
        dataset=dataset,
        deleted=deleted,
        fusion=fusion,
        headers=headers,
        revoked_headers=revoked_headers,
    )


def wait_for_scrubs(api):
    wait_until(
        lambda: (
            {job["status"] for job in assert_success(api.get("/v1/jobs"))["items"]} == {"succeeded"}
        )
    )


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return record_history(tmp_path_factory.mktemp("history"), housekeeping_seconds=0.05)


@pytest.fixture(scope="module", params=["directory", "backup", "postgresql"])
def restored(request, history, tmp_path_factory):
    """A server on the first backup, on which no scrub has run, with its `history`."""
    directory = tmp_path_factory.mktemp("restored")
    stores = {"data": directory / "restored"}
    later = history.directory / ("data" if request.param == "directory" else "later")
    if request.param == "postgresql":
        postgres = request.getfixturevalue("postgres")
        later = postgres.create_database()
        history = record_history(directory, database_url=later, housekeeping_seconds=0.05)
        stores["database_url"] = postgres.create_database(migrated=False)
    process = run_command("restore", history.backup, "--later", later, **stores)
    assert process.stdout.endswith("erased: 2. Datasets deleted: 1. Keys revoked: 1.\n"), (
        process.stderr
    )
    with (
        closing(Context.from_settings(Settings(**stores))) as context,
        pause_purges(SimpleNamespace(context=context)),
        run_server_thread(**stores) as api,
    ):
        api.history = history
        yield api


def test_erased_objects_are_in_neither_data_nor_results(restored):
    assert (
        assert_success(restored.get(f"{restored.history.fusion}/objects"))["ids"] == REMAINING_IDS
    )
    assert list_object_ids(restored, restored.history.dataset) == REMAINING_IDS
    assert assert_success(restored.get(restored.history.dataset))["objects"] == len(REMAINING_IDS)


def test_only_the_revoked_key_is_refused(restored):
    history = restored.history
    assert_success(restored.get(history.dataset, headers=history.headers))
    response = restored.get(history.dataset, headers=history.revoked_headers)
    assert_problem(response, 401, code="unauthorized", match="key")


def test_only_erasures_that_were_not_lifted_suppress(restored):
    table = build_table([ERASED_ID, LIFTED_ID, LATER_ID])
    report = assert_success(
        post_csv(restored, f"{restored.history.dataset}/tuples", table, dry_run=True)
    )
    assert (report["suppressed"], report["stored"]) == (2, 1)


def test_deleted_dataset_is_gone_but_keeps_its_suppression(restored):
    deleted = restored.history.deleted
    assert_problem(restored.get(deleted), 404, code="not_found", match="no dataset")
    assert_success(restored.put(deleted))
    assert (
        assert_success(post_csv(restored, f"{deleted}/tuples", build_table(REMAINING_IDS)))[
            "suppressed"
        ]
        == 1
    )


def test_first_scrub_removes_the_restored_bytes(history, tmp_path):
    restore_into(tmp_path, history.backup, history.directory / "data")
    markers = [f"site-of-{object_id}".encode() for object_id in (ERASED_ID, LIFTED_ID)]
    assert find_files_containing(tmp_path, markers)
    with run_server_thread(data=tmp_path, housekeeping_seconds=0.05) as api:
        wait_for_scrubs(api)
        assert find_files_containing(tmp_path, markers) == []
        assert (
            find_files_containing(tmp_path / "blobs", [ERASED_ID.encode(), LIFTED_ID.encode()])
            == []
        )


def test_restore_without_a_record_is_refused(history, tmp_path):
    with pytest.raises(Misconfigured, match=r"Pass --later.*--accept-unknown-erasures"):
        restore_into(tmp_path, history.backup)
    assert not list_files(tmp_path)


def test_accepting_unknown_erasures_revokes_every_key(history, tmp_path):
    restore_into(tmp_path, history.backup, accept_unknown_erasures=True)
    with run_server_thread(data=tmp_path) as api:
        assert ERASED_ID in list_object_ids(api, history.dataset)
        assert assert_success(api.get("/v1/keys"))["items"] == []


@pytest.mark.parametrize(
    ("backup", "later", "message"),
    [
        ("backup", "backup", "is not later than"),
        ("later", "backup", "is not later than"),
        ("backup", "misspelled", "--later must be a backup"),
        ("backup", "unrelated", "another installation's"),
        ("later", "outdated", "older than the backup"),
    ],
)
def test_unusable_later_record_is_rejected(history, tmp_path, backup, later, message):
    source = (history.directory if later == "backup" else tmp_path) / later
    if later == "unrelated":
        with run_server_thread(data=source) as api:
            create_empty_dataset(api)
    elif later == "outdated":
        restore_into(source, history.backup, accept_unknown_erasures=True)
    with pytest.raises(Misconfigured, match=message):
        restore_into(tmp_path / "restored", history.directory / backup, source)
    restore_into(tmp_path / "restored", history.backup, history.directory / "data")


def test_later_backup_needs_only_its_record_intact(history, tmp_path):
    later = shutil.copytree(history.directory / "later", tmp_path / "later")
    shutil.rmtree(later / "tables/tuples")
    assert restore_into(tmp_path / "first", history.backup, later).erased_objects == 2
    shutil.rmtree(later / "tables/erasures")
    with pytest.raises(Misconfigured, match="is damaged: tables/erasures"):
        restore_into(tmp_path / "second", history.backup, later)


@pytest.fixture
def lifted_by_0_1_0(tmp_path):
    """The archive of 0.1.0, whose data directory has since erased p05 and lifted the erasure."""
    with tarfile.open(ARCHIVE_DIRECTORY / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    name = CLINIC.rsplit("/", 1)[1]
    with closing(sqlite3.connect(tmp_path / "data/data.sqlite")) as database, database:
        database.execute(
            """INSERT INTO erasures SELECT ?1, id, name, NULL, NULL, revision, 'succeeded', ?2, 0,
                ?2 FROM datasets WHERE name = ?3""",
            (generate_id(), time.time(), name),
        )
    with closing(sqlite3.connect(tmp_path / "data/data.control.sqlite")) as database, database:
        database.execute(
            """INSERT INTO audit (id, access, action, dataset, objects, object_count, status)
                SELECT ?, access, action, dataset, '["p05"]', 1, status FROM audit
                WHERE access = 'erase' AND dataset = ? LIMIT 1""",
            (generate_id(), name),
        )
    return tmp_path


def test_lifted_0_1_0_erasure_is_read_from_audit_trail(lifted_by_0_1_0):
    directory = lifted_by_0_1_0
    counts = restore_into(directory / "restored", directory / "backup", directory / "data")
    assert (counts.erased_objects, counts.revoked_keys) == (1, 0)
    with run_server_thread(data=directory / "restored") as api:
        assert_problem(api.get(f"{CLINIC}/objects/p05"), 404, code="not_found", match="no object")
        assert_success(api.put(f"{CLINIC}/objects/p05", json={"elements": {}}))


def test_lifted_0_1_0_erasure_without_audit_entry_is_rejected(lifted_by_0_1_0):
    directory = lifted_by_0_1_0
    with closing(sqlite3.connect(directory / "data/data.control.sqlite")) as database, database:
        database.execute("DELETE FROM audit")
    arguments = (directory / "restored", directory / "backup", directory / "data")
    with pytest.raises(Misconfigured, match="no longer in the audit trail"):
        restore_into(*arguments)
    assert restore_into(*arguments, accept_unknown_erasures=True).unknown_erasures == 1
