"""The stages of a classifier's job, which fits a model per fold and a final one on all objects.

The job's state has the number of steps in each parallel stage: `weighings`, `searches` and `fits`.
"""

from functools import partial
from math import ceil
from pathlib import Path

import numpy as np

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.schema import get_schemas
from simfuse.core.fusion.exclusion import exclude_inputs
from simfuse.core.fusion.storage.cost_model import FusionCost, choose_step_count
from simfuse.core.fusion.top_k import NeighborLists
from simfuse.core.supervised.classifier import CLASSIFIER_FILE, Classifier, save_model
from simfuse.core.supervised.cross_validation import TrainingPlan
from simfuse.core.supervised.fold_neighbors import ElementWeights, FoldNeighborSearch
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.supervised.training import FoldNeighbors, FoldResult, fit_fold
from simfuse.core.utils.serialization import load_json, save_json
from simfuse.memory_budget import reserve_memory
from simfuse.services.context import Context
from simfuse.services.datasets import cohort_reader
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import plan_cache
from simfuse.services.jobs.job_type import Step, StepOutcome
from simfuse.store.data import elements

WORK_DIRECTORY = "work"
PLAN_FILE = "study.json"
TRAINING_COPY_COUNT = 4  # copies of the feature matrix while one fold's model is fitted
CELLS_PER_STEP = 500_000  # a tree or a vote on fewer values takes less time than starting a step


def read_training_cohort(
    context: Context, dataset_id: str, spec: ClassifierSpec
) -> tuple[int, Cohort, ClassifierSpec]:
    """Return the revision, the elements that `spec` needs, and `spec` resolved against them."""
    with context.database.data.connect() as connection:
        stored_elements = elements.get_elements(connection, dataset_id)
    spec = spec.resolve_names(get_schemas(stored_elements))
    names = [name for name in (spec.element, spec.label, spec.group) if name is not None]
    revision, cohort = cohort_reader.read_cohort(context, dataset_id, elements=names)
    return revision, cohort, spec.resolve_names(get_schemas(cohort.elements))


def prepare_training(step: Step) -> StepOutcome:
    """Save the training plan, and choose the number of steps in each later stage."""
    context, dataset_id, spec = step.context, step.job.dataset_id, ClassifierSpec(**step.job.spec)
    revision, state = None, {"weighings": 0, "searches": 0}
    if spec.fusion is None:
        revision, plan = plan_cache.pop_plan_input(
            step, spec, partial(_build_table_plan, step, spec)
        )
        cell_count = plan.values.size * spec.trials
    else:
        fusion = exclude_inputs(open_fusion(context, dataset_id, spec.fusion), spec.ignore)
        plan = TrainingPlan.from_fusion(fusion, _drop_erased_objects(spec, fusion.cohort))
        search = FoldNeighborSearch(fusion, spec, plan.assignment)
        object_count = len(plan.assignment.ids)
        cell_count = object_count * search.list_length
        if search.weight_label is not None:
            state["weighings"] = plan.assignment.fold_count + 1
        if not search.reads_stored_lists:
            pair_fraction = 2 * object_count * len(search.voters) / len(fusion.ids) ** 2
            seconds = pair_fraction * FusionCost.from_snapshot(fusion.snapshot).triangle_seconds
            state["searches"] = min(choose_step_count(seconds), object_count)
    with (step.directory / WORK_DIRECTORY).stage_files() as directory:
        save_model(directory / PLAN_FILE, plan)
    step.get_shared(PLAN_FILE, lambda: plan)
    step_count = model_count = plan.assignment.fold_count + 1
    if spec.method in ("tree", "knn"):
        step_count = min(model_count, ceil(cell_count * model_count / CELLS_PER_STEP))
    return StepOutcome(state | {"fits": step_count}, revision)


def learn_fold_weights(step: Step) -> None:
    """Learn and save the element weights of one fold."""
    weights = _open_search(step).learn_fold_weights(step.part)
    with (step.directory / WORK_DIRECTORY).stage_files() as directory:
        save_json(directory / f"weights-{step.part}.json", {"weights": weights})


def search_fold_neighbors(step: Step) -> None:
    """Find and save the neighbor lists of one range of training objects, for every fold."""
    search = _open_search(step)
    all_rows = np.arange(len(search.assignment.ids))
    rows = np.array_split(all_rows, step.job.state["searches"])[step.part]
    weights = {fold: _load_weights(step, search, fold) for fold in search.searched_folds}
    for fold, lists in search.find_neighbors(rows, weights, step.raise_if_cancelled).items():
        with (step.directory / WORK_DIRECTORY / f"nearest-{fold}").stage_files() as directory:
            indices = lists.indices.astype(np.int32)
            np.savez(directory / f"{step.part}.npz", positions=indices, distances=lists.distances)


def fit_models(step: Step) -> None:
    """Fit and save the models of this step's folds."""
    plan = _load_plan(step)
    reserve_memory(TRAINING_COPY_COUNT * plan.values.nbytes, "training a model")
    with (step.directory / WORK_DIRECTORY).stage_files() as directory:
        for fold in range(step.part, plan.assignment.fold_count + 1, step.job.state["fits"]):
            neighbors = None if plan.spec.fusion is None else _load_fold_neighbors(step, fold)
            save_model(
                directory / f"fit-{fold}.json",
                fit_fold(plan, fold, neighbors, step.raise_if_cancelled),
            )


def publish_classifier(step: Step) -> StepOutcome:
    """Combine the folds and save the classifier.

    The working files are deleted last, so that a retry finds either them or the classifier.
    """
    if CLASSIFIER_FILE in step.directory.list_children():
        classifier = Classifier.load(step.directory.get_local_path())
    else:
        plan, work_directory = _load_plan(step), _fetch_work_directory(step)
        folds = [
            FoldResult.model_validate(load_json(work_directory / f"fit-{fold}.json"))
            for fold in range(plan.assignment.fold_count + 1)
        ]
        voters = _open_search(step).voters if plan.spec.fusion else None
        classifier = Classifier.from_folds(plan, folds, voters=voters)
        with step.directory.stage_files() as directory:
            classifier.save(directory)
    (step.directory / WORK_DIRECTORY).delete()
    return StepOutcome(result=classifier.build_result())


def _build_table_plan(step: Step, spec: ClassifierSpec) -> tuple[int, TrainingPlan]:
    revision, cohort, spec = read_training_cohort(step.context, step.job.dataset_id, spec)
    return revision, TrainingPlan.from_table(cohort, _drop_erased_objects(spec, cohort))


def _drop_erased_objects(spec: ClassifierSpec, cohort: Cohort) -> ClassifierSpec:
    """Remove from `spec.objects` the ids that were erased after the job was accepted."""
    if spec.objects is None:
        return spec
    remaining_ids = [id_ for id_ in spec.objects if id_ in cohort.index_by_id]
    return spec.model_copy(update={"objects": remaining_ids})


def _fetch_work_directory(step: Step) -> Path:
    return (step.directory / WORK_DIRECTORY).get_local_path()


def _load_plan(step: Step) -> TrainingPlan:
    def read_plan() -> TrainingPlan:
        return TrainingPlan.model_validate(load_json(_fetch_work_directory(step) / PLAN_FILE))

    return step.get_shared(PLAN_FILE, read_plan)


def _open_search(step: Step) -> FoldNeighborSearch:
    plan = _load_plan(step)
    fusion = open_fusion(step.context, step.job.dataset_id, str(plan.spec.fusion))
    return FoldNeighborSearch(exclude_inputs(fusion, plan.spec.ignore), plan.spec, plan.assignment)


def _load_weights(step: Step, search: FoldNeighborSearch, fold: int) -> ElementWeights:
    if search.weight_label is None:
        return search.fusion.weights
    path = _fetch_work_directory(step) / f"weights-{fold}.json"
    weights: ElementWeights = load_json(path)["weights"]
    return weights


def _load_fold_neighbors(step: Step, fold: int) -> FoldNeighbors:
    search = _open_search(step)
    if search.weight_label is not None:
        lists = _load_searched_lists(step, fold)
    elif step.job.state["searches"]:
        shared_lists = _load_searched_lists(step, search.assignment.fold_count)
        lists = search.filter_shared_lists(fold, shared_lists)
    else:
        lists = search.filter_shared_lists(fold, None)
    return FoldNeighbors(lists, _load_weights(step, search, fold))


def _load_searched_lists(step: Step, fold: int) -> NeighborLists:
    directory = (step.directory / WORK_DIRECTORY / f"nearest-{fold}").get_local_path()
    indices, distances = [], []
    for part in range(step.job.state["searches"]):
        with np.load(directory / f"{part}.npz") as arrays:
            indices.append(arrays["positions"])
            distances.append(arrays["distances"])
    return NeighborLists(np.concatenate(indices, dtype=np.intp), np.concatenate(distances))
