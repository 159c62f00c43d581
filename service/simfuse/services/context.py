"""The dependencies of every use case."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Self

from simfuse.broker import Broker
from simfuse.memory_budget import MemoryBudget
from simfuse.services.cache import Cache
from simfuse.settings import Settings
from simfuse.store.blobs.local import BlobDirectory
from simfuse.store.control.audit_buffer import AuditBuffer
from simfuse.store.database import Database
lazy from simfuse.store.blobs.s3 import S3BlobDirectory


@dataclass
class Context:
    """The settings, the stores, the caches and the connection to the workers of one process."""

    settings: Settings
    database: Database
    storage: BlobDirectory
    cache: Cache
    broker: Broker | None
    audit_buffer: AuditBuffer
    memory: MemoryBudget
    # Called after a commit that made steps due. If it fails, they remain in the job table.
    wake_workers: Callable[[], None] = lambda: None
    kernels_loaded: Event = field(default_factory=Event)  # set once the kernels are loaded
    stopping: Event = field(default_factory=Event)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Create the data directory, and open the stores that `settings` names."""
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        cache = Cache(settings.cache_bytes)
        broker = Broker(settings.broker_url.get_secret_value()) if settings.broker_url else None
        database, storage = Database.from_settings(settings), _open_storage(settings)
        audit_buffer = AuditBuffer(database.control, settings.data / "audit-journal")
        memory = MemoryBudget(settings, cache.limit_excess, cache.reclaim_memory)
        return cls(settings, database, storage, cache, broker, audit_buffer, memory)

    def close(self) -> None:
        """Close the connections to the database and the broker."""
        self.database.close()
        if self.broker is not None:
            self.broker.close()

    def get_job_directory(self, job_id: str) -> BlobDirectory:
        """Return the job's directory in the blob store."""
        return self.storage / "jobs" / job_id

    def delete_job_files(self, job_id: str) -> None:
        """Delete the job's files, and evict its cached values."""
        self.cache.evict_job(job_id)
        self.get_job_directory(job_id).delete()


def _open_storage(settings: Settings) -> BlobDirectory:
    url = settings.storage_url or str(settings.data / "blobs")
    if url.startswith("s3://"):
        return S3BlobDirectory.from_url(url, cache_directory=settings.disk_cache_directory)
    return BlobDirectory(Path(url.removeprefix("file://")))
