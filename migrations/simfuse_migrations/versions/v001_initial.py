"""The schema of release 0.1.0."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "001"
down_revision = None

Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
BinaryCollatedText = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    """Create all tables."""
    create_data_tables()
    create_feed_tables()
    create_job_tables()
    create_erasure_tables()
    create_access_tables()


def build_foreign_key_column(
    table: str, column: str, parent: str, *, nullable: bool = False
) -> sa.Column[Any]:
    """Return a foreign key column to the `id` of `parent`, whose deletion cascades."""
    key = sa.ForeignKey(f"{parent}.id", name=f"fk_{table}_{column}", ondelete="CASCADE")
    return sa.Column(
        column, Serial if parent in ("elements", "objects") else sa.Text, key, nullable=nullable
    )


def create_data_tables() -> None:
    """Create the tables of datasets, elements, objects and tuples."""
    op.create_table(
        "datasets",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", BinaryCollatedText, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("objects", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("name", name="uq_datasets_name"),
    )
    op.create_table(
        "elements",
        sa.Column("id", Serial, primary_key=True),
        build_foreign_key_column("elements", "dataset_id", "datasets"),
        sa.Column("name", BinaryCollatedText, nullable=False),
        sa.Column("schema", sa.JSON, nullable=False),
        sa.Column("declared", sa.JSON),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("objects", sa.BigInteger, nullable=False),
        sa.Column("tuples", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("dataset_id", "name", name="uq_elements_dataset_id_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "objects",
        sa.Column("id", Serial, primary_key=True),
        build_foreign_key_column("objects", "dataset_id", "datasets"),
        sa.Column("name", BinaryCollatedText, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("dataset_id", "name", name="uq_objects_dataset_id_name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "tuples",
        sa.Column("element_id", sa.BigInteger, primary_key=True),
        sa.Column("object_id", sa.BigInteger, primary_key=True),
        sa.Column("field", BinaryCollatedText, primary_key=True),
        sa.Column("time", sa.Double, primary_key=True),
        sa.Column("number", sa.Double, primary_key=True),
        sa.Column("ref", BinaryCollatedText, primary_key=True),
        sa.Column("text", sa.Text),
        sqlite_with_rowid=False,
    )
    has_ref = sa.text("ref <> ''")
    op.create_index(
        "ix_tuples_ref", "tuples", ["ref"], sqlite_where=has_ref, postgresql_where=has_ref
    )


def create_feed_tables() -> None:
    """Create the tables of previews, ref versions, visit times and links."""
    op.create_table(
        "previews",
        build_foreign_key_column("previews", "object_id", "objects"),
        build_foreign_key_column("previews", "element_id", "elements"),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("png", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("object_id", "element_id", "digest"),
    )
    op.create_table(
        "versions",
        build_foreign_key_column("versions", "dataset_id", "datasets"),
        sa.Column("digest", sa.Text, nullable=False),
        build_foreign_key_column("versions", "object_id", "objects", nullable=True),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("dataset_id", "digest"),
    )
    op.create_index("ix_versions_object_id", "versions", ["object_id"])
    op.create_table(
        "first_visits",
        build_foreign_key_column("first_visits", "object_id", "objects"),
        build_foreign_key_column("first_visits", "element_id", "elements"),
        sa.Column("field", BinaryCollatedText, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("object_id", "element_id", "field"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "links",
        build_foreign_key_column("links", "dataset_id", "datasets"),
        build_foreign_key_column("links", "object_id", "objects"),
        *(
            sa.Column(name, BinaryCollatedText, nullable=False)
            for name in ("ref", "link", "element", "type", "time")
        ),
    )
    for columns in ["object_id"], ["dataset_id", "ref"], ["dataset_id", "link"]:
        op.create_index(f"ix_links_{'_'.join(columns)}", "links", columns)
    op.create_table(
        "link_values",
        build_foreign_key_column("link_values", "dataset_id", "datasets"),
        sa.Column("ref", BinaryCollatedText, nullable=False),
        sa.Column("value", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("dataset_id", "ref"),
    )


def create_job_tables() -> None:
    """Create the tables of jobs, steps, pending cleanups and names."""
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("dataset_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("identity", sa.Text),
        sa.Column("uses", sa.JSON, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("progress", sa.Double, nullable=False),
        sa.Column("folder", sa.Text),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("submitter", sa.Text),
        sa.UniqueConstraint("identity", name="uq_jobs_identity"),
        sa.Index("ix_jobs_dataset_id_kind_digest", "dataset_id", "kind", "digest"),
    )
    op.create_table(
        "steps",
        sa.Column("id", Serial, primary_key=True),
        build_foreign_key_column("steps", "job_id", "jobs"),
        sa.Column("stage", sa.Integer, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("done", sa.Boolean, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("token", sa.Text),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.Column("sent_until", sa.Double, nullable=False),
        sa.UniqueConstraint("job_id", "stage", "part", name="uq_steps_job_id_stage_part"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "leftovers",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("noted_at", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "names",
        sa.Column("id", Serial, primary_key=True),
        build_foreign_key_column("names", "job_id", "jobs"),
        sa.Column("name", BinaryCollatedText, nullable=False),
        sa.Index("ix_names_job_id", "job_id"),
        sa.Index("ix_names_name", "name"),
        sqlite_autoincrement=True,
    )


def create_erasure_tables() -> None:
    """Create the tables of erasures and their hash keys."""
    op.create_table(
        "erasures",
        sa.Column("id", BinaryCollatedText, primary_key=True),
        sa.Column("dataset_id", sa.Text, nullable=False),
        sa.Column("dataset", BinaryCollatedText, nullable=False),
        sa.Column("digest", sa.Text),
        sa.Column("object", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("erased_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("scrubbed_at", sa.Double),
        sa.Index("ix_erasures_dataset_id_digest", "dataset_id", "digest"),
        sa.Index("ix_erasures_scrubbed_at_dataset_id", "scrubbed_at", "dataset_id"),
    )
    op.create_table(
        "hash_keys",
        build_foreign_key_column("hash_keys", "dataset_id", "datasets"),
        sa.Column("secret", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("dataset_id"),
    )


def create_access_tables() -> None:
    """Create the tables of API keys and the audit trail."""
    op.create_table(
        "keys",
        sa.Column("id", BinaryCollatedText, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scope", sa.Text, nullable=False),
        sa.Column("datasets", sa.JSON),
        sa.Column("requests_per_second", sa.Double),
        sa.Column("expires_at", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.UniqueConstraint("digest", name="uq_keys_digest"),
    )
    op.create_table(
        "audit",
        sa.Column("id", BinaryCollatedText, primary_key=True),
        sa.Column("key", sa.Text),
        sa.Column("key_name", sa.Text),
        sa.Column("access", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("dataset", sa.Text),
        sa.Column("target", sa.Text),
        sa.Column("objects", sa.JSON, nullable=False),
        sa.Column("object_count", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Integer, nullable=False),
        sa.Column("request", sa.Text),
        sa.Column("address", sa.Text),
        sa.Index("ix_audit_key_id", "key", "id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "audit_objects",
        sa.Column("object", BinaryCollatedText, primary_key=True),
        sa.Column("entry_id", BinaryCollatedText, primary_key=True),
        sqlite_with_rowid=False,
    )
