"""Delete the unused files of ended and deleted jobs."""

from simfuse.services.context import Context
from simfuse.store.control import cleanup_queue, jobs

ATTEMPT_PREFIX = "attempt-"  # of the directory of each attempt at a first stage


def delete_unused_job_files(context: Context, job_id: str) -> None:
    """Delete all files of a job without a result, or the failed attempts of one that succeeded."""
    with context.database.control.connect() as connection:
        file_state = jobs.get_file_states(connection, [job_id]).get(job_id)
    if file_state is None or file_state.status in ("failed", "cancelled"):
        context.delete_job_files(job_id)
    elif file_state.status == "succeeded":
        job_directory = context.get_job_directory(job_id)
        for child in job_directory.list_children():
            if child == file_state.folder:
                (job_directory / child).delete_staging_directories()
            elif child.startswith(ATTEMPT_PREFIX):
                (job_directory / child).delete()


def process_cleanup_queue(context: Context) -> None:
    """Repeat each job's cleanup one lease period after its end, in case its process died.

    Only jobs that this database has recorded are affected, so a server that is configured with the
    wrong database deletes nothing.
    """
    with context.database.control.connect() as connection:
        entries = cleanup_queue.list_entries_older_than(connection, context.settings.lease_seconds)
    for entry_id, job_id in entries:
        delete_unused_job_files(context, job_id)
        with context.database.control.begin_write() as connection:
            cleanup_queue.delete_entry(connection, entry_id)
