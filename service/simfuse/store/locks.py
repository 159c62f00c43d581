"""Locks between the processes of one machine, which are released when a process dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def lock_file(path: Path, *, wait: bool) -> Iterator[bool]:
    """Lock `path` during the block, and yield whether that succeeded, as it does with `wait`."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            lock_acquired = True
        except BlockingIOError:
            lock_acquired = False
        yield lock_acquired
    finally:
        os.close(descriptor)
