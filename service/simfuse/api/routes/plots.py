"""Routes of a fusion's plots, each as a PNG and as JSON data."""

from typing import Annotated, Literal

from fastapi import Depends, Query

from simfuse.api.resource_router import FUSION_ROUTES, MaxDfm, MaxUfm, Reference
from simfuse.api.responses import JsonResponse, PngResponse
from simfuse.api.routing import DATASET_PATH, AppContext, create_guarded_router
from simfuse.core.fusion.combine import Matrix
from simfuse.core.plotting.alignment import Alignment, AlignmentContent
from simfuse.core.plotting.cohort_map import CohortMap, MapContent
from simfuse.core.plotting.heatmap import Heatmap, HeatmapContent
from simfuse.services import plots

router = create_guarded_router(f"{DATASET_PATH}/fusions/{{reference}}", tag="pictures")

ClusteringReference = Annotated[str | None, Query(description="A clustering of this fusion")]


def _build_heatmap(
    context: AppContext,
    dataset: str,
    reference: Reference,
    size: Annotated[int, Query(ge=1, le=1000, description="Maximum sample size")] = 500,
    clustering: ClusteringReference = None,
    order: Annotated[Literal["id", "similarity"], Query(description="With no clustering")] = "id",
) -> Heatmap:
    return plots.build_heatmap(
        context,
        dataset,
        reference,
        size=size,
        clustering_reference=clustering,
        by_similarity=order == "similarity",
    )


def _build_map(
    context: AppContext,
    dataset: str,
    reference: Reference,
    size: Annotated[int, Query(ge=1, le=20_000, description="Maximum sample size")] = 5000,
    clustering: ClusteringReference = None,
    label: Annotated[str | None, Query(description="A label element, to colour by")] = None,
) -> CohortMap:
    return plots.build_map(
        context, dataset, reference, size=size, clustering_reference=clustering, label=label
    )


def _build_alignment(
    context: AppContext, dataset: str, reference: Reference, element: str, a: str, b: str
) -> Alignment:
    return Alignment.from_fusion(
        FUSION_ROUTES.open_artifact(context, dataset, reference), element, a, b
    )


@router.get("/heatmap.png", response_class=PngResponse)
def plot_heatmap(
    heatmap: Annotated[Heatmap, Depends(_build_heatmap)],
    matrix: Matrix = "fm",
    max_ufm: MaxUfm = None,
    max_dfm: MaxDfm = None,
    grey: Annotated[bool, Query(description="Grey by the fusion's own thresholds")] = False,
) -> PngResponse:
    """Plot a matrix as a heatmap, optionally with the uncertain pairs in grey."""
    png = plots.render_heatmap(
        heatmap, matrix, max_ufm=max_ufm, max_dfm=max_dfm, use_fusion_thresholds=grey
    )
    return PngResponse(png)


@router.get("/heatmap", response_model=HeatmapContent)
def get_heatmap(heatmap: Annotated[Heatmap, Depends(_build_heatmap)]) -> JsonResponse:
    """Return the matrices of a sample of the objects. Each cell is one pair."""
    return JsonResponse(heatmap.describe())


@router.get("/map.png", response_class=PngResponse)
def plot_map(cohort_map: Annotated[CohortMap, Depends(_build_map)]) -> PngResponse:
    """Plot the cohort in two dimensions, coloured by a clustering or a label."""
    return PngResponse(cohort_map.render_png())


@router.get("/map", response_model=MapContent)
def get_map(cohort_map: Annotated[CohortMap, Depends(_build_map)]) -> JsonResponse:
    """Return each sampled object's coordinates in two dimensions."""
    return JsonResponse(cohort_map.describe())


@router.get("/alignment.png", response_class=PngResponse)
def plot_alignment(alignment: Annotated[Alignment, Depends(_build_alignment)]) -> PngResponse:
    """Plot two objects' series, with the points that DTW matched."""
    return PngResponse(alignment.render_png())


@router.get("/alignment", response_model=AlignmentContent)
def get_alignment(alignment: Annotated[Alignment, Depends(_build_alignment)]) -> JsonResponse:
    """Return two objects' series and their warping path."""
    return JsonResponse(alignment.describe())
