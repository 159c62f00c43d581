"""The SQL schema. The migrations create it, and a test checks that the two match."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
    true,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

Serial = BigInteger().with_variant(Integer, "sqlite")
# PostgreSQL then sorts by code point, as SQLite and Python do.
BinaryCollatedText = Text().with_variant(Text(collation="C"), "postgresql")

# Uploaded data, accessed through `Database.data`.

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", BinaryCollatedText, nullable=False, unique=True),
    Column("revision", BigInteger, nullable=False),
    Column("objects", BigInteger, nullable=False),
    # Whether objects were ever written, even by a transaction that was rolled back.
    Column("had_writes", Boolean, nullable=False, server_default=true()),
)

elements = Table(
    "elements",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), nullable=False),
    Column("name", BinaryCollatedText, nullable=False),
    Column("schema", JSON, nullable=False),
    Column("declared", JSON),
    Column("revision", BigInteger, nullable=False),
    Column("objects", BigInteger, nullable=False),
    Column("tuples", BigInteger, nullable=False),
    Column("text_bytes", BigInteger, nullable=False, server_default="0"),
    UniqueConstraint("dataset_id", "name"),
    sqlite_autoincrement=True,
)

objects = Table(
    "objects",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), nullable=False),
    Column("name", BinaryCollatedText, nullable=False),
    Column("revision", BigInteger, nullable=False),
    UniqueConstraint("dataset_id", "name"),
    sqlite_autoincrement=True,
)

# An element's tuples are one range of the primary key, and an object's one range per element.
# There are no foreign keys, which would cost one lookup per uploaded row.
tuples = Table(
    "tuples",
    metadata,
    Column("element_id", BigInteger, primary_key=True),
    Column("object_id", BigInteger, primary_key=True),
    Column("field", BinaryCollatedText, primary_key=True),
    Column("time", Double, primary_key=True),
    Column("number", Double, primary_key=True),
    Column("ref", BinaryCollatedText, primary_key=True),
    Column("text", Text),
    Index(None, "ref", sqlite_where=text("ref <> ''"), postgresql_where=text("ref <> ''")),
    sqlite_with_rowid=False,
)

previews = Table(
    "previews",
    metadata,
    Column("object_id", ForeignKey("objects.id", ondelete="CASCADE"), primary_key=True),
    Column("element_id", ForeignKey("elements.id", ondelete="CASCADE"), primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("png", LargeBinary, nullable=False),
    info={"batch_rows": 100},
)

versions = Table(
    "versions",
    metadata,
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True),
    Column("digest", Text, primary_key=True),  # of the ref
    Column("object_id", ForeignKey("objects.id", ondelete="CASCADE"), index=True),
    Column("version", BigInteger, nullable=False),
)

first_visits = Table(
    "first_visits",
    metadata,
    Column("object_id", ForeignKey("objects.id", ondelete="CASCADE"), primary_key=True),
    Column("element_id", ForeignKey("elements.id", ondelete="CASCADE"), primary_key=True),
    Column("field", BinaryCollatedText, primary_key=True),
    Column("time", Double, nullable=False),
    sqlite_with_rowid=False,
)

# A raw row, whose value is that of the `link_values` row which `link` names.
links = Table(
    "links",
    metadata,
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), nullable=False),
    Column("object_id", ForeignKey("objects.id", ondelete="CASCADE"), nullable=False, index=True),
    *(
        Column(name, BinaryCollatedText, nullable=False)
        for name in ("ref", "link", "element", "type", "time")
    ),
    Index(None, "dataset_id", "ref"),
    Index(None, "dataset_id", "link"),
)

link_values = Table(
    "link_values",
    metadata,
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True),
    Column("ref", BinaryCollatedText, primary_key=True),
    Column("value", Text, nullable=False),
)

# A row outlives its dataset, and suppresses its object's id in any later dataset of that name.
erasures = Table(
    "erasures",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("dataset_id", Text, nullable=False),
    Column("dataset", BinaryCollatedText, nullable=False),
    Column("digest", Text),  # the id's keyed hash, which uploads skip until `lifted_at`
    Column("object", Text),  # the id itself, until the scrub has ended; never, for a dataset
    Column("revision", BigInteger, nullable=False),  # the first without the object
    Column("status", Text, nullable=False),
    Column("erased_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),  # when a scrub that failed is tried again
    Column("scrubbed_at", Double),
    Column("lifted_at", Double),
    Column("error", Text),  # why the scrub has failed
    Index(None, "dataset", "digest"),
    Index(None, "scrubbed_at", "dataset_id"),
)

# A name has one key, unless a restore has merged the erasures of two installations.
hash_keys = Table(
    "hash_keys",
    metadata,
    Column("dataset", BinaryCollatedText, primary_key=True),
    Column("secret", Text, primary_key=True),
)

# Jobs, accessed through `Database.control`, so no foreign key refers to the data tables.

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("dataset_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("digest", Text, nullable=False),
    Column("identity", Text, unique=True),  # of spec and revision; null if failed or cancelled
    Column("uses", JSON, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("progress", Double, nullable=False),
    Column("folder", Text),
    Column("state", JSON, nullable=False),
    Column("result", JSON),
    Column("error", JSON),
    Column("created_at", Double, nullable=False),
    Column("ended_at", Double),
    Column("submitter", Text),
    Index(None, "dataset_id", "kind", "digest"),
    info={"control": True},
)

steps = Table(
    "steps",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False),
    Column("stage", Integer, nullable=False),
    Column("part", Integer, nullable=False),
    Column("done", Boolean, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("token", Text),
    Column("lease_until", Double, nullable=False),
    Column("sent_until", Double, nullable=False),  # when Celery should have delivered it; 0: unsent
    UniqueConstraint("job_id", "stage", "part"),
    sqlite_autoincrement=True,
    info={"control": True},
)

leftovers = Table(
    "leftovers",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("job_id", Text, nullable=False),
    Column("noted_at", Double, nullable=False),
    sqlite_autoincrement=True,
    info={"control": True},
)

# A row is one POST's claim on a name. The newest claim whose job has succeeded holds it.
names = Table(
    "names",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("job_id", ForeignKey("jobs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("name", BinaryCollatedText, nullable=False, index=True),
    sqlite_autoincrement=True,
    info={"control": True},
)

# Keys and the audit trail, also accessed through `Database.control`.

keys = Table(
    "keys",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("scope", Text, nullable=False),
    Column("datasets", JSON),
    Column("requests_per_second", Double),
    Column("expires_at", Double),
    Column("created_at", Double, nullable=False),
    Column("created_by", Text),  # a key's id, `admin` or `oidc:SUBJECT`; null if unknown
    info={"control": True},
)

audit = Table(
    "audit",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),  # begins with the time
    Column("key", Text),
    Column("key_name", Text),
    Column("access", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("dataset", Text),
    Column("target", Text),
    Column("objects", JSON, nullable=False),  # the first `MAX_LISTED_OBJECTS`
    Column("object_count", BigInteger, nullable=False),
    Column("status", Integer, nullable=False),
    Column("request", Text),
    Column("address", Text),
    Index(None, "key", "id"),
    sqlite_with_rowid=False,
    info={"control": True},
)

audit_objects = Table(
    "audit_objects",
    metadata,
    Column("object", BinaryCollatedText, primary_key=True),
    Column("entry_id", BinaryCollatedText, primary_key=True),
    sqlite_with_rowid=False,
    info={"control": True},
)
