"""Remove the bytes of deleted rows from a database's files."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from secrets import token_hex
from threading import Event

from sqlalchemy import Connection, exists, func, select, text
from sqlalchemy.exc import OperationalError

from simfuse.errors import Misconfigured
from simfuse.store import online_rewrite
from simfuse.store.database import SqlEngine

# The tables that hold patients' ids or values. `tuples` is by far the largest.
PATIENT_TABLES = (
    *("previews", "versions", "first_visits", "links", "link_values", "objects"),
    *("elements", "erasures", "jobs", "tuples"),
)
POLL_INTERVAL_SECONDS = 0.2
VACUUM_TIMEOUT_SECONDS = 30  # of each wait; the other maintenance tasks wait meanwhile
# Requests queue behind a wait for a lock that conflicts with theirs.
READ_BLOCKING_TIMEOUT_MS = 200
WRITE_BLOCKING_TIMEOUT_MS = 1500  # autovacuum releases its lock after one second
LOCK_NOT_AVAILABLE, QUERY_CANCELED = "55P03", "57014"

# PostgreSQL keeps a deleted row for as long as an older transaction might read it, on this server
# or, with `hot_standby_feedback`, on a standby, whose WAL sender has no database.
_HAS_NO_OLDER_TRANSACTION = text("""
    SELECT count(*) = 0 FROM (
        SELECT greatest(age(backend_xmin), age(backend_xid)) FROM pg_stat_activity
        WHERE (datname = current_database() OR datname IS NULL) AND usesysid IS NOT NULL
        UNION ALL SELECT age(xmin) FROM pg_replication_slots
    ) AS horizons (age) WHERE age > age(CAST(:transaction_id AS xid))""")
_CANCEL_IF_BLOCKED = text("""
    SELECT pg_cancel_backend(pid) FROM pg_stat_activity
    WHERE query = :statement AND wait_event_type = 'Lock'""")
# VACUUM skips these tables with only a warning.
_FORBIDDEN_TABLES = text("""
    SELECT name FROM unnest(CAST(:tables AS text[])) AS name
        JOIN pg_class ON pg_class.oid = to_regclass(name)
        JOIN pg_database ON datname = current_database()
    WHERE NOT (pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE') OR CASE
        WHEN CAST(current_setting('server_version_num') AS integer) < 170000 THEN false
        ELSE has_table_privilege(pg_class.oid, 'MAINTAIN') END)
    ORDER BY name""")
# Changing a column to its own type deletes its statistics. That needs the table's owner, and
# fails if a view, trigger or policy depends on the column. Foreign keys hold no patient's data.
_STATISTICS_RESETS = text("""
    SELECT format('ALTER %I TYPE %s', attname, format_type(atttypid, atttypmod))
        || coalesce(' COLLATE ' || CAST(CAST(nullif(attcollation, 0) AS regcollation) AS text), '')
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE attrelid = to_regclass(:table) AND pg_has_role(relowner, 'USAGE')
        AND attname IN (SELECT attname FROM pg_stats
            WHERE tablename = :table AND to_regnamespace(quote_ident(schemaname)) = relnamespace)
        AND NOT EXISTS (SELECT FROM pg_depend
            WHERE refobjid = attrelid AND refobjsubid = attnum AND (
                CAST(CAST(classid AS regclass) AS text)
                    NOT IN ('pg_class', 'pg_constraint', 'pg_attrdef')
                OR objid IN (SELECT oid FROM pg_constraint WHERE contype = 'f')))""")


def vacuum_database(database: SqlEngine, stopping: Event, *, full: bool) -> bool:
    """Vacuum the database. Return False if that was interrupted and must be repeated.

    `full` makes PostgreSQL rewrite its files, which SQLite always does.
    """
    if not database.is_embedded:
        try:
            with database.connect_autocommit() as connection:
                _vacuum_postgresql(database, connection, stopping, full=full)
        except _WaitAborted:
            return False
        return True
    # `secure_delete` is not enough: a page that was split keeps copies of the moved rows.
    with database.connect_autocommit() as connection:
        connection.exec_driver_sql("VACUUM")
    while not _truncate_write_ahead_log(database):
        if stopping.wait(POLL_INTERVAL_SECONDS):
            return False
    return True


def trim_write_ahead_log(database: SqlEngine) -> None:
    """Truncate SQLite's write-ahead log, unless this process is writing.

    Otherwise it stays as large as the largest upload, even one that filled the disk.
    """
    log_path = Path(f"{database.engine.url.database}-wal")
    if (
        database.is_embedded
        and not database.is_writer_locked
        and log_path.exists()
        and log_path.stat().st_size
    ):
        _truncate_write_ahead_log(database)


class _WaitAborted(Exception):
    """A wait exceeded `VACUUM_TIMEOUT_SECONDS`, or the process is stopping."""


def _vacuum_postgresql(
    database: SqlEngine, connection: Connection, stopping: Event, *, full: bool
) -> None:
    """Only `full` writes new files: a plain VACUUM leaves the bytes in the pages' free space."""
    _validate_privileges(connection, [*PATIENT_TABLES, *(["pg_statistic"] if full else [])])
    _wait_for_older_transactions(connection, stopping)
    if not full:
        for table in PATIENT_TABLES:
            vacuum = f"VACUUM (ANALYZE) {table}"
            _execute_when_unlocked(database, vacuum, WRITE_BLOCKING_TIMEOUT_MS, stopping)
        return
    online_rewrite.drop_copies(connection, "tuples")
    try:
        with database.begin_write() as lock_connection:
            _rewrite_tables(database, connection, lock_connection, stopping)
    finally:
        online_rewrite.drop_copies(connection, "tuples")
    for table in PATIENT_TABLES:
        _delete_statistics_if_empty(database, connection, table, stopping)
    # The planner's statistics contain values, so they come last, once ANALYZE has replaced them.
    _wait_for_older_transactions(connection, stopping)
    _vacuum_full(database, "pg_statistic", stopping)


def _delete_statistics_if_empty(
    database: SqlEngine, connection: Connection, table: str, stopping: Event
) -> None:
    """ANALYZE leaves the old sample of a table that has no rows."""
    is_empty = not connection.scalar(select(exists().select_from(text(table))))
    if is_empty and (resets := connection.scalars(_STATISTICS_RESETS, {"table": table}).all()):
        statement = f"ALTER TABLE {table} {', '.join(resets)}"
        _execute_when_unlocked(database, statement, READ_BLOCKING_TIMEOUT_MS, stopping)


def _validate_privileges(connection: Connection, tables: list[str]) -> None:
    if forbidden := connection.scalars(_FORBIDDEN_TABLES, {"tables": tables}).all():
        role, name = connection.execute(text("SELECT current_user, current_database()")).one()
        raise Misconfigured(
            f"The PostgreSQL role {role!r} may not VACUUM {', '.join(forbidden)}, so the erased "
            f'bytes are still on disk. Run: ALTER DATABASE "{name}" OWNER TO "{role}"'
        )


def _rewrite_tables(
    database: SqlEngine, connection: Connection, lock_connection: Connection, stopping: Event
) -> None:
    """Rewrite `PATIENT_TABLES`, while the transaction of `lock_connection` blocks their writers."""
    lock_connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    # A writer locks its dataset's row first, so it waits here before it holds any other lock.
    _lock_table(lock_connection, "datasets", "EXCLUSIVE", WRITE_BLOCKING_TIMEOUT_MS, stopping)
    for table in PATIENT_TABLES:
        if table == "tuples" and online_rewrite.is_replaceable(connection, table):
            _rewrite_online(connection, lock_connection, table, stopping)
        else:
            _vacuum_full(database, table, stopping)


def _rewrite_online(
    connection: Connection, lock_connection: Connection, table: str, stopping: Event
) -> None:
    _lock_table(lock_connection, table, "EXCLUSIVE", WRITE_BLOCKING_TIMEOUT_MS, stopping)
    copy = online_rewrite.create_copy(connection, table)
    lock_pid = lock_connection.execute(select(func.pg_backend_pid())).scalar_one()
    list_readers = partial(online_rewrite.list_snapshot_holders, connection, lock_pid)
    older_readers = list_readers()  # to which the copy would be empty
    _wait_until(lambda: older_readers.isdisjoint(list_readers()), stopping)
    _lock_table(lock_connection, copy, "ACCESS EXCLUSIVE", WRITE_BLOCKING_TIMEOUT_MS, stopping)
    _lock_table(lock_connection, table, "ACCESS EXCLUSIVE", READ_BLOCKING_TIMEOUT_MS, stopping)
    online_rewrite.swap_copy(lock_connection, table, copy)


def _vacuum_full(database: SqlEngine, table: str, stopping: Event) -> None:
    """ANALYZE comes first, as it displaces autovacuum without blocking any request."""
    _execute_when_unlocked(database, f"ANALYZE {table}", WRITE_BLOCKING_TIMEOUT_MS, stopping)
    _execute_when_unlocked(database, f"VACUUM FULL {table}", READ_BLOCKING_TIMEOUT_MS, stopping)


def _wait_for_older_transactions(connection: Connection, stopping: Event) -> None:
    transaction_id = connection.scalar(
        text("SELECT CAST(CAST(pg_current_xact_id() AS xid) AS text)")
    )
    _wait_until(
        lambda: bool(
            connection.scalar(_HAS_NO_OLDER_TRANSACTION, {"transaction_id": transaction_id})
        ),
        stopping,
    )


def _lock_table(
    connection: Connection, table: str, mode: str, timeout_ms: int, stopping: Event
) -> None:
    """Lock `table` until the transaction ends. Each attempt waits for at most `timeout_ms`."""

    def try_lock() -> bool:
        try:
            with connection.begin_nested():
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = {timeout_ms}")
                connection.exec_driver_sql(f"LOCK TABLE {table} IN {mode} MODE")
        except OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != LOCK_NOT_AVAILABLE:
                raise
            return False
        return True

    _wait_until(try_lock, stopping)


def _execute_when_unlocked(
    database: SqlEngine, statement: str, timeout_ms: int, stopping: Event
) -> None:
    """Execute `statement` in autocommit mode. Each attempt waits for at most `timeout_ms`.

    A second connection enforces the timeout: outside a transaction `lock_timeout` is session
    state, which a pooler would apply to other clients.
    """
    statement = f"{statement} -- {token_hex(8)}"

    def try_execute() -> bool:
        was_canceled = False
        with database.connect_autocommit() as connection, ThreadPoolExecutor(1) as executor:
            execution = executor.submit(connection.exec_driver_sql, statement)
            while not wait([execution], timeout_ms / 1000).done:
                with database.connect() as monitor:
                    was_canceled |= bool(
                        monitor.scalar(_CANCEL_IF_BLOCKED, {"statement": statement})
                    )
            try:
                execution.result()
            except OperationalError as error:
                if not was_canceled or getattr(error.orig, "sqlstate", None) != QUERY_CANCELED:
                    raise
                return False
        return True

    _wait_until(try_execute, stopping)


def _wait_until(condition: Callable[[], bool], stopping: Event) -> None:
    deadline = time.monotonic() + VACUUM_TIMEOUT_SECONDS
    while not condition():
        if stopping.wait(POLL_INTERVAL_SECONDS) or time.monotonic() > deadline:
            raise _WaitAborted


def _truncate_write_ahead_log(database: SqlEngine) -> bool:
    """Try to truncate the write-ahead log, and return whether that succeeded.

    A reader of old pages prevents it. The timeout is short, because writers wait meanwhile.
    """
    with database.connect_autocommit() as connection:
        previous_busy_timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
        connection.exec_driver_sql("PRAGMA busy_timeout = 100")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {previous_busy_timeout}")
