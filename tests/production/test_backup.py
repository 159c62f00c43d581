from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from threading import Event

import pytest
from PIL import Image
from sqlalchemy import select

from simfuse.errors import Misconfigured
from simfuse.services.context import Context
from simfuse.services.maintenance.backup import create_backup
from simfuse.services.maintenance.restore import restore_backup
from simfuse.settings import Settings
from simfuse.store.blobs.local import BlobDirectory, list_files
from simfuse.store.tables import metadata
from tests.support.api_requests import assert_problem, assert_success, compute_resource, post_csv
from tests.support.datasets.basic import (
    build_basic_table,
    create_basic_dataset,
    get_matrix_bytes,
    submit_fusion_job,
)
from tests.support.servers import run_command, run_server_thread


def open_context(**stores):
    return closing(Context.from_settings(Settings(**stores)))


def restore_into(backup, later=None, **stores):
    with open_context(**stores) as context:
        restore_backup(context, backup, later=later, accept_unknown_erasures=later is None)
    return stores


def read_all_rows(**stores):
    """Return the rows of every table, from all database files."""
    rows_by_table = {name: [] for name in metadata.tables}
    with open_context(**stores) as context:
        for part in context.database.schema_engines:
            with part.connect() as connection:
                for name, table in metadata.tables.items():
                    rows_by_table[name] += map(repr, connection.execute(select(table)))
    return {name: sorted(table_rows) for name, table_rows in rows_by_table.items()}


@pytest.fixture(scope="module")
def source_installation(tmp_path_factory):
    """An embedded installation that has been used and stopped, and its backup."""
    directory = tmp_path_factory.mktemp("original")
    with run_server_thread(data=directory / "data") as api:
        dataset = create_basic_dataset(api)
        compute_resource(api, dataset, "fusions", name="current")
        special_characters = 'object,element,field,value\n"Zoë\t\\N\n007",notes,"a,b",\\.'
        other_dataset, image = create_basic_dataset(api, range(3)), BytesIO()
        assert_success(post_csv(api, f"{other_dataset}/tuples", special_characters))
        Image.linear_gradient("L").save(image, "png")
        png = {"content": image.getvalue(), "headers": {"Content-Type": "image/png"}}
        assert_success(api.put(f"{other_dataset}/objects/p0/elements/scan", **png))
        assert_success(api.delete(f"{other_dataset}/objects/p1"))
        assert_success(
            api.post("/v1/keys", json={"name": "ward", "scope": "read", "datasets": None})
        )
    assert run_command("backup", directory / "backup", data=directory / "data").returncode == 0
    return directory, dataset


def test_backup_round_trips_through_postgresql_and_s3(
    source_installation, postgres, s3, tmp_path, expected_matrices
):
    directory, dataset = source_installation
    postgresql_stores = {"data": tmp_path / "moved", "storage_url": s3.create_bucket()}
    postgresql_stores["database_url"] = postgres.create_database(migrated=False)
    process = run_command(
        "restore", directory / "backup", "--later", directory / "data", **postgresql_stores
    )
    assert process.returncode == 0, process.stderr
    with open_context(**postgresql_stores) as context:
        create_backup(context, tmp_path / "again")
    assert not list_files(postgresql_stores["data"])  # the backup leaves no cached copies
    embedded_stores = restore_into(
        tmp_path / "again", postgresql_stores["database_url"], data=tmp_path / "back"
    )
    assert (
        read_all_rows(data=directory / "data")
        == read_all_rows(**postgresql_stores)
        == read_all_rows(**embedded_stores)
    )

    for stores in (postgresql_stores, embedded_stores):
        with run_server_thread(**stores) as api:
            assert get_matrix_bytes(api, f"{dataset}/fusions/current") == expected_matrices
            # New rows must get ids beyond the restored ones.
            assert (
                get_matrix_bytes(
                    api, compute_resource(api, create_basic_dataset(api), "fusions", name="new")
                )
                == expected_matrices
            )


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_backup_during_uploads_has_consistent_revision(request, database, tmp_path):
    stores = {"data": tmp_path / "data"}
    if database == "postgresql":
        stores["database_url"] = request.getfixturevalue("postgres").create_database()
    with run_server_thread(**stores) as api, ThreadPoolExecutor() as pool:
        dataset, stop_event = create_basic_dataset(api), Event()
        fusion = compute_resource(api, dataset, "fusions")
        expected_bytes, states = get_matrix_bytes(api, fusion), [assert_success(api.get(dataset))]

        def upload_until_stopped():
            while not stop_event.is_set():
                start = states[-1]["objects"]
                assert_success(
                    post_csv(api, f"{dataset}/tuples", build_basic_table(range(start, start + 5)))
                )
                states.append(assert_success(api.get(dataset)))

        uploads = pool.submit(upload_until_stopped)
        try:
            process = run_command("backup", tmp_path / "backup", **stores)
        finally:
            stop_event.set()
        uploads.result()
        assert process.returncode == 0, process.stderr

    with run_server_thread(**restore_into(tmp_path / "backup", data=tmp_path / "new")) as api:
        state = assert_success(api.get(dataset))
        assert state in states[1:]
        assert get_matrix_bytes(api, fusion) == expected_bytes
        report = assert_success(
            post_csv(api, f"{dataset}/tuples", build_basic_table(range(state["objects"])))
        )
        assert (report["stored"], report["revision"]) == (0, state["revision"])


def test_result_deleted_during_backup_is_omitted(tmp_path, monkeypatch, expected_matrices):
    with run_server_thread(data=tmp_path / "data") as api:
        remaining, deleted = (
            compute_resource(api, create_basic_dataset(api), "fusions") for _ in range(2)
        )
        copy_to = BlobDirectory.copy_to

        def copy_after_deletion(source, directory):
            api.delete(deleted)
            copy_to(source, directory)

        monkeypatch.setattr(BlobDirectory, "copy_to", copy_after_deletion)
        create_backup(api.context, tmp_path / "backup")
    with run_server_thread(**restore_into(tmp_path / "backup", data=tmp_path / "new")) as api:
        assert get_matrix_bytes(api, remaining) == expected_matrices
        assert_problem(api.get(deleted), 404, code="not_found", match="fusions")


def test_running_job_finishes_after_restore(tmp_path, monkeypatch, expected_matrices):
    from simfuse.services.fusions import stages

    with run_server_thread(data=tmp_path / "data") as api, monkeypatch.context() as patch:
        band, backup_finished = stages.compute_band, Event()

        def band_with_backup(*arguments):
            create_backup(api.context, tmp_path / "backup")
            backup_finished.set()
            return band(*arguments)

        patch.setattr(stages, "compute_band", band_with_backup)
        _, fusion = submit_fusion_job(api, create_basic_dataset(api))
        assert backup_finished.wait(120)
    with run_server_thread(**restore_into(tmp_path / "backup", data=tmp_path / "new")) as api:
        assert get_matrix_bytes(api, fusion) == expected_matrices


def test_restored_files_are_private_to_owner(source_installation, tmp_path):
    stores = {"data": tmp_path / "data", "storage_url": tmp_path / "results"}
    process = run_command(
        "restore", source_installation[0] / "backup", "--accept-unknown-erasures", **stores
    )
    assert process.returncode == 0, process.stderr
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_restore_rejects_nonempty_database(source_installation):
    directory, _ = source_installation
    before = read_all_rows(data=directory / "data")
    with pytest.raises(Misconfigured, match="The database is not empty"):
        restore_into(directory / "backup", data=directory / "data")
    assert read_all_rows(data=directory / "data") == before


def test_backup_rejects_nonempty_directory(source_installation):
    directory, _ = source_installation
    with (
        open_context(data=directory / "data") as context,
        pytest.raises(Misconfigured, match="not empty"),
    ):
        create_backup(context, directory / "backup")


def test_backup_rejects_storage_without_job_files(source_installation, tmp_path):
    with (
        open_context(
            data=source_installation[0] / "data", storage_url=str(tmp_path / "elsewhere")
        ) as context,
        pytest.raises(Misconfigured, match="The storage has no files of job"),
    ):
        create_backup(context, tmp_path / "backup")
    assert not list_files(tmp_path)


@pytest.mark.parametrize("pattern", ["tables/tuples/*", "jobs/*/*/bands/*", "manifest.json"])
@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_text("{")])
def test_damaged_backup_is_rejected_before_any_write(
    source_installation, tmp_path, pattern, damage
):
    BlobDirectory(source_installation[0] / "backup").copy_to(tmp_path / "backup")
    damage(next((tmp_path / "backup").glob(pattern)))
    with pytest.raises(Misconfigured, match=r"damaged|not a complete backup"):
        restore_into(tmp_path / "backup", data=tmp_path / "new")
    assert not list_files(tmp_path / "new")
