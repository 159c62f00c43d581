"""The job type of fusions: validation of a request, and the stages of its job."""

from dataclasses import replace
from typing import override

from simfuse.core.data.schema import get_schemas
from simfuse.core.fusion import incremental
from simfuse.core.fusion.spec import FusionSpec
from simfuse.core.fusion.storage.artifact import PublishedFusion
from simfuse.errors import Invalid
from simfuse.services.context import Context
from simfuse.services.fusions import stages
from simfuse.services.fusions.artifacts import load_published_fusion, open_fusion
from simfuse.services.fusions.estimate import FusionEstimate
from simfuse.services.fusions.validation import validate_fusion_spec, validate_weight_label
from simfuse.services.jobs import lookup
from simfuse.services.jobs.job_type import JobPlan, JobType, Stage
from simfuse.store.blobs.local import BlobDirectory
from simfuse.store.data import elements, objects
from simfuse.store.data.datasets import Dataset


class FusionJobType(JobType[FusionSpec, PublishedFusion]):
    """Plans, runs and loads fusions."""

    name = "fusions"
    stages = (
        Stage(stages.take_snapshot, weight=15),
        Stage(stages.write_scale_statistics, count_parts=lambda state: state["surveys"], weight=5),
        Stage(stages.write_calibration, count_parts=lambda state: "edges" not in state, weight=3),
        Stage(stages.write_band, count_parts=lambda state: len(state["edges"]) - 1, weight=75),
        Stage(stages.publish_result, weight=2),
    )

    @override
    def plan(self, context: Context, dataset: Dataset, spec: FusionSpec) -> JobPlan[FusionSpec]:
        with context.database.data.begin_read() as connection:
            stored_elements = elements.get_elements(connection, dataset.id)
            requested_ids = sorted(set(spec.objects or ()))
            existing_ids = (
                objects.read_objects(connection, dataset.id, requested_ids)["name"].to_list()
                if requested_ids
                else []
            )
        if not dataset.objects:
            raise Invalid(f"The dataset {dataset.name!r} is empty: upload data first.")
        schemas = get_schemas(stored_elements)
        if spec.base is not None:
            base_id = lookup.locate_succeeded_job(context, self, dataset.id, spec.base).id
            base = open_fusion(context, dataset.id, base_id)
            spec = incremental.inherit_spec(base.spec, spec.model_copy(update={"base": base_id}))
            incremental.validate_base_schemas(base.snapshot, schemas)
        elif unknown_ids := sorted(set(requested_ids) - set(existing_ids)):
            raise Invalid(f"objects: there is no object {unknown_ids[0]!r}.")
        else:
            spec = spec.resolve(schemas)
            validate_fusion_spec(spec, dataset, stored_elements)
            validate_weight_label(context, dataset, spec, schemas)
        estimate = FusionEstimate.from_counts(context.settings, dataset, stored_elements, spec)
        error = estimate.find_limit_error(context.settings)
        return JobPlan(spec, dataset.revision, estimate=vars(estimate), limit_error=error)

    @override
    def requires_name(self, spec: FusionSpec) -> bool:
        return spec.follow

    @override
    def load(self, context: Context, dataset_id: str, directory: BlobDirectory) -> PublishedFusion:
        fusion = load_published_fusion(directory)
        if fusion.bands is not None:
            fusion.bands.map_files()
        return fusion

    @override
    def prune_values(
        self, context: Context, dataset_id: str, artifact: PublishedFusion
    ) -> PublishedFusion:
        return replace(artifact, snapshot=artifact.snapshot.drop_objects(()))


JOB_TYPE = FusionJobType()
