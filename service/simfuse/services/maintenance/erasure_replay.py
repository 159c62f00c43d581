"""Apply later erasures and key revocations to a restored database, before it is committed."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from tempfile import TemporaryFile

from sqlalchemy import Connection

from simfuse.core.parsing.value_format import ValueFormat
from simfuse.errors import Misconfigured
from simfuse.services.datasets.datasets import erase_rows
from simfuse.services.erasure.requests import remove_object
from simfuse.services.ingestion import DatasetTransaction
from simfuse.services.maintenance.erasure_record import LaterRecord
from simfuse.settings import Settings
from simfuse.store.control import audit, jobs, keys
from simfuse.store.data import datasets, erasures, objects
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.erasures import Erasure
from simfuse.store.data.staging import StagingBuffer


@dataclass
class ReplayCounts:
    """The numbers of changes that a restore applied after loading the backup."""

    erased_objects: int = 0
    deleted_datasets: int = 0
    revoked_keys: int = 0
    unknown_erasures: int = 0  # those whose object could not be identified


def replay_record(
    data: Connection, control: Connection, record: LaterRecord, settings: Settings
) -> ReplayCounts:
    """Erase and revoke what `record` has since the backup, and queue the scrubs."""
    restored_datasets = datasets.list_all_datasets(data)
    restored_erasures = {erasure.id: erasure for erasure in erasures.list_erasures(data)}
    deleted_ids = _find_deleted_datasets(record, restored_datasets, restored_erasures.keys())
    counts = ReplayCounts(revoked_keys=revoke_keys_except(control, record.key_ids))

    for dataset_name, secret in record.hash_keys:
        erasures.add_hash_key(data, dataset_name, secret)
    new_erasures = [erasure for erasure in record.erasures if erasure.id not in restored_erasures]
    for erasure in new_erasures:  # each suppresses its id, even if the backup lacks the object
        scrubbed_at = erasure.scrubbed_at or time.time()
        scrubbed = replace(erasure, status="succeeded", scrubbed_at=scrubbed_at)
        erasures.insert_erasure(data, replace(scrubbed, object=None, error=None, due_at=0))
    for erasure in record.erasures:
        if erasure.lifted_at is not None:
            erasures.update_erasures(data, [erasure], lifted_at=erasure.lifted_at)

    for dataset in restored_datasets:
        if dataset.id in deleted_ids:
            erase_rows(data, dataset)
            for job in jobs.list_dataset_jobs(control, dataset.id):
                jobs.delete_job(control, job.id)
            counts.deleted_datasets += 1
            continue
        own_erasures = [erasure for erasure in new_erasures if erasure.dataset == dataset.name]
        counts.erased_objects += _erase_by_digest(data, dataset, own_erasures, settings)
        # Release 0.1.0 deleted the digest of an erasure that was lifted.
        if lifted := [
            erasure
            for erasure in own_erasures
            if erasure.digest is None and erasure.dataset_id == dataset.id
        ]:
            counts.erased_objects += _erase_by_audit(data, control, dataset, record, settings)
            counts.unknown_erasures += sum(not _is_audited(erasure, record) for erasure in lifted)
    return counts


def revoke_keys_except(control: Connection, valid_ids: Collection[str]) -> int:
    """Revoke the keys that are not in `valid_ids` and their descendants, and return their count."""
    revoked_ids = [key.id for key in keys.list_keys(control) if key.id not in valid_ids]
    return len(keys.revoke_keys(control, revoked_ids))


def _find_deleted_datasets(
    record: LaterRecord, restored_datasets: list[Dataset], restored_erasure_ids: Collection[str]
) -> set[str]:
    """Return the ids of the datasets that `record` has deleted. Raise if it is unrelated."""
    advice = "It is another installation's, or older than the backup."
    deleted_ids = {
        erasure.dataset_id for erasure in record.erasures
    } - record.dataset_revisions.keys()
    for dataset in restored_datasets:
        is_outdated = record.dataset_revisions.get(dataset.id, -1) < dataset.revision
        if is_outdated and dataset.id not in deleted_ids:
            raise Misconfigured(
                f"--later has no revision {dataset.revision} of dataset {dataset.name!r}. {advice}"
            )
    if not {erasure.id for erasure in record.erasures}.issuperset(restored_erasure_ids):
        raise Misconfigured(f"--later lacks erasures that the backup has. {advice}")
    return deleted_ids


def _erase_by_digest(
    data: Connection, dataset: Dataset, new_erasures: list[Erasure], settings: Settings
) -> int:
    """Erase the objects that match `new_erasures`, which are stored, and return their count."""
    if not (by_digest := {erasure.digest: erasure for erasure in new_erasures if erasure.digest}):
        return 0
    compute_digests = erasures.create_hasher(data, dataset.name)
    matches = {
        object_id: by_digest[digest]
        for object_id in objects.read_objects(data, dataset.id, None)["name"]
        for digest in compute_digests(object_id)
        if digest in by_digest
    }
    for object_id, erasure in matches.items():
        erasures.update_erasures(
            data,
            [erasure],
            dataset_id=dataset.id,
            object=object_id,
            revision=_remove_object(data, dataset, object_id, settings).revision,
            status="queued",
            scrubbed_at=None,
        )
    return len(matches)


def _erase_by_audit(
    data: Connection, control: Connection, dataset: Dataset, record: LaterRecord, settings: Settings
) -> int:
    """Erase, without suppression, the objects of later erase requests, and return their count."""
    restored_ids = audit.list_erase_entry_ids(control)
    oldest_id = audit.get_oldest_entry_id(control) or ""
    requested_ids = [
        object_id
        for request in record.erasure_requests
        if request.dataset == dataset.name
        and request.id > oldest_id
        and request.id not in restored_ids
        for object_id in request.object_ids
    ]
    object_ids = objects.read_objects(data, dataset.id, requested_ids)["name"]
    for object_id in object_ids:
        changed_dataset = _remove_object(data, dataset, object_id, settings)
        erasure = erasures.record_erasure(data, changed_dataset, object_id)
        erasures.update_erasures(data, [erasure], lifted_at=time.time())
    return len(object_ids)


def _is_audited(erasure: Erasure, record: LaterRecord) -> bool:
    """Return whether the audit trail, which `AUDIT_DAYS` prunes, still covers `erasure`."""
    if record.oldest_audit_id is None or record.oldest_audit_id > erasure.id:
        return False
    return any(
        request.dataset == erasure.dataset and request.id > erasure.id
        for request in record.erasure_requests
    )


def _remove_object(
    data: Connection, dataset: Dataset, object_id: str, settings: Settings
) -> Dataset:
    with TemporaryFile(dir=settings.data) as spill_file:
        current = datasets.get_dataset_by_id(data, dataset.id)
        transaction = DatasetTransaction(
            data, current, StagingBuffer(spill_file), ValueFormat(), settings
        )
        return remove_object(transaction, object_id)
