"""Migrate a database to the current schema, or check that it has that schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from simfuse.errors import Misconfigured
from simfuse.store.database import Database, get_advisory_lock_id


def migrate_database(database: Database) -> None:
    """Upgrade each of the database's schemas to the current revision."""
    for engine in database.schema_engines:
        with engine.begin_write() as connection:
            upgrade_schema(connection)


def upgrade_schema(connection: Connection, revision: str = "head") -> None:
    """Run the migrations up to `revision`. Concurrent calls run one after the other."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(get_advisory_lock_id("migrate"))))
    validate_schema_revision(get_schema_revision(connection), "The database")
    command.upgrade(_create_config(connection), revision)


def check_schema(database: Database) -> None:
    """Raise `Misconfigured` unless the database has the current schema."""
    expected = _list_revisions()[0]
    for engine in database.schema_engines:
        with engine.connect() as connection:
            actual = get_schema_revision(connection)
        validate_schema_revision(actual, "The database")
        if actual != expected:
            description = "no schema" if actual is None else f"schema {actual}"
            raise Misconfigured(
                f"The database has {description}, and this release needs {expected}. "
                "Run `simfuse migrate` with the same settings."
            )


def get_schema_revision(connection: Connection) -> str | None:
    """Return the database's Alembic revision, or None if it has no schema."""
    return MigrationContext.configure(connection).get_current_revision()


def validate_schema_revision(revision: str | None, source: str) -> None:
    """Raise `Misconfigured` if `revision` is unknown to this release.

    `source` is the subject of the error message, such as "The backup".
    """
    if revision is not None and revision not in _list_revisions():
        raise Misconfigured(
            f"{source} has schema {revision}, which a later release wrote. "
            "Upgrade simfuse, and run that release."
        )


def _list_revisions() -> list[str]:
    """Return the known revisions, newest first."""
    return [
        script.revision for script in ScriptDirectory.from_config(_create_config()).walk_revisions()
    ]


def _create_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "simfuse_migrations:")
    return config
