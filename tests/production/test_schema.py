from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect

from simfuse.errors import Misconfigured
from simfuse.settings import Settings
from simfuse.store.database import Database
from simfuse.store.migrate import check_schema, migrate_database
from simfuse.store.tables import metadata
from tests.support.servers import run_command, run_server_thread


def open_database(stores):
    return closing(Database.from_settings(Settings(**stores)))


def test_migrations_match_table_definitions(empty_stores):
    with open_database(empty_stores) as database:
        migrate_database(database)
        with database.data.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
            for table in metadata.sorted_tables:  # Alembic does not compare primary keys
                key = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
                assert key == table.primary_key.columns.keys()


def test_concurrent_migrations_succeed(empty_stores):
    with ThreadPoolExecutor() as pool:
        processes = list(pool.map(lambda _: run_command("migrate", **empty_stores), range(2)))
    assert [(process.returncode, process.stderr) for process in processes] == [(0, "")] * 2
    with open_database(empty_stores) as database:
        check_schema(database)


def test_server_rejects_unmigrated_postgresql(postgres, tmp_path):
    process = run_command(
        "serve", data=tmp_path, database_url=postgres.create_database(migrated=False)
    )
    assert process.returncode == 1
    assert process.stderr.endswith("Run `simfuse migrate` with the same settings.\n")


def test_newer_schema_is_rejected(empty_stores):
    with open_database(empty_stores) as database:
        migrate_database(database)
        with database.data.begin_write() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
        for operation in (migrate_database, check_schema):
            with pytest.raises(Misconfigured, match=r"schema 999.*Upgrade simfuse"):
                operation(database)


def test_data_directory_is_locked_by_one_server(tmp_path):
    with run_server_thread(data=tmp_path):
        second = run_command("serve", data=tmp_path)
    assert second.returncode == 1
    assert second.stderr.startswith(f"Another simfuse process is using {tmp_path}")
    with run_server_thread(data=tmp_path) as api:
        assert api.get("/readyz").status_code == 200


@pytest.mark.parametrize(
    ("command", "settings", "expected_message"),
    [
        ("worker", {}, "Set SIMFUSE_BROKER_URL"),
        ("migrate", {"threads": 0}, "SIMFUSE_THREADS: "),
        ("migrate", {"storage_url": "ftp://files"}, "SIMFUSE_STORAGE_URL must be a directory"),
        ("migrate", {"database_url": "mysql://me:hunter2@127.0.0.1/x"}, "SIMFUSE_DATABASE_URL"),
    ],
)
def test_invalid_setting_is_reported_in_one_line(tmp_path, command, settings, expected_message):
    process = run_command(command, data=tmp_path, **settings)
    assert process.returncode == 1
    assert process.stderr.startswith(expected_message)
    assert process.stderr.count("\n") == 1
    assert "hunter2" not in process.stderr
