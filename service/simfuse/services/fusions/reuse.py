"""Reuse the work of a previous fusion.

A base is named in the spec, and provides the scales. A reusable fusion is found automatically: it
read the same data with the same options and stores its element matrices, so only weights differ.
"""

from dataclasses import replace

import numpy as np

from simfuse.core.fusion import incremental
from simfuse.core.fusion.drift import detect_drift
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FORMER_DEFAULTS, FusionSpec
from simfuse.core.fusion.storage.artifact import PublishedFusion
from simfuse.core.fusion.storage.band_writer import ReuseSource
from simfuse.errors import NotFound
from simfuse.services.datasets import cohort_reader
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import lookup
from simfuse.services.jobs.job_type import Step, get_job_type
from simfuse.store.control import jobs

CHANGES_DIRECTORY = "changes"
SCALE_OPTIONS = ("dtw_length", "scale", "fences", "objects", "time", *FORMER_DEFAULTS)


def update_from_base(step: Step, spec: FusionSpec) -> tuple[int, PublishedFusion, float]:
    """Return the revision that was read, the new fusion, and the fraction of pairs to compute."""
    context, dataset_id, base_id = step.context, step.job.dataset_id, str(spec.base)
    base_revision = lookup.locate_job(
        context, get_job_type("fusions"), dataset_id, base_id
    ).revision
    revision, cohort, updated_mask = cohort_reader.read_changes(
        context, dataset_id, changed_after=base_revision
    )
    base = open_fusion(context, dataset_id, base_id)  # without what was erased up to `revision`
    snapshot, changed_mask = incremental.update_snapshot(
        base.snapshot, spec, cohort.ids, cohort.filter_objects(updated_mask)
    )
    with (step.directory / CHANGES_DIRECTORY).stage_files() as directory:
        np.save(directory / "changed.npy", changed_mask)

    if names := incremental.select_elements_to_recount(snapshot):
        _, unfiltered = cohort_reader.read_cohort(
            context, dataset_id, elements=names, ids=spec.objects
        )
        snapshot = incremental.recount_left_out(snapshot, unfiltered)

    weights = base.weights if spec.learn_weights else snapshot.spec_weights
    changes = base.changes.record_refresh(base.cohort, snapshot.cohort, changed_mask)
    object_means = base.object_means and base.object_means.update_objects(
        base.cohort, snapshot, base.scales, changed_mask
    )
    fusion = PublishedFusion(
        snapshot,
        base.scales,
        weights,
        object_means,
        base.thresholds,
        baseline_means=base.baseline_means,
        changes=changes,
    )
    fusion = replace(fusion, drift=detect_drift(fusion))
    can_copy = base.layout.has_elements or (base.store != "none" and weights == base.weights)
    return revision, fusion, min(1, 2 * float(changed_mask.mean())) if can_copy else 1


def find_reusable_fusion(step: Step, revision: int, snapshot: Snapshot) -> str | None:
    """Return the id of a fusion that stores this snapshot's element matrices, or None."""
    requested = snapshot.spec.model_dump(mode="json")
    with step.context.database.control.connect() as connection:
        candidates = jobs.list_succeeded_jobs(connection, step.job.dataset_id, "fusions", revision)
    for job in candidates:
        result = job.result or {}
        if (
            result["store"] == "all"
            and job.spec["base"] is None
            and all(job.spec[option] == requested[option] for option in SCALE_OPTIONS)
            and result["elements"].keys() >= snapshot.measures.keys()
            and all(
                job.spec["elements"].get(name) == requested["elements"][name]
                for name in snapshot.measures
            )
        ):
            return job.id
    return None


def open_reuse_source(step: Step, snapshot: Snapshot) -> ReuseSource | None:
    """Return the job's base or reusable fusion; None if it has none, or if that was deleted."""
    if "earlier" not in step.job.state:
        return None
    try:
        fusion = open_fusion(step.context, step.job.dataset_id, step.job.state["earlier"])
    except NotFound:
        return None
    index_by_id = fusion.cohort.index_by_id
    indices = np.array([index_by_id.get(id_, -1) for id_ in snapshot.cohort.ids], np.intp)
    if snapshot.spec.base is not None:
        indices[np.load((step.directory / CHANGES_DIRECTORY).get_local_path() / "changed.npy")] = -1
    return ReuseSource(fusion, indices) if (indices >= 0).any() else None
