"""The blob store on a local disk: directories whose files are staged and then published."""

import errno
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from simfuse.errors import DiskFull, Unavailable

STAGING_PREFIX = ".unfinished-"
# Left free, so that the job table on the same disk can still record why a job failed.
RESERVE_BYTES = 16 * 2**20


class StorageAccessError(Unavailable):
    """The store is missing or denies access. Jobs wait until the operator corrects that."""


@dataclass(frozen=True)
class BlobDirectory:
    """A directory of the blob store. `path` consists of ids and constants, never of user input.

    A published file never changes, because other machines cache it: new content needs a new
    directory.
    """

    path: Path

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty directory, and publish its files here unless the block raises."""
        with self._open_staging_directory() as staging:
            yield staging
            if shutil.disk_usage(staging).free < RESERVE_BYTES:
                raise DiskFull("The disk is full.")
            self._publish_files(staging)

    def get_local_path(self) -> Path:
        """Return a directory on this machine that holds every published file."""
        return self.path

    def copy_to(self, directory: Path) -> None:
        """Copy the published files to the local `directory`."""
        _copy_files(self.path, directory)

    def copy_from(self, directory: Path) -> None:
        """Publish a copy of the files in the local `directory`."""
        with self.stage_files() as staging:
            _copy_files(directory, staging)

    def list_children(self) -> list[str]:
        """Return the names of the files and directories directly inside this one."""
        return [child.name for child in self.path.glob("*")]

    def delete(self) -> None:
        """Delete the directory and its content, if it exists."""
        while self.path.is_dir():
            try:
                shutil.rmtree(self.path)
            except OSError as error:  # another process may be deleting, or still writing
                if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
                    raise

    def delete_staging_directories(self) -> None:
        """Delete the staging directories that killed writers have left."""
        for staging in list(self.path.rglob(f"{STAGING_PREFIX}*")):
            BlobDirectory(staging).delete()

    def check_access(self) -> None:
        """Raise unless the store is accessible."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(self.path, os.R_OK | os.W_OK):
            raise PermissionError(self.path)

    @contextmanager
    def _open_staging_directory(self) -> Iterator[Path]:
        self.path.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(
            dir=self.path, prefix=STAGING_PREFIX, ignore_cleanup_errors=True
        ) as name:
            yield Path(name)

    def _publish_files(self, staging: Path) -> None:
        directories = {self.path, self.path.parent, self.path.parent.parent}
        names = list_files(staging)
        _sync_paths([staging / name for name in names])
        for name in names:
            target = self.path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(target)
            directories.add(target.parent)
        for directory in directories:
            sync_path(directory)


def list_files(directory: Path) -> list[str]:
    """Return the relative paths of the files under `directory`, except staged ones."""
    names = []
    for parent, directories, files in os.walk(directory):
        directories[:] = [name for name in directories if not name.startswith(STAGING_PREFIX)]
        names += [Path(parent, name).relative_to(directory).as_posix() for name in files]
    return names


def _copy_files(source: Path, target: Path) -> None:
    for name in list_files(source):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def _sync_paths(paths: list[Path]) -> None:
    """Sync concurrently, so that the file system commits many small files at once."""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(sync_path, paths))


def sync_path(path: Path) -> None:
    """Flush a file or a directory to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
