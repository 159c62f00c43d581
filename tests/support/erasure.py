"""Helpers to pause an erasure's purge, wait for it and search files for remaining bytes."""

import os
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.api_requests import assert_success


def list_paths_under(root):
    """Return all paths under `root`. Unlike `rglob`, tolerate concurrent deletions."""
    return [
        Path(parent, name)
        for parent, directories, files in os.walk(root)
        for name in directories + files
    ]


def find_files_containing(directory, patterns):
    """Return the files under `directory` that contain any of the byte strings `patterns`."""
    matching_files = []
    for file in filter(Path.is_file, list_paths_under(directory)):
        with suppress(FileNotFoundError):  # the server is still running
            content = file.read_bytes()
            matching_files += [file] if any(pattern in content for pattern in patterns) else []
    return matching_files


@contextmanager
def pause_purges(api):
    """Hold the maintenance lock, so that no purge runs within the context."""
    while True:
        with api.context.database.control.try_lock("housekeeping") as lock_acquired:
            if lock_acquired:
                yield
                return
        time.sleep(0.01)


def wait_for_purge(api, dataset, object_id):
    """Wait for the erasure of `object_id`, and assert that it succeeds."""
    erasure = assert_success(api.get(f"{dataset}/erasures/{object_id}", params={"wait": 200}))
    assert erasure["status"] == "succeeded"
