"""The job that computes a similarity space: fit it, count its pairs in parts, and sum them."""

from dataclasses import replace
from functools import partial
from math import ceil
from typing import override

from simfuse.core.data.schema import get_schemas
from simfuse.core.elements import resolve_record_element
from simfuse.core.similarity_space.sources import FusedSource, RecordSource
from simfuse.core.similarity_space.space import PairCounts, Source, Space
from simfuse.core.similarity_space.spec import SpaceSpec
from simfuse.services.context import Context
from simfuse.services.datasets import cohort_reader
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import lookup, plan_cache
from simfuse.services.jobs.job_type import JobPlan, JobType, Stage, Step, StepOutcome, get_job_type
from simfuse.store.blobs.local import BlobDirectory
from simfuse.store.data import elements
from simfuse.store.data.datasets import Dataset

PAIRS_PER_PART = 2**25
MAX_PARTS = 64
_UNCOUNTED_DIRECTORY, _COUNTS_DIRECTORY = "uncounted", "tallies"


def fit_space(step: Step) -> StepOutcome:
    """Fit the boundaries, save the space with zero counts, and choose the number of parts."""
    context, dataset_id, spec = step.context, step.job.dataset_id, SpaceSpec(**step.job.spec)
    source: Source
    if spec.fusion is not None and spec.axes is not None:
        revision = step.job.revision
        source = FusedSource(open_fusion(context, dataset_id, spec.fusion), spec.axes)
    else:
        revision, source = plan_cache.pop_plan_input(
            step, spec, partial(_fit_records, context, dataset_id, spec)
        )
    space, record_count = Space.from_source(source, spec), len(source.cohort)
    with (step.directory / _UNCOUNTED_DIRECTORY).stage_files() as directory:
        space.save(directory)
    step.get_shared(_UNCOUNTED_DIRECTORY, lambda: space)
    # A pair of a fusion costs about ten times a pair of records.
    cost = record_count * record_count / 2 * (1 if spec.fusion is None else 10)
    return StepOutcome({"parts": min(ceil(cost / PAIRS_PER_PART), MAX_PARTS)}, revision)


def count_part(step: Step) -> None:
    """Count and save the pairs of part `step.part`."""
    counts = _load_uncounted_space(step).count_pairs(
        step.part, step.job.state["parts"], step.raise_if_cancelled
    )
    with (step.directory / _COUNTS_DIRECTORY).stage_files() as directory:
        counts.save(directory / f"{step.part}.npz")


def publish_space(step: Step) -> StepOutcome:
    """Sum the parts' counts and save the space, then delete the parts' much larger files."""
    counts_directory, file_names = (
        step.directory / _COUNTS_DIRECTORY,
        [f"{part}.npz" for part in range(step.job.state["parts"])],
    )
    if set(file_names) <= set(counts_directory.list_children()):
        local_path = counts_directory.get_local_path()
        space = _load_uncounted_space(step).add_counts(
            PairCounts.load(local_path / name) for name in file_names
        )
        with step.directory.stage_files() as directory:
            space.save(directory)
    else:  # an earlier attempt wrote the sum and deleted the parts
        space = JOB_TYPE.load(step.context, step.job.dataset_id, step.directory)
    counts_directory.delete()
    (step.directory / _UNCOUNTED_DIRECTORY).delete()
    return StepOutcome(result=space.build_result())


def _fit_records(context: Context, dataset_id: str, spec: SpaceSpec) -> tuple[int, RecordSource]:
    element = str(spec.element)
    revision, cohort = cohort_reader.read_cohort(context, dataset_id, elements=[element])
    resolve_record_element(get_schemas(cohort.elements), element)
    return revision, RecordSource.fit(cohort, element, spec.p, fences=spec.fences)


def _load_uncounted_space(step: Step) -> Space:
    load = partial(
        JOB_TYPE.load, step.context, step.job.dataset_id, step.directory / _UNCOUNTED_DIRECTORY
    )
    return step.get_shared(_UNCOUNTED_DIRECTORY, load)


class SpaceJobType(JobType[SpaceSpec, Space]):
    """The job type of similarity spaces."""

    name = "spaces"
    stages = (
        Stage(fit_space, weight=10),
        Stage(count_part, count_parts=lambda state: state["parts"], weight=88),
        Stage(publish_space, weight=2),
    )

    @override
    def plan(self, context: Context, dataset: Dataset, spec: SpaceSpec) -> JobPlan[SpaceSpec]:
        if spec.fusion is not None and spec.axes is not None:
            fusion_job = lookup.locate_succeeded_job(
                context, get_job_type("fusions"), dataset.id, spec.fusion
            )
            FusedSource(open_fusion(context, dataset.id, fusion_job.id), spec.axes)  # validates
            return JobPlan(
                spec.model_copy(update={"fusion": fusion_job.id}),
                fusion_job.revision,
                [fusion_job.id],
            )
        with context.database.data.connect() as connection:
            stored_elements = elements.get_elements(connection, dataset.id)
        element = resolve_record_element(get_schemas(stored_elements), spec.element)
        spec = spec.model_copy(update={"element": element})
        # An absent axis can be detected only from the values.
        revision, source = _fit_records(context, dataset.id, spec)
        plan_cache.cache_plan_input(context, dataset.id, revision, spec, source)
        return JobPlan(spec, revision)

    @override
    def load(self, context: Context, dataset_id: str, directory: BlobDirectory) -> Space:
        return Space.load(directory.get_local_path(), partial(open_fusion, context, dataset_id))

    @override
    def prune_values(self, context: Context, dataset_id: str, artifact: Space) -> Space:
        return replace(artifact, source=artifact.source.drop_objects(()))


JOB_TYPE = SpaceJobType()
