"""Rewrite a PostgreSQL table while it stays readable, which VACUUM FULL does not allow.

The caller blocks the table's writers, calls `create_copy`, waits until the transactions of
`list_snapshot_holders` have ended, and calls `swap_copy`. Both tables then hold the same rows in
every snapshot, so no reader can observe the swap.
"""

from secrets import token_hex

from sqlalchemy import Connection, Row, text

_IS_REPLACEABLE = text("""
    SELECT pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relowner, relnamespace, 'CREATE')
        AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
        AND NOT (relrowsecurity OR relhastriggers OR relhassubclass)
        AND reloptions IS NULL AND reltablespace = 0
        AND NOT EXISTS (SELECT FROM pg_publication)
        AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
        AND NOT EXISTS (
            SELECT FROM pg_depend
            WHERE refclassid = c.tableoid AND refobjid = c.oid
                AND CAST(CAST(classid AS regclass) AS text)
                    NOT IN ('pg_class', 'pg_constraint', 'pg_type'))
    FROM pg_class c WHERE oid = to_regclass(:table)""")
_INDEXES = text("""
    SELECT CAST(CAST(indexrelid AS regclass) AS text) AS name, indisprimary AS is_primary,
        indisunique AS is_unique,
        substring(pg_get_indexdef(indexrelid) FROM ' USING .*') AS definition
    FROM pg_index WHERE indrelid = to_regclass(:table) ORDER BY indexrelid""")
_OWNER = text(
    "SELECT CAST(CAST(relowner AS regrole) AS text) FROM pg_class WHERE oid = to_regclass(:table)"
)
_GRANTS = text("""
    SELECT privilege_type AS privilege, is_grantable,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END AS role
    FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    WHERE oid = to_regclass(:table)""")
_COPIES = text("""
    SELECT tablename FROM pg_tables
    WHERE schemaname = current_schema() AND tablename ~ ('^' || :table || '_copy_[0-9a-f]{16}$')""")
# A transaction that waits for more than a read lock is a writer that the caller has blocked.
# Writers are READ COMMITTED, and take a new snapshot when they continue.
_SNAPSHOT_HOLDERS = text("""
    SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND granted AND datname = current_database()
        AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL
        AND pid NOT IN (pg_backend_pid(), :ignored_pid)
        AND pid NOT IN (SELECT pid FROM pg_locks WHERE NOT granted AND mode <> 'AccessShareLock')
""")


def is_replaceable(connection: Connection, table: str) -> bool:
    """Return whether this role may replace `table`, and the copy would lose nothing.

    Indexes, grants and the owner are copied. An operator's views, triggers, policies,
    publications and storage options are not.
    """
    return bool(connection.scalar(_IS_REPLACEABLE, {"table": table}))


def create_copy(connection: Connection, table: str) -> str:
    """Copy the live rows and the indexes of `table` to a new table, and return its name."""
    copy = f"{table}_copy_{token_hex(8)}"
    _execute(connection, f"CREATE TABLE {copy} (LIKE {table} INCLUDING ALL EXCLUDING INDEXES)")
    _execute(
        connection, f"ALTER TABLE {copy} OWNER TO {connection.scalar(_OWNER, {'table': table})}"
    )
    for grant in connection.execute(_GRANTS, {"table": copy}).all():  # from default privileges
        _execute(connection, f"REVOKE ALL ON {copy} FROM {grant.role}")
    for grant in connection.execute(_GRANTS, {"table": table}).all():
        option = "WITH GRANT OPTION" if grant.is_grantable else ""
        _execute(connection, f"GRANT {grant.privilege} ON {copy} TO {grant.role} {option}")
    _execute(connection, f"INSERT INTO {copy} SELECT * FROM {table}")
    for position, index in enumerate(_list_indexes(connection, table)):
        unique = "UNIQUE" if index.is_unique else ""
        _execute(
            connection, f"CREATE {unique} INDEX {copy}_{position} ON {copy} {index.definition}"
        )
    _execute(connection, f"ANALYZE {copy}")
    return copy


def list_snapshot_holders(connection: Connection, ignored_pid: int) -> set[str]:
    """Return the virtual ids of the other transactions that are reading from a snapshot."""
    return set(connection.scalars(_SNAPSHOT_HOLDERS, {"ignored_pid": ignored_pid}))


def swap_copy(connection: Connection, table: str, copy: str) -> None:
    """Drop `table`, and give `copy` and its indexes the original names."""
    indexes = _list_indexes(connection, table)
    _execute(connection, f"DROP TABLE {table}")
    _execute(connection, f"ALTER TABLE {copy} RENAME TO {table}")
    for position, index in enumerate(indexes):
        _execute(connection, f"ALTER INDEX {copy}_{position} RENAME TO {index.name}")
        if index.is_primary:
            _execute(connection, f"ALTER TABLE {table} ADD PRIMARY KEY USING INDEX {index.name}")


def drop_copies(connection: Connection, table: str) -> None:
    """Drop the copies of `table` that an interrupted rewrite left."""
    for copy in connection.scalars(_COPIES, {"table": table}).all():
        _execute(connection, f"DROP TABLE {copy}")


def _list_indexes(connection: Connection, table: str) -> list[Row[str, bool, bool, str]]:
    return list(connection.execute(_INDEXES, {"table": table}))


def _execute(connection: Connection, statement: str) -> None:
    connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
