"""The schema of release 0.2.0."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "002"
down_revision = "001"


def upgrade() -> None:
    """Upgrade the schema and the stored rows from release 0.1.0."""
    add_key_creators()
    add_element_text_bytes()
    add_dataset_write_flag()
    key_erasures_by_dataset_name()
    add_spec_options(
        "fusions",
        missing_fill="cohort_mean",
        default_weight="equal",
        transform="none",
        codes="exact",
        negation=False,
        date_fields="absolute",
    )
    add_fences_options()
    add_spec_options("classifiers", retrospective=True)
    flag_results_for_rescrub()


def add_spec_options(kind: str, **options: Any) -> None:
    """Write new options into the stored specs of `kind`, with the values that 0.1.0 implied.

    A callable value is called with each stored spec.
    """
    jobs = sa.table("jobs", sa.column("id"), sa.column("kind"), sa.column("spec", sa.JSON))
    connection = op.get_bind()
    for job_id in connection.scalars(sa.select(jobs.c.id).where(jobs.c.kind == kind)).all():
        spec = connection.execute(sa.select(jobs.c.spec).where(jobs.c.id == job_id)).scalar_one()
        added = {name: value(spec) if callable(value) else value for name, value in options.items()}
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(spec=spec | added))


def flag_results_for_rescrub() -> None:
    """Have the results rewritten in which the scrub of 0.1.0 may have left erased values."""
    jobs = sa.table("jobs", sa.column("id"), sa.column("status"), sa.column("state", sa.JSON))
    connection = op.get_bind()
    query = sa.select(jobs.c.id, jobs.c.state).where(jobs.c.status == "succeeded")
    for job_id, state in connection.execute(query).all():
        flagged = state | {"rescrub": True}
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(state=flagged))


def add_fences_options() -> None:
    """Record that 0.1.0 fitted the ranges of a space or 2dss classifier on all values."""
    add_spec_options("spaces", fences=lambda spec: spec["fusion"] is not None)
    add_spec_options("classifiers", fences=lambda spec: False if spec["method"] == "2dss" else None)


def add_dataset_write_flag() -> None:
    """Add `had_writes`, which must be assumed of every existing dataset."""
    column = sa.Column("had_writes", sa.Boolean, nullable=False, server_default=sa.true())
    op.add_column("datasets", column)


def key_erasures_by_dataset_name() -> None:
    """Let erasures and their hash keys outlive the dataset, and record lifts and errors."""
    op.add_column("erasures", sa.Column("lifted_at", sa.Double))
    op.add_column("erasures", sa.Column("error", sa.Text))
    op.drop_index("ix_erasures_dataset_id_digest")
    op.create_index("ix_erasures_dataset_digest", "erasures", ["dataset", "digest"])
    query = "SELECT name AS dataset, secret FROM hash_keys JOIN datasets ON id = dataset_id"
    rows = [dict(row) for row in op.get_bind().execute(sa.text(query)).mappings()]
    op.drop_table("hash_keys")
    hash_keys = op.create_table(
        "hash_keys",
        sa.Column("dataset", sa.Text().with_variant(sa.Text(collation="C"), "postgresql")),
        sa.Column("secret", sa.Text),
        sa.PrimaryKeyConstraint("dataset", "secret", name="pk_hash_keys"),
    )
    op.bulk_insert(hash_keys, rows)


def add_element_text_bytes() -> None:
    """Record the UTF-8 bytes of each element's `field` and `text` values."""
    column = sa.Column("text_bytes", sa.BigInteger, nullable=False, server_default="0")
    op.add_column("elements", column)
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    length = "length(CAST({} AS BLOB))" if is_sqlite else "octet_length({})"
    op.execute(f"""
        UPDATE elements SET text_bytes = (
            SELECT coalesce(sum({length.format("field")} + {length.format("text")}), 0)
            FROM tuples WHERE tuples.element_id = elements.id)""")


def add_key_creators() -> None:
    """Copy each key's creator from the audit trail, and revoke the descendants of revoked keys."""
    op.add_column("keys", sa.Column("created_by", sa.Text))
    op.execute("""
        UPDATE keys SET created_by = audit.key FROM audit
        WHERE audit.action = 'create_key' AND audit.status = 201 AND audit.target = keys.id""")
    delete_orphans = sa.text("""
        DELETE FROM keys WHERE created_by <> 'admin' AND created_by NOT LIKE 'oidc:%'
            AND created_by NOT IN (SELECT id FROM keys)""")
    while op.get_bind().execute(delete_orphans).rowcount:  # one generation per iteration
        pass
