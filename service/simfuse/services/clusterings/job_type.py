"""The job that computes a clustering."""

from functools import partial
from typing import override

from simfuse.core.cluster.clustering import Clustering
from simfuse.core.cluster.fitting import fit_clustering, validate_clustering_spec
from simfuse.core.cluster.spec import ClusteringSpec
from simfuse.services.context import Context
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import lookup
from simfuse.services.jobs.job_type import JobPlan, JobType, Stage, Step, StepOutcome, get_job_type
from simfuse.store.blobs.local import BlobDirectory
from simfuse.store.data.datasets import Dataset


def compute_clustering(step: Step) -> StepOutcome:
    """Fit and save the clustering."""
    spec = ClusteringSpec(**step.job.spec)
    clustering = fit_clustering(
        open_fusion(step.context, step.job.dataset_id, spec.fusion),
        spec,
        max_matrix_objects=step.context.settings.max_matrix_objects,
        raise_if_cancelled=step.raise_if_cancelled,
    )
    with step.directory.stage_files() as directory:
        clustering.save(directory)
    return StepOutcome(result=clustering.build_result())


class ClusteringJobType(JobType[ClusteringSpec, Clustering]):
    """The job type of clusterings."""

    name = "clusterings"
    stages = (Stage(compute_clustering),)

    @override
    def plan(
        self, context: Context, dataset: Dataset, spec: ClusteringSpec
    ) -> JobPlan[ClusteringSpec]:
        fusion_job = lookup.locate_succeeded_job(
            context, get_job_type("fusions"), dataset.id, spec.fusion
        )
        fusion = open_fusion(context, dataset.id, fusion_job.id)
        validate_clustering_spec(fusion, spec, context.settings.max_matrix_objects)
        return JobPlan(
            spec.model_copy(update={"fusion": fusion_job.id}), fusion_job.revision, [fusion_job.id]
        )

    @override
    def load(self, context: Context, dataset_id: str, directory: BlobDirectory) -> Clustering:
        return Clustering.load(
            directory.get_local_path(), partial(open_fusion, context, dataset_id)
        )


JOB_TYPE = ClusteringJobType()
