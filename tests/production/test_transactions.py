from contextlib import ExitStack, closing, suppress
from functools import partial

import pytest
from sqlalchemy import func, select

from simfuse.services.context import Context
from simfuse.services.datasets import cohort_reader
from simfuse.settings import Settings
from simfuse.store import tables
from simfuse.store.data import datasets, objects
from simfuse.store.database import Database
from simfuse.store.migrate import migrate_database

DATASET_COUNT_QUERY = select(func.count()).select_from(tables.datasets)


@pytest.fixture
def engine(empty_stores):
    with closing(Database.from_settings(Settings(**empty_stores))) as database:
        migrate_database(database)
        yield database.data


def test_failed_write_is_rolled_back(engine):
    with suppress(KeyError), engine.begin_write() as connection:
        datasets.insert_dataset(connection, "ward")
        raise KeyError
    with engine.connect() as connection:
        assert connection.scalar(DATASET_COUNT_QUERY) == 0


def test_only_read_transaction_has_snapshot_isolation(engine):
    with engine.begin_read() as snapshot, engine.connect() as plain_connection:
        assert (
            snapshot.scalar(DATASET_COUNT_QUERY),
            plain_connection.scalar(DATASET_COUNT_QUERY),
        ) == (0, 0)
        with engine.begin_write() as connection:
            datasets.insert_dataset(connection, "ward")
        assert (
            snapshot.scalar(DATASET_COUNT_QUERY),
            plain_connection.scalar(DATASET_COUNT_QUERY),
        ) == (0, 1)


def test_lock_is_exclusive_and_released_on_exception(engine):
    with (
        suppress(KeyError),
        engine.try_lock("chores") as first,
        engine.try_lock("chores") as second,
    ):
        raise KeyError
    with engine.connect(), engine.connect(), engine.try_lock("chores") as third:
        assert (first, second, third) == (True, False, True)


def test_postgresql_does_not_prepare_id_list_query(postgres):
    """A cached plan takes time proportional to the table size times the list length."""
    settings = Settings(database_url=postgres.create_database())
    with (
        closing(Database.from_settings(settings)) as database,
        database.data.begin_write() as connection,
    ):
        for _ in range(30):
            objects.read_objects(connection, "ward", ["p", "q"])
        assert connection.exec_driver_sql("SELECT name FROM pg_prepared_statements").all() == []


def test_parallel_read_finishes_with_exhausted_pool(postgres, tmp_path):
    """Each request that waits for a shared report holds a connection."""
    url = postgres.create_database()
    settings = Settings(data=tmp_path, database_url=url, database_connections=2, threads=4)
    with closing(Context.from_settings(settings)) as context, ExitStack() as stack:
        with context.database.data.begin_write() as connection:
            datasets.insert_dataset(connection, "ward")
        *_, last_connection = [
            stack.enter_context(context.database.data.begin_read()) for _ in range(4)
        ]
        run_readers = partial(
            cohort_reader.run_parallel_reads,
            context,
            last_connection,
            datasets.get_dataset(last_connection, "ward"),
            tuple_count=10**6,
        )
        assert (
            run_readers([lambda connection: connection.scalar(DATASET_COUNT_QUERY)] * 5) == [1] * 5
        )
        with pytest.raises(ZeroDivisionError):
            run_readers([lambda _: 1, lambda _: 1 / 0, lambda _: 1])
