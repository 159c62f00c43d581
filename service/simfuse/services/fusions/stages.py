"""The stages of a fusion's job: snapshot, scales, calibration, bands and publication.

The job's state has `surveys`, the number of steps that fit the scales; `earlier`, the id of a
fusion to reuse; and, after the calibration, the fields of `BandLayout`.
"""

from typing import Any

import numpy as np

from simfuse.core.fusion.band_layout import BandLayout, get_band_path
from simfuse.core.fusion.calibration import calibrate_fusion
from simfuse.core.fusion.drift import sample_mean_distances
from simfuse.core.fusion.scales import compute_scale_statistics, merge_scale_statistics
from simfuse.core.fusion.snapshot import Snapshot
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.fusion.storage.artifact import (
    BANDS_DIRECTORY,
    CALIBRATION_DIRECTORY,
    PublishedFusion,
)
from simfuse.core.fusion.storage.band_writer import compute_band
from simfuse.core.fusion.storage.cost_model import FusionCost, choose_step_count
from simfuse.core.utils.serialization import load_json, save_json
from simfuse.services.datasets import cohort_reader
from simfuse.services.fusions import reuse
from simfuse.services.fusions.artifacts import load_calibrated_fusion, load_snapshot, save_snapshot
from simfuse.services.fusions.estimate import choose_store
from simfuse.services.jobs.job_type import Step, StepOutcome

STATISTICS_DIRECTORY = "surveys"
MAX_SAMPLED_SCALE_STEPS = 4  # all bands wait for these steps, so they are shorter than bands


def take_snapshot(step: Step) -> StepOutcome:
    """Read the cohort and fit its measures, or update the snapshot and calibration of a base."""
    spec = FusionSpec(**step.job.spec)
    if spec.base is not None:
        revision, fusion, computed_fraction = reuse.update_from_base(step, spec)
        save_snapshot(step, fusion.snapshot)
        layout = _save_calibration(step, fusion, computed_fraction)
        return StepOutcome({"surveys": 0, "earlier": spec.base, **layout}, revision)

    revision, cohort = cohort_reader.read_cohort(
        step.context, step.job.dataset_id, ids=spec.objects, load_tuples=spec.is_required
    )
    snapshot = Snapshot.fit(cohort, spec)
    save_snapshot(step, snapshot)
    if (reusable_id := reuse.find_reusable_fusion(step, revision, snapshot)) is not None:
        return StepOutcome({"surveys": 0, "earlier": reusable_id}, revision)
    return StepOutcome({"surveys": _count_scale_steps(snapshot)}, revision)


def write_scale_statistics(step: Step) -> None:
    """Compute and save the statistics of one part of the reference pairs."""
    part_count = step.job.state["surveys"]
    statistics = compute_scale_statistics(
        load_snapshot(step), step.part, part_count, step.raise_if_cancelled
    )
    with (step.directory / STATISTICS_DIRECTORY).stage_files() as directory:
        save_json(directory / f"{step.part}.json", {"tallies": statistics})


def write_calibration(step: Step) -> StepOutcome:
    """Merge the scales, fit the weights and thresholds, and choose the layout of the bands."""
    snapshot = load_snapshot(step)
    if previous := reuse.open_reuse_source(step, snapshot):
        scales = {name: previous.fusion.scales[name] for name in snapshot.measures}
    elif part_count := step.job.state["surveys"]:
        directory = (step.directory / STATISTICS_DIRECTORY).get_local_path()
        parts = (load_json(directory / f"{part}.json")["tallies"] for part in range(part_count))
        scales = merge_scale_statistics(snapshot, parts)
    else:  # the reusable fusion has been deleted
        statistics = compute_scale_statistics(snapshot, raise_if_cancelled=step.raise_if_cancelled)
        scales = merge_scale_statistics(snapshot, [statistics])
    fusion = calibrate_fusion(snapshot, scales)
    published = PublishedFusion(
        snapshot,
        scales,
        fusion.weights,
        fusion.object_means,
        fusion.thresholds,
        baseline_means=sample_mean_distances(fusion),
    )
    return StepOutcome(_save_calibration(step, published, computed_fraction=0 if previous else 1))


def write_band(step: Step) -> None:
    """Compute and save the band with the index `step.part`."""
    fusion, state = load_calibrated_fusion(step), step.job.state
    layout = BandLayout(**{key: state[key] for key in state.keys() & BandLayout.model_fields})
    previous = reuse.open_reuse_source(step, fusion.snapshot)
    values = compute_band(fusion, layout, step.part, previous, step.raise_if_cancelled)
    with (step.directory / BANDS_DIRECTORY).stage_files() as directory:
        np.save(get_band_path(directory, step.part), values)


def publish_result(step: Step) -> StepOutcome:
    """Return the finished fusion's `result`."""
    result = load_calibrated_fusion(step).build_result()
    return StepOutcome(result={**result, "store": step.job.state["store"]})


def _count_scale_steps(snapshot: Snapshot) -> int:
    seconds = FusionCost.from_snapshot(snapshot).estimate_scale_seconds(snapshot.spec)
    if snapshot.spec.scale == "max":
        return choose_step_count(seconds)
    return min(choose_step_count(16 * seconds), len(snapshot.measures), MAX_SAMPLED_SCALE_STEPS)


def _save_calibration(
    step: Step, fusion: PublishedFusion, computed_fraction: float
) -> dict[str, Any]:
    """Choose what to store, save the calibration, and return the layout for the job's state."""
    cost = FusionCost.from_snapshot(fusion.snapshot)
    store = choose_store(step.context.settings, cost, fusion.spec)
    layout = cost.plan_layout(store, computed_fraction)
    with (step.directory / CALIBRATION_DIRECTORY).stage_files() as directory:
        fusion.save_calibration(directory, layout)
    return layout.model_dump()
