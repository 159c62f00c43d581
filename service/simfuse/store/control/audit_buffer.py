"""A buffer of the audit entries that are not yet committed."""

from collections import deque
from contextlib import suppress
from pathlib import Path
from threading import Lock

from simfuse.errors import Unavailable
from simfuse.store.control import audit
from simfuse.store.control.audit import AuditRecord
from simfuse.store.control.audit_journal import JournalSegment, drain_abandoned_segments
from simfuse.store.database import SqlEngine

MAX_PENDING_ENTRIES = 100_000


class AuditBuffer:
    """Holds entries in memory and in a journal on disk until `flush` has committed them."""

    def __init__(self, database: SqlEngine, journal_directory: Path) -> None:
        self._database = database
        self._pending_entries: deque[AuditRecord] = deque()
        self._flush_lock = Lock()
        self._journal_directory = journal_directory
        self._append_lock = Lock()
        self._active_segment: JournalSegment | None = None
        self._sealed_segment: JournalSegment | None = None  # deleted after the next commit

    def raise_if_full(self) -> None:
        """Raise `Unavailable` if the buffer is full, so that no request goes unrecorded."""
        if len(self._pending_entries) >= MAX_PENDING_ENTRIES:
            raise Unavailable("The audit trail cannot be written, so requests are refused.")

    def add_entry(self, entry: AuditRecord) -> None:
        """Append `entry` to the buffer and to the journal."""
        with self._append_lock:
            self._pending_entries.append(entry)
            with suppress(OSError):  # on a full disk, reads continue and the entry stays in memory
                if self._active_segment is None:
                    self._active_segment = JournalSegment(self._journal_directory)
                self._active_segment.append(entry)

    def flush(self) -> None:
        """Commit the buffered entries. If that fails, they remain for the next call."""
        with self._flush_lock:
            with self._append_lock:
                batch = list(self._pending_entries)
                if self._sealed_segment is None:
                    self._sealed_segment, self._active_segment = self._active_segment, None
            if batch:
                with self._database.begin_write() as connection:
                    audit.insert_entries(connection, batch)
                for _ in batch:
                    self._pending_entries.popleft()
            if self._sealed_segment is not None:
                self._sealed_segment.delete()
                self._sealed_segment = None

    def recover_journal(self) -> None:
        """Commit the entries that killed servers have left in the journal directory."""
        for entries in drain_abandoned_segments(self._journal_directory):
            with self._database.begin_write() as connection:
                audit.insert_entries(connection, entries)
