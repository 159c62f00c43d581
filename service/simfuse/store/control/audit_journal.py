"""Files that hold audit entries until they are committed, so that a killed server loses none."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import mkstemp

from simfuse.store.control.audit import AuditRecord


class JournalSegment:
    """One file of entries, locked for as long as its process lives."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        self._descriptor, self._path = mkstemp(dir=directory, suffix=".ndjson")
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def append(self, entry: AuditRecord) -> None:
        """Hand the entry to the operating system. It is not synced."""
        # The leading newline separates it from a record that a full disk has truncated.
        os.write(self._descriptor, b"\n" + json.dumps(vars(entry)).encode())

    def delete(self) -> None:
        """Remove the file and release its lock."""
        Path(self._path).unlink(missing_ok=True)
        os.close(self._descriptor)


def drain_abandoned_segments(directory: Path) -> Iterator[list[AuditRecord]]:
    """Yield the entries of each segment whose process has ended, and then delete the segment."""
    for path in directory.glob("*.ndjson"):
        # A live process holds its segment's lock, and may delete the file at any time.
        with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            entries = []
            for line in file:
                with suppress(ValueError):  # empty or truncated
                    entries.append(AuditRecord(**json.loads(line)))
            if entries:  # an empty file may be new, and not yet locked
                yield entries
                path.unlink()
