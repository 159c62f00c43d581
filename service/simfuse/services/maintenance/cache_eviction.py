"""Keep a process's memory cache and its disk cache of S3 current and within their budgets."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from simfuse.services.context import Context
from simfuse.store.blobs.local import STAGING_PREFIX, BlobDirectory
from simfuse.store.control import jobs
from simfuse.store.control.jobs import ACTIVE_STATUSES, JobFileState
from simfuse.store.data import datasets

# How long a running read or write may still need files that are due for deletion.
GRACE_SECONDS = 600
MEASURE_INTERVAL_SECONDS = 30


@dataclass
class CacheEvictor:
    """Evicts stale cache entries. Every process runs one, as any process can delete or erase."""

    context: Context
    _measured_at: float = 0
    _surplus_since: dict[tuple[str, float], float] = field(default_factory=dict)

    def evict_stale_entries(self) -> None:
        """Evict the entries of deleted jobs, replaced results and old dataset revisions."""
        # The caches are listed first, so that no entry is newer than the rows that are read.
        keys = self.context.cache.list_keys()
        cached_directories = {
            job_path.name: list(job_path.glob("*")) for job_path in self._root.glob("*")
        }
        if not keys and not cached_directories:
            return
        with self.context.database.control.connect() as connection:
            file_states = jobs.get_file_states(
                connection, {str(key[0]) for key in keys} | cached_directories.keys()
            )
        current_revisions = self._get_current_revisions(
            {str(key[0]) for key in keys} - file_states.keys()
        )
        for key in keys:
            if key[:2] not in current_revisions and not _is_in_use(
                file_states.get(str(key[0])), key
            ):
                self.context.cache.evict_key(key)
        for job_id, directories in cached_directories.items():
            self._evict_job_directories(job_id, directories, file_states.get(job_id))
        if time.time() - self._measured_at >= MEASURE_INTERVAL_SECONDS:
            self._enforce_disk_budget()

    @property
    def _root(self) -> Path:
        return self.context.settings.disk_cache_directory / "jobs"

    def _get_current_revisions(self, dataset_ids: Collection[str]) -> set[tuple[str, int]]:
        if not dataset_ids:
            return set()
        with self.context.database.data.connect() as connection:
            return {
                (dataset.id, dataset.revision)
                for dataset in datasets.list_datasets_by_id(connection, dataset_ids)
            }

    def _evict_job_directories(
        self, job_id: str, directories: list[Path], file_state: JobFileState | None
    ) -> None:
        if file_state is None or file_state.status in ("failed", "cancelled"):
            BlobDirectory(self._root / job_id).delete()
            return
        for directory in directories:
            if directory.is_dir() and not _is_in_use(file_state, [directory.name]):
                # An erasure writes its directory before the job's row refers to it.
                is_being_written = any(directory.rglob(f"{STAGING_PREFIX}*"))
                grace_seconds = (
                    GRACE_SECONDS
                    if is_being_written
                    else self.context.settings.housekeeping_seconds
                )
                if time.time() - _measure_directory(directory)[0] > grace_seconds:
                    BlobDirectory(directory).delete()

    def _enforce_disk_budget(self) -> None:
        """Evict jobs beyond the disk budget from memory, and later delete those still unused."""
        now = self._measured_at = time.time()
        usage = sorted(
            ((*_measure_directory(job_path), job_path.name) for job_path in self._root.glob("*")),
            reverse=True,
        )
        total_bytes, surplus = 0, {}
        for rank, (used_at, byte_count, job_id) in enumerate(usage):
            total_bytes += byte_count
            if rank > 0 and total_bytes > self.context.settings.disk_cache_bytes:
                self.context.cache.evict_job(job_id)
                surplus[job_id, used_at] = self._surplus_since.get((job_id, used_at), now)
                if now - surplus[job_id, used_at] >= GRACE_SECONDS:
                    BlobDirectory(self._root / job_id).delete()
        self._surplus_since = surplus


def _is_in_use(file_state: JobFileState | None, key: Collection[object]) -> bool:
    """Return whether a cache entry is in use. After success, its key must name the directory."""
    if file_state is not None and file_state.status == "succeeded":
        return file_state.folder in key
    return file_state is not None and file_state.status in ACTIVE_STATUSES


def _measure_directory(directory: Path) -> tuple[float, int]:
    """Return the time of the directory's last use or modification, and its size in bytes."""
    try:
        stats = [path.stat() for path in (directory, *directory.rglob("*"))]
    except FileNotFoundError:  # it is being modified
        return time.time(), 0
    return max(stat.st_mtime for stat in stats), sum(stat.st_size for stat in stats)
