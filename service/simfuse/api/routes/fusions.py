"""The life cycle of fusions, and the export of their matrices."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query
from fastapi.responses import StreamingResponse

from simfuse.api.matrix_export import MEDIA_TYPES, MatrixFormat, stream_matrix
from simfuse.api.resource_router import FUSION_ROUTES, MaxDfm, MaxUfm, Reference
from simfuse.api.responses import JsonResponse
from simfuse.api.routing import AppContext
from simfuse.core.fusion.combine import Matrix
from simfuse.core.utils.base_model import Model
from simfuse.services.fusions.matrices import RowSelection, select_element_rows, select_fused_rows

router = FUSION_ROUTES.router

Offset = Annotated[int, Query(ge=0, le=2**40, description="The index of the first row")]
RowLimit = Annotated[int | None, Query(ge=1, le=2**40, description="The maximum number of rows")]


@dataclass(frozen=True)
class ExportParameters:
    """The query parameters of a matrix export."""

    format: MatrixFormat = "json"
    offset: Offset = 0
    limit: RowLimit = None
    max_ufm: MaxUfm = None
    max_dfm: MaxDfm = None

    @property
    def selection(self) -> RowSelection:
        """The parameters other than `format`."""
        return RowSelection(self.offset, self.limit, self.max_ufm, self.max_dfm)


Export = Annotated[ExportParameters, Depends()]


class Ids(Model):
    """The ids of a fusion's objects, in matrix order."""

    ids: list[str]


class MatrixView(Model):
    """Rows of a matrix. A missing or masked value is null."""

    rows: list[str]
    columns: list[str]
    values: list[list[float | None]]


MATRIX_ROUTE_OPTIONS: dict[str, Any] = {
    "response_model": MatrixView,
    "responses": {200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
}


@router.get("/{reference}/objects", response_model=Ids)
def get_fusion_objects(context: AppContext, dataset: str, reference: Reference) -> JsonResponse:
    """Get the ids of a fusion's objects, in matrix order."""
    return JsonResponse({"ids": FUSION_ROUTES.open_artifact(context, dataset, reference).ids})


@router.get("/{reference}/matrices/{matrix}", **MATRIX_ROUTE_OPTIONS)
def get_matrix(
    context: AppContext,
    dataset: str,
    reference: Reference,
    matrix: Matrix,
    export: Export,
) -> StreamingResponse:
    """Get a fused matrix. With `max_ufm` or `max_dfm`, uncertain pairs are null."""
    fusion = FUSION_ROUTES.open_artifact(context, dataset, reference)
    rows = select_fused_rows(context, fusion, matrix, export.selection)
    return stream_matrix(rows, export.format, context.settings.data)


@router.get("/{reference}/elements/{element}/matrix", **MATRIX_ROUTE_OPTIONS)
def get_element_matrix(
    context: AppContext,
    dataset: str,
    reference: Reference,
    element: str,
    export: Export,
    raw: Annotated[bool, Query(description="Return the distances before scaling")] = False,
) -> StreamingResponse:
    """Get the matrix of one element's scaled distances."""
    fusion = FUSION_ROUTES.open_artifact(context, dataset, reference)
    rows = select_element_rows(context, fusion, element, export.selection, raw=raw)
    return stream_matrix(rows, export.format, context.settings.data)
