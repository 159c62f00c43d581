"""Dump tables to Parquet files and load them, in a format common to SQLite and PostgreSQL."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl
from sqlalchemy import JSON, Connection, MetaData, Table, Text, cast, func, select

from simfuse.store.tables import metadata

BATCH_ROWS = 100_000
CONTROL_TABLES = [table.name for table in metadata.sorted_tables if table.info.get("control")]


def dump_tables(data: Connection, control: Connection, directory: Path) -> None:
    """Write each table of the current schema to a subdirectory of `directory`."""
    for table in metadata.sorted_tables:
        _dump_table(
            control if table.name in CONTROL_TABLES else data, table, directory / table.name
        )


def load_tables(
    data: Connection, control: Connection, directory: Path, control_tables: Collection[str]
) -> None:
    """Fill empty tables from a dump of the same schema, which may be an earlier release's."""
    for table in _reflect_tables(data):
        connection = control if table.name in control_tables else data
        _load_table(connection, table, directory / table.name)


def find_nonempty_table(connection: Connection) -> str | None:
    """Return the name of a table that has rows, or None if all are empty."""
    for table in _reflect_tables(connection):
        if connection.execute(select(table).limit(1)).first():
            return table.name
    return None


def read_database_rows(
    data: Connection, control: Connection, table_name: str, limit: int | None = None, **values: Any
) -> list[dict[str, Any]]:
    """Return the rows that have these column `values`, sorted by their first column.

    The database may have any released schema.
    """
    connection = control if table_name in CONTROL_TABLES else data
    table = Table(table_name, MetaData(), autoload_with=connection, resolve_fks=False)
    query = select(table).filter_by(**values).order_by(table.c[0]).limit(limit)
    return [dict(row) for row in connection.execute(query).mappings()]


def _reflect_tables(connection: Connection) -> list[Table]:
    """Return the database's tables, parents before their children."""
    reflected = MetaData()
    reflected.reflect(connection)
    return [table for table in reflected.sorted_tables if table.name != "alembic_version"]


def _dump_table(connection: Connection, table: Table, directory: Path) -> None:
    columns = [
        cast(column, Text) if isinstance(column.type, JSON) else column for column in table.columns
    ]
    schema = {
        name: column.type.python_type for name, column in zip(table.c.keys(), columns, strict=True)
    }
    directory.mkdir(parents=True)
    batch_size = table.info.get("batch_rows", BATCH_ROWS)
    rows = connection.execute(select(*columns).execution_options(yield_per=batch_size))
    for batch_index, batch in enumerate(rows.partitions()):
        frame = pl.DataFrame(dict(zip(schema, zip(*batch, strict=True), strict=True)), schema)
        frame.write_parquet(directory / f"{batch_index:06}.parquet")


def _load_table(connection: Connection, table: Table, directory: Path) -> None:
    quote = connection.dialect.identifier_preparer.quote
    target = f"{quote(table.name)} ({', '.join(quote(column.name) for column in table.columns)})"
    cursor = connection.connection.cursor()
    for file in sorted(directory.glob("*.parquet")):
        rows = pl.read_parquet(file, columns=table.c.keys(), glob=False).iter_rows()
        if connection.dialect.name == "sqlite":
            cursor.executemany(
                f"INSERT INTO {target} VALUES ({','.join('?' * len(table.c))})", list(rows)
            )
        else:
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
    if connection.dialect.name == "postgresql" and (key := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(quote(table.name), key.name)
        connection.execute(select(func.setval(sequence, func.max(key))))
