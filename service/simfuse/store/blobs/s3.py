"""The blob store on S3, read through a cache on the local disk."""

import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self, override

from obstore.exceptions import BaseError, GenericError
from obstore.store import S3Store

from simfuse.errors import Unavailable
from simfuse.store.blobs.aws_environment import validate_aws_environment
from simfuse.store.blobs.local import BlobDirectory, StorageAccessError, list_files
from simfuse.store.locks import lock_file

MAX_CONCURRENT_TRANSFERS = 8
REQUEST_TIMEOUT = timedelta(minutes=10)
LARGE_FILE_BYTES = 5 * 2**20
MAX_PUT_BYTES = 5 * 2**30  # S3's limit for one request

# obstore reports every failed listing as a `GenericError`, so only its message has the cause.
_CAUSES_BY_PATTERN = {
    r"<Code>NoSuchBucket<": "does not exist. Create it, or check AWS_ENDPOINT_URL",
    r"incorrectly configured region|<Code>AuthorizationHeaderMalformed<": (
        "is in another region. Set AWS_REGION"
    ),
    r"status code: 40[13] |<Code>(ExpiredToken|InvalidToken)<": (
        "denies access. Check the AWS credentials, and that they may list, get, put and delete"
    ),
}


@dataclass(frozen=True)
class S3BlobDirectory(BlobDirectory):
    """A prefix of a bucket. `path` is its local cache, at the same relative path under `root`."""

    store: S3Store
    large_upload_store: S3Store  # its read timeout is longer, as that includes sending the body
    root: Path

    @classmethod
    def from_url(cls, url: str, *, cache_directory: Path) -> Self:
        """Open `url`, with the endpoint, region and credentials of the `AWS_*` variables."""
        validate_aws_environment(os.environ)
        store = _create_store(url, read_timeout=timedelta(seconds=20))
        return cls(
            cache_directory,
            store,
            _create_store(url, read_timeout=REQUEST_TIMEOUT),
            cache_directory,
        )

    @override
    def get_local_path(self) -> Path:
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.touch()  # the disk cache evicts by modification time
        names = self._list_names()
        if self._filter_uncached(names):
            # The processes of one machine share the cache, and only one of them downloads.
            lock = self.path.with_name(f"{self.path.name}.lock")
            with lock_file(lock, wait=True), self._open_staging_directory() as staging:
                self._download_files(self._filter_uncached(names), staging)
                super()._publish_files(staging)
        return self.path

    @override
    def copy_to(self, directory: Path) -> None:
        self._download_files(self._list_names(), directory)

    @override
    def copy_from(self, directory: Path) -> None:
        _run_transfers(
            lambda name: self._upload_file(directory / name, name), list_files(directory)
        )

    @override
    def list_children(self) -> list[str]:
        with _translate_errors():
            listing = self.store.list_with_delimiter(self._prefix)
        keys = [*listing["common_prefixes"], *(metadata["path"] for metadata in listing["objects"])]
        return [key.removeprefix(self._prefix) for key in keys]

    @override
    def delete(self) -> None:
        super().delete()
        if keys := [self._prefix + name for name in self._list_names()]:
            with _translate_errors():
                self.store.delete(keys)

    @override
    def check_access(self) -> None:
        (self / "probe").list_children()

    @property
    def _prefix(self) -> str:
        return "".join(f"{part}/" for part in self.path.relative_to(self.root).parts)

    def _list_names(self) -> list[str]:
        with _translate_errors():
            listing = self.store.list(self._prefix).collect()
        return [metadata["path"].removeprefix(self._prefix) for metadata in listing]

    def _filter_uncached(self, names: list[str]) -> list[str]:
        return [name for name in names if not (self.path / name).exists()]

    def _publish_files(self, staging: Path) -> None:
        self.copy_from(staging)
        super()._publish_files(staging)

    def _upload_file(self, path: Path, name: str) -> None:
        """Use one request where S3 allows it.

        The parts of a killed multipart upload stay in the bucket, where no erasure can list them.
        """
        if not LARGE_FILE_BYTES < path.stat().st_size <= MAX_PUT_BYTES:
            self.store.put(self._prefix + name, path)
            return
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        self.large_upload_store.put(self._prefix + name, memoryview(content), use_multipart=False)

    def _download_files(self, names: list[str], directory: Path) -> None:
        def download(name: str) -> None:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / name).open("wb") as file:
                file.writelines(self.store.get(self._prefix + name).stream())

        _run_transfers(download, names)


def _create_store(url: str, *, read_timeout: timedelta) -> S3Store:
    return S3Store.from_url(
        url,
        client_options={
            "allow_http": True,  # only an endpoint that the operator names can be plain HTTP
            "timeout": REQUEST_TIMEOUT,
            "read_timeout": read_timeout,
        },
        # The job table and the clients retry for longer.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
    )


def _run_transfers(transfer: Callable[[str], object], names: Iterable[str]) -> None:
    with _translate_errors(), ThreadPoolExecutor(MAX_CONCURRENT_TRANSFERS) as executor:
        list(executor.map(transfer, names))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Translate obstore's exceptions to `StorageAccessError` or `Unavailable`."""
    try:
        yield
    except (BaseError, FileNotFoundError) as error:
        for pattern, cause in _CAUSES_BY_PATTERN.items():
            if re.search(pattern, str(error)):
                raise StorageAccessError(f"The bucket of SIMFUSE_STORAGE_URL {cause}.") from error
        if isinstance(error, GenericError):
            raise Unavailable("The storage cannot be reached. Try again.") from error
        raise
