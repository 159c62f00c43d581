"""The classifier job type: validation of a request, its stages, and loading."""

from typing import override

from simfuse.core.data.schema import get_schemas
from simfuse.core.fusion.exclusion import exclude_inputs
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.similarity_space.plane import WantedBoundaries
from simfuse.core.supervised.classifier import Classifier
from simfuse.core.supervised.cross_validation import (
    FoldAssignment,
    TrainingPlan,
    find_fusion_evidence,
)
from simfuse.core.supervised.evaluation.follow_up_leakage import validate_follow_up
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.errors import Invalid
from simfuse.services.classifiers import stages
from simfuse.services.context import Context
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import lookup, plan_cache
from simfuse.services.jobs.job_type import JobPlan, JobType, Stage, get_job_type
from simfuse.store.blobs.local import BlobDirectory
from simfuse.store.data.datasets import Dataset


class ClassifierJobType(JobType[ClassifierSpec, Classifier]):
    """The job that trains and cross-validates a classifier."""

    name = "classifiers"
    stages = (
        Stage(stages.prepare_training, weight=5),
        Stage(stages.learn_fold_weights, count_parts=lambda state: state["weighings"], weight=10),
        Stage(stages.search_fold_neighbors, count_parts=lambda state: state["searches"], weight=15),
        Stage(stages.fit_models, count_parts=lambda state: state["fits"], weight=65),
        Stage(stages.publish_classifier, weight=5),
    )

    @override
    def plan(
        self, context: Context, dataset: Dataset, spec: ClassifierSpec
    ) -> JobPlan[ClassifierSpec]:
        """Validate `spec` and read the labels, so that an unusable label gets a 422."""
        if spec.fusion is None:
            spec = _apply_space_defaults(context, dataset, spec)
            revision, cohort, spec = stages.read_training_cohort(context, dataset.id, spec)
            training_plan = TrainingPlan.from_table(cohort, spec)
            validate_follow_up(spec, training_plan.follow_up_evidence)
            plan_cache.cache_plan_input(context, dataset.id, revision, spec, training_plan)
            return JobPlan(spec, revision)
        fusion_job = lookup.locate_succeeded_job(
            context, get_job_type("fusions"), dataset.id, spec.fusion
        )
        fusion: Fusion = open_fusion(context, dataset.id, fusion_job.id)
        spec = spec.resolve_names(get_schemas(fusion.cohort.elements))
        fusion = exclude_inputs(fusion, spec.ignore)
        assignment = FoldAssignment.from_fusion(fusion, spec)
        validate_follow_up(spec, find_fusion_evidence(fusion, assignment))
        spec = spec.model_copy(update={"fusion": fusion_job.id})
        return JobPlan(spec, fusion_job.revision, uses=[fusion_job.id])

    @override
    def load(self, context: Context, dataset_id: str, directory: BlobDirectory) -> Classifier:
        return Classifier.load(directory.get_local_path())

    @override
    def prune_values(self, context: Context, dataset_id: str, artifact: Classifier) -> Classifier:
        fusion = open_fusion(context, dataset_id, artifact.fusion) if artifact.fusion else None
        return artifact.prune_values(fusion)


JOB_TYPE = ClassifierJobType()


def _apply_space_defaults(
    context: Context, dataset: Dataset, spec: ClassifierSpec
) -> ClassifierSpec:
    """Fill in the unset options of the method `2dss`, from `spec.space` if that is set.

    Only the space's settings are used. Partners are counted again in each fold.
    """
    if spec.method != "2dss":
        return spec
    defaults: dict[str, object] = {"p": 2.0, "fences": True}
    if spec.space is not None:
        space_job_type = get_job_type("spaces")
        space_id = lookup.locate_succeeded_job(context, space_job_type, dataset.id, spec.space).id
        space = lookup.open_artifact(context, space_job_type, dataset.id, space_id)
        if space.spec.element is None:
            raise Invalid(
                f"space: {spec.space!r} was computed on a fusion, and 2dss needs a space on a "
                "structured element."
            )
        if spec.element not in (None, space.spec.element):
            raise Invalid(
                f"element: must be the space's element, {space.spec.element!r}; received "
                f"{spec.element!r}."
            )
        spec = spec.model_copy(update={"space": space_id})
        defaults = {
            "element": space.spec.element,
            "p": space.spec.p,
            "fences": space.spec.fences,
            "boundaries": WantedBoundaries(**dict(space.boundaries)),
            "support": space.support,
        }
    unset = {name: value for name, value in defaults.items() if getattr(spec, name) is None}
    return spec.model_copy(update=unset)
