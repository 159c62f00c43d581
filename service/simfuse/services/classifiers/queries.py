"""Queries on a classifier, with their limit checks and audit records."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import Field

from simfuse.core.fusion.exclusion import exclude_inputs
from simfuse.core.plotting.evaluation import EvaluationPlot, render_confusion_png, render_curve_png
from simfuse.core.preprocessing.time_window import TimeBound
from simfuse.core.supervised.classifier import Classifier
from simfuse.core.supervised.features import TableFeatures
from simfuse.core.supervised.inference import NewObjectScores, Prediction, Predictor, Voter
from simfuse.core.supervised.predictors import FusionPredictor, TablePredictor
from simfuse.core.supervised.trees.rules import Rule
from simfuse.core.utils.array_types import Indices
from simfuse.errors import Invalid
from simfuse.memory_budget import reserve_memory, reserve_response
from simfuse.services.audit import request_context
from simfuse.services.classifiers.job_type import JOB_TYPE
from simfuse.services.context import Context
from simfuse.services.datasets.query_objects import ParsedQueryObjects, QueryObjects
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import lookup
from simfuse.services.jobs.object_pages import build_object_page
from simfuse.services.pagination import ItemPage, decode_offset_cursor, encode_cursor

BYTES_PER_VOTER = 48


class UnusedInputs(TypedDict):
    """The parts of a request's new objects that the classifier did not read."""

    unknown_elements: NotRequired[Annotated[list[str], Field(default=[])]]
    unused_fields: NotRequired[Annotated[list[str], Field(default=[])]]
    problems: NotRequired[Annotated[Sequence[Mapping[str, Any]], Field(default=[])]]
    skipped_rows: NotRequired[Annotated[dict[str, int], Field(default={})]]
    orders_without_medication: NotRequired[Annotated[int, Field(default=0)]]


class Predictions(UnusedInputs):
    """One prediction per object, in the request's order."""

    results: list[Prediction]


class EvaluationResponse(NewObjectScores, UnusedInputs):
    """The metrics on a request's labeled objects."""


def open_predictor(
    context: Context, dataset: str, reference: str, threshold: float | None = None
) -> Predictor:
    """Return the predictor of the classifier `reference`.

    Its fusion is opened for each request, because an erasure may have replaced the files.
    """
    dataset_id = lookup.find_dataset(context, dataset).id
    classifier = lookup.open_artifact(context, JOB_TYPE, dataset_id, reference)
    features = classifier.features
    if isinstance(features, TableFeatures):
        return TablePredictor(classifier, threshold)
    fusion = open_fusion(context, dataset_id, str(classifier.fusion))
    return FusionPredictor(classifier, threshold, exclude_inputs(fusion, features.ignore), features)


def predict_stored_objects(
    context: Context, predictor: Predictor, ids: list[str], *, to: TimeBound | None
) -> Predictions:
    """Return the predictions for the stored objects `ids`. Raise `Invalid` if `to` is set."""
    if to is not None:
        raise Invalid("`to` is for new objects: send these objects' data, not their ids.")
    context.settings.check_limit("max_pairs", len(ids), "The request has {} ids")
    return {"results": _predict_stored(context, predictor, ids)}


def predict_new_objects(
    context: Context, predictor: Predictor, new_objects: QueryObjects, *, to: TimeBound | None
) -> Predictions:
    """Parse `new_objects` and return their predictions, from their data up to the time `to`."""
    parsed = _parse_objects(context, predictor, new_objects)
    _reserve_predictions(context, predictor, len(parsed.ids))
    predictions = predictor.predict_new(parsed.cohort, to=to, anonymous=parsed.has_generated_ids)
    results = [predictions[row] for row in parsed.request_order]
    _audit_voters(results)
    return {"results": results, **_describe_unused_inputs(predictor, parsed)}


def list_predictions(
    context: Context, predictor: Predictor, *, limit: int, cursor: str | None
) -> ItemPage[Prediction]:
    """Return a page of the stored objects' predictions, in the order of their ids."""
    ids = predictor.stored_ids

    def predict_rows(rows: Indices) -> list[Prediction]:
        return _predict_stored(context, predictor, [ids[row] for row in rows])

    return build_object_page(ids, predict_rows, limit=limit, cursor=cursor)


def evaluate_objects(
    context: Context, predictor: Predictor, new_objects: QueryObjects, *, to: TimeBound | None
) -> EvaluationResponse:
    """Parse `new_objects` and return the metrics on those that have a label."""
    parsed = _parse_objects(context, predictor, new_objects)
    scores = predictor.evaluate_new(parsed.cohort, to=to, anonymous=parsed.has_generated_ids)
    return {**scores, **_describe_unused_inputs(predictor, parsed)}


def list_rules(classifier: Classifier, *, limit: int, cursor: int) -> ItemPage[Rule]:
    """Return a page of the final model's rules."""
    offset = decode_offset_cursor(cursor)
    rules = classifier.list_rules(offset, offset + limit + 1)
    next_cursor = encode_cursor(str(offset + limit)) if len(rules) > limit else None
    return {"items": rules[:limit], "next": next_cursor}


def render_plot(classifier: Classifier, plot: EvaluationPlot) -> bytes:
    """Return a PNG of the cross-validated confusion matrix or of one type of curve."""
    scores = classifier.compute_scores()
    if plot == "confusion":
        return render_confusion_png(scores)
    return render_curve_png(plot, classifier.compute_curves()[plot], scores)


def _predict_stored(context: Context, predictor: Predictor, ids: list[str]) -> list[Prediction]:
    _reserve_predictions(context, predictor, len(ids))
    predictions = predictor.predict_stored(ids)
    request_context.record_object_access(ids)
    _audit_voters(predictions)
    return predictions


def _parse_objects(
    context: Context, predictor: Predictor, new_objects: QueryObjects
) -> ParsedQueryObjects:
    """Parse `new_objects`, and check the limits on the work that they need."""
    parsed = new_objects.parse(predictor.schemas)
    context.settings.check_limit("max_pairs", len(parsed.ids), "The request has {} objects")
    pair_count = len(parsed.ids) * predictor.comparison_count
    context.settings.check_limit("max_cells", pair_count, "The request has {} pairs")
    if vote := predictor.classifier.model.vote:
        reserve_memory(len(parsed.ids) * vote.k * BYTES_PER_VOTER, "the voting neighbours")
    return parsed


def _reserve_predictions(context: Context, predictor: Predictor, object_count: int) -> None:
    """Reserve the response, in which a prediction has a value per class and three per voter."""
    vote = predictor.classifier.model.vote
    voter_keys = list(Voter.__annotations__) * (vote.k if vote else 0)
    keys = [*Prediction.__annotations__, *predictor.classifier.classes, *voter_keys]
    reserve_response(context.settings, object_count, keys)


def _describe_unused_inputs(predictor: Predictor, parsed: ParsedQueryObjects) -> UnusedInputs:
    return {
        "unused_fields": predictor.find_unused_fields(parsed.cohort),
        **parsed.describe_ignored_input(predictor.element_names),
    }


def _audit_voters(predictions: Iterable[Prediction]) -> None:
    request_context.record_object_access(
        voter["id"] for prediction in predictions for voter in prediction.get("neighbors") or ()
    )
