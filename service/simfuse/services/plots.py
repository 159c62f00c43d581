"""The data of a fusion's plots, with an audit record of the objects that they show."""

from simfuse.core.cluster.clustering import Clustering
from simfuse.core.fusion.combine import Matrix
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.plotting.cohort_map import CohortMap
from simfuse.core.plotting.heatmap import Heatmap
from simfuse.errors import Invalid
from simfuse.services import clusterings, fusions
from simfuse.services.audit import request_context
from simfuse.services.context import Context
from simfuse.services.fusions.artifacts import open_fusion
from simfuse.services.jobs import lookup


def build_heatmap(
    context: Context,
    dataset_name: str,
    fusion_reference: str,
    *,
    size: int,
    clustering_reference: str | None,
    by_similarity: bool,
) -> Heatmap:
    """Return the heatmap of at most `size` objects of a fusion."""
    fusion, clustering = _open_inputs(context, dataset_name, fusion_reference, clustering_reference)
    heatmap = Heatmap.from_fusion(fusion, size, clustering, by_similarity=by_similarity)
    request_context.record_object_access(heatmap.ids)
    return heatmap


def render_heatmap(
    heatmap: Heatmap,
    matrix: Matrix,
    *,
    max_ufm: float | None,
    max_dfm: float | None,
    use_fusion_thresholds: bool,
) -> bytes:
    """Render `matrix` as a PNG, in which pairs that reach a threshold are gray.

    A threshold that is None applies only if `use_fusion_thresholds`, with the fusion's value.
    """
    thresholds = None
    if use_fusion_thresholds:
        thresholds = heatmap.thresholds.apply_overrides(max_ufm, max_dfm)
    elif max_ufm is not None or max_dfm is not None:
        thresholds = Thresholds.from_optional(max_ufm, max_dfm)
    return heatmap.render_png(matrix, thresholds)


def build_map(
    context: Context,
    dataset_name: str,
    fusion_reference: str,
    *,
    size: int,
    clustering_reference: str | None,
    label: str | None,
) -> CohortMap:
    """Return the two-dimensional map of at most `size` objects of a fusion."""
    fusion, clustering = _open_inputs(context, dataset_name, fusion_reference, clustering_reference)
    cohort_map = CohortMap.from_fusion(fusion, size, clustering, label)
    request_context.record_object_access(cohort_map.ids)
    return cohort_map


def _open_inputs(
    context: Context, dataset_name: str, fusion_reference: str, clustering_reference: str | None
) -> tuple[Fusion, Clustering | None]:
    """Load a fusion and, if one is named, a clustering, which must be of that fusion."""
    dataset_id = lookup.find_dataset(context, dataset_name).id
    fusion_id = lookup.locate_succeeded_job(
        context, fusions.JOB_TYPE, dataset_id, fusion_reference
    ).id
    if clustering_reference is None:
        return open_fusion(context, dataset_id, fusion_id), None
    clustering = lookup.open_artifact(
        context, clusterings.JOB_TYPE, dataset_id, clustering_reference
    )
    if clustering.spec.fusion != fusion_id:
        raise Invalid(
            f"clustering: {clustering_reference!r} must be of fusion {fusion_id}, "
            f"but is of another fusion, {clustering.spec.fusion}."
        )
    return clustering.fusion, clustering
