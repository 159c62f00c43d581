"""The queue of jobs that may have left unused files.

A job is enqueued in the transaction that ends or deletes it.
"""

from sqlalchemy import Connection, delete, insert, select

from simfuse.store.database import Now
from simfuse.store.tables import leftovers


def enqueue_job(connection: Connection, job_id: str) -> None:
    """Add the job to the queue."""
    connection.execute(insert(leftovers).values(job_id=job_id, noted_at=Now()))


def list_entries_older_than(connection: Connection, seconds: float) -> list[tuple[int, str]]:
    """Return the entry id and the job id of each entry that is older than `seconds`."""
    query = select(leftovers).where(leftovers.c.noted_at < Now() - seconds)
    return [(row.id, row.job_id) for row in connection.execute(query)]


def delete_entry(connection: Connection, entry_id: int) -> None:
    """Remove an entry from the queue."""
    connection.execute(delete(leftovers).where(leftovers.c.id == entry_id))
