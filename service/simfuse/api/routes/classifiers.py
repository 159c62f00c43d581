"""Routes for classifiers: predictions, evaluation, rules, curves and plots."""

import re
from typing import Annotated

from fastapi import Query
from pydantic import Field, ValidationError

from simfuse.api.request_bodies import NEW_OBJECTS_BODY, NewObjectsBody, ReceivedBody
from simfuse.api.resource_router import Reference, ResourceRoutes, TimeCutoff
from simfuse.api.responses import Cursor, JsonResponse, Limit, Page, PngResponse
from simfuse.api.routing import AppContext
from simfuse.core.plotting.evaluation import EvaluationPlot
from simfuse.core.supervised.evaluation.metrics import Curves
from simfuse.core.supervised.inference import Prediction
from simfuse.core.supervised.results import Scores
from simfuse.core.supervised.spec import ClassifierSpec
from simfuse.core.supervised.trees.rules import Rule
from simfuse.core.utils.base_model import Model
from simfuse.errors import Invalid
from simfuse.ingest.body import Body
from simfuse.ingest.json_parsing import parse_json, read_document
from simfuse.services.classifiers import JOB_TYPE, queries

routes = ResourceRoutes(JOB_TYPE, ClassifierSpec, example={"label": "outcome", "method": "tree"})
router = routes.router

Threshold = Annotated[
    float | None,
    Query(ge=0, le=1, description="Predict the positive class at or above this probability"),
]


class StoredIds(Model):
    """The body of a request to classify stored objects."""

    ids: list[Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(fail_fast=True)


@router.post(
    "/{reference}/predict", response_model=queries.Predictions, openapi_extra=NEW_OBJECTS_BODY
)
def predict(
    context: AppContext,
    dataset: str,
    reference: Reference,
    body: ReceivedBody,
    new_objects: NewObjectsBody,
    threshold: Threshold = None,
    to: TimeCutoff = None,
) -> JsonResponse:
    """Classify new objects, or stored ones given as `{"ids": [...]}`."""
    predictor = queries.open_predictor(context, dataset, reference, threshold)
    if (ids := _parse_stored_ids(body)) is not None:
        return JsonResponse(queries.predict_stored_objects(context, predictor, ids, to=to))
    return JsonResponse(queries.predict_new_objects(context, predictor, new_objects, to=to))


@router.get("/{reference}/predictions", response_model=Page[Prediction])
def list_predictions(
    context: AppContext,
    dataset: str,
    reference: Reference,
    threshold: Threshold = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> JsonResponse:
    """List the stored objects' predictions. Those of the training objects are out of fold."""
    predictor = queries.open_predictor(context, dataset, reference, threshold)
    return JsonResponse(queries.list_predictions(context, predictor, limit=limit, cursor=cursor))


@router.post("/{reference}/evaluate", response_model=Scores, openapi_extra=NEW_OBJECTS_BODY)
def evaluate(
    context: AppContext,
    dataset: str,
    reference: Reference,
    new_objects: NewObjectsBody,
    threshold: Threshold = None,
    to: TimeCutoff = None,
) -> JsonResponse:
    """Score the classifier on new objects that have labels."""
    predictor = queries.open_predictor(context, dataset, reference, threshold)
    return JsonResponse(queries.evaluate_objects(context, predictor, new_objects, to=to))


@router.get("/{reference}/rules", response_model=Page[Rule])
def list_rules(
    context: AppContext,
    dataset: str,
    reference: Reference,
    limit: Limit = 100,
    cursor: Annotated[int, Query(ge=0, description="The `next` of the previous page")] = 0,
) -> JsonResponse:
    """List each tree's leaves as rules, in descending order of `cases`."""
    classifier = routes.open_artifact(context, dataset, reference)
    return JsonResponse(queries.list_rules(classifier, limit=limit, cursor=cursor))


@router.get("/{reference}/curves", response_model=Curves)
def get_curves(context: AppContext, dataset: str, reference: Reference) -> JsonResponse:
    """Get the cross-validated ROC, precision-recall and calibration curves, by class."""
    return JsonResponse(routes.open_artifact(context, dataset, reference).compute_curves())


@router.get("/{reference}/plots/{plot}.png", response_class=PngResponse)
def plot_classifier(
    context: AppContext, dataset: str, reference: Reference, plot: EvaluationPlot
) -> PngResponse:
    """Plot the cross-validated confusion matrix or a curve."""
    return PngResponse(queries.render_plot(routes.open_artifact(context, dataset, reference), plot))


def _parse_stored_ids(body: Body) -> list[str] | None:
    """Return the ids of a body that starts with the key `ids`, and None for any other body."""
    if not re.match(rb'\s*\{\s*"ids"\s*:', body.read_head(4096)):
        return None
    try:
        return StoredIds.model_validate(parse_json(read_document(body), body.limits)).ids
    except ValidationError as error:
        raise Invalid.from_validation_errors(error.errors(), "body") from None
