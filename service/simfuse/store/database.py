"""Connections and transactions, with one interface for SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, Self
from zlib import crc32

from sqlalchemy import URL, Connection, Double, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from simfuse.errors import Misconfigured
from simfuse.settings import Settings
from simfuse.store.locks import lock_file

PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# These detect an unreachable server in seconds, instead of the kernel's default of two hours.
TIMEOUTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 5,
}
# A pooler such as PgBouncer may run each transaction in another server session. So nothing relies
# on session state: no prepared statements, no session locks, and settings in each transaction.
CONNECT_OPTIONS = TIMEOUTS | {"prepare_threshold": None, "client_encoding": "UTF8"}
TRANSACTION_SETTINGS = (
    # Detect a vanished client, which holds locks or, between transactions, a connection slot.
    "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;"
    "SET LOCAL extra_float_digits = 3;"  # below 1, floats are rounded when converted to text
    "SET LOCAL jit = off"  # it takes longer than the scans that it would speed up
)


class SqlEngine:
    """One connection pool and its transactions.

    A use case opens one transaction, and the query functions never commit.
    """

    def __init__(self, url: URL, *, connections: int = 16, idle_seconds: float = 0) -> None:
        """Create the pool. PostgreSQL ends a write that is idle for `idle_seconds`, unless 0."""
        self.is_embedded = url.get_backend_name() == "sqlite"
        self.engine = create_engine(
            url if self.is_embedded else url.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            pool_size=connections,
            max_overflow=-1 if self.is_embedded else connections,
            pool_use_lifo=True,
            # BEGIN is then sent explicitly, in one round trip with the transaction's settings.
            isolation_level=None if self.is_embedded else "AUTOCOMMIT",
            connect_args={"timeout": 60} if self.is_embedded else CONNECT_OPTIONS,
        )
        # SQLite's writers queue on this lock, because its own busy handler polls and times out.
        self._writer_lock = Lock()
        self._writer_guard: AbstractContextManager[Any] = (
            self._writer_lock if self.is_embedded else nullcontext()
        )
        if self.is_embedded:
            event.listen(self.engine, "connect", _configure_sqlite)
            self._begin_plain, self._begin_read, self._begin_write = "", "BEGIN", "BEGIN IMMEDIATE"
        else:
            # Before the dialect's own first queries, which may fail in another encoding.
            event.listen(self.engine, "connect", _validate_encoding, insert=True)
            self._begin_plain = _build_begin("READ COMMITTED")
            self._begin_read = _build_begin("REPEATABLE READ")
            self._begin_write = _build_begin("READ COMMITTED", idle_seconds or None)

    @property
    def is_writer_locked(self) -> bool:
        """Whether a write by this process would have to wait for the SQLite writer lock."""
        return self._writer_lock.locked()

    def connect(self) -> AbstractContextManager[Connection]:
        """Open a connection whose statements need no common snapshot."""
        return self._check_out_connection(self._begin_plain)

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Begin a transaction in which every statement sees the same snapshot."""
        return self._check_out_connection(self._begin_read)

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Begin a write transaction, which commits unless the block raises."""
        with self._writer_guard, self._check_out_connection(self._begin_write) as connection:
            yield connection

    @contextmanager
    def connect_autocommit(self) -> Iterator[Connection]:
        """Open a connection for writing statements that cannot run in a transaction.

        `TRANSACTION_SETTINGS` do not apply, and each statement may run in another server session.
        """
        with self._writer_guard, self._check_out_connection("SELECT 1") as connection:
            yield connection

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        """Try to hold the database-wide lock `name` during the block. Yield whether it is held."""
        if self.is_embedded:
            lock_path = Path(self.engine.url.database or "").with_suffix(f".{name}.lock")
            with lock_file(lock_path, wait=False) as lock_acquired:
                yield lock_acquired
            return
        # This transaction must hold no snapshot, which would keep VACUUM from removing erased rows.
        # A statement with bound parameters would retain one, in its portal.
        statement = f"SELECT pg_try_advisory_xact_lock({get_advisory_lock_id(name)})"
        with self._check_out_connection(
            _build_begin("READ COMMITTED", idle_seconds=0)
        ) as connection:
            yield connection.exec_driver_sql(statement).scalar_one()

    @contextmanager
    def _check_out_connection(self, first_statement: str) -> Iterator[Connection]:
        """Yield a pooled connection that has run `first_statement`, and commit unless it raises.

        The statement doubles as the pool's pre-ping: a stale connection is replaced once.
        """
        with self.engine.connect() as connection:
            if first_statement:
                try:
                    connection.exec_driver_sql(first_statement).close()
                except DBAPIError as error:
                    if not error.connection_invalidated:
                        raise
                    connection.rollback()
                    connection.exec_driver_sql(first_statement).close()
            yield connection
            connection.commit()


@dataclass(frozen=True)
class Database:
    """The two engines. `control` is separate, so that long uploads cannot make leases expire.

    On SQLite it is a separate file, and on PostgreSQL a separate connection pool.
    """

    data: SqlEngine
    control: SqlEngine

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Create the engines of `settings.database_url`, or of SQLite in the data directory."""
        if settings.database_url is None:
            url = URL.create("sqlite", database=str(settings.data / "data.sqlite"))
        else:
            url = make_url(settings.database_url.get_secret_value())
        data = SqlEngine(url, connections=settings.database_connections)
        if data.is_embedded:
            url = url.set(database=str(Path(url.database or "").with_suffix(".control.sqlite")))
        # A worker that freezes while it records a step must not lock its job's row indefinitely.
        idle_seconds = max(settings.lease_seconds, 10)
        return cls(
            data,
            SqlEngine(url, connections=settings.database_connections, idle_seconds=idle_seconds),
        )

    @property
    def schema_engines(self) -> list[SqlEngine]:
        """One engine for each database that has its own schema."""
        return [self.data, self.control] if self.data.is_embedded else [self.data]

    def close(self) -> None:
        """Close all pooled connections."""
        self.data.engine.dispose()
        self.control.engine.dispose()


class Now(FunctionElement[float]):
    """The epoch seconds of the database's clock, which is the same for all machines."""

    type = Double()
    inherit_cache = True


@compiles(Now)
def _compile_now(_: Now, compiler: SQLCompiler, **__: Any) -> str:
    if compiler.dialect.name == "sqlite":
        return "((julianday('now') - 2440587.5) * 86400)"
    return "date_part('epoch', statement_timestamp())"


def build_insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT of the connection's dialect, which supports `ON CONFLICT`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def get_advisory_lock_id(name: str) -> int:
    """Return the number that identifies the lock `name` in PostgreSQL."""
    return crc32(f"simfuse.{name}".encode())


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the driver would not begin a transaction for a read
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _build_begin(isolation_level: str, idle_seconds: float | None = None) -> str:
    """Return a BEGIN. `idle_seconds` of None keeps the server's idle timeout; 0 disables it."""
    statement = f"BEGIN ISOLATION LEVEL {isolation_level}; {TRANSACTION_SETTINGS}"
    if idle_seconds is None:
        return statement
    milliseconds = round(idle_seconds * 1000)
    return f"{statement}; SET LOCAL idle_in_transaction_session_timeout = {milliseconds}"


def _validate_encoding(connection: Any, _: object) -> None:
    encoding = connection.info.parameter_status("server_encoding")
    if encoding != "UTF8":
        connection.close()
        raise Misconfigured(
            f"The database of SIMFUSE_DATABASE_URL has the encoding {encoding}, and must have "
            "UTF8. Create one with `CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0`."
        )
