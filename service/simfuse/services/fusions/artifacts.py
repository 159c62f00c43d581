"""Save and load a fusion's files, which each process loads only once."""

from dataclasses import replace

from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.storage.artifact import (
    BANDS_DIRECTORY,
    CALIBRATION_DIRECTORY,
    SNAPSHOT_DIRECTORY,
    PublishedFusion,
)
from simfuse.services.context import Context
from simfuse.services.jobs.job_type import Step, get_job_type
from simfuse.services.jobs.lookup import open_artifact
from simfuse.store.blobs.local import BlobDirectory


def open_fusion(context: Context, dataset_id: str, reference: str) -> PublishedFusion:
    """Return the finished fusion with the id or name `reference`, without erased objects."""
    fusion: PublishedFusion = open_artifact(context, get_job_type("fusions"), dataset_id, reference)
    return fusion


def load_published_fusion(directory: BlobDirectory) -> PublishedFusion:
    """Load a finished fusion from its job's `directory`."""
    path = directory.get_local_path()
    return PublishedFusion.load(
        Snapshot.load(path / SNAPSHOT_DIRECTORY),
        path / CALIBRATION_DIRECTORY,
        path / BANDS_DIRECTORY,
    )


def save_snapshot(step: Step, snapshot: Snapshot) -> None:
    """Write the job's snapshot, and cache it for the job's other steps in this process."""
    with (step.directory / SNAPSHOT_DIRECTORY).stage_files() as directory:
        snapshot.save(directory)
    step.get_shared(SNAPSHOT_DIRECTORY, lambda: snapshot)


def load_snapshot(step: Step) -> Snapshot:
    """Return the job's snapshot, from the cache or from its files."""
    directory = step.directory / SNAPSHOT_DIRECTORY
    return step.get_shared(SNAPSHOT_DIRECTORY, lambda: Snapshot.load(directory.get_local_path()))


def load_calibrated_fusion(step: Step) -> PublishedFusion:
    """Return the job's fusion after the calibration, without the bands that it has yet to write."""

    def load_fusion() -> PublishedFusion:
        snapshot, path = (
            load_snapshot(step),
            (step.directory / CALIBRATION_DIRECTORY).get_local_path(),
        )
        return replace(PublishedFusion.load(snapshot, path, path), bands=None)

    return step.get_shared(CALIBRATION_DIRECTORY, load_fusion)
