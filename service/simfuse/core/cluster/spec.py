"""The specification of a clustering."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from simfuse.core.cluster.agglomerative import Linkage
from simfuse.core.utils.base_model import Model, validate_method_options

Method = Literal["kmedoids", "hierarchical", "spectral", "hdbscan", "consensus"]
ClusterCount = Annotated[int, Field(ge=1, le=256)]

_METHODS_BY_OPTION = {
    "linkage": ("hierarchical",),
    "neighbors": ("spectral",),
    **dict.fromkeys(("min_cluster_size", "min_samples"), ("hdbscan",)),
}


class ClusteringSpec(Model):
    """The options of a clustering."""

    fusion: str = Field(description="A fusion's id or name")
    method: Method = "kmedoids"
    k: ClusterCount | Literal["auto"] = Field(
        default="auto", description="`auto` takes the best silhouette from 2 to `max_k`"
    )
    max_k: int = Field(default=12, ge=2, le=64)
    seed: int = Field(default=0, ge=0, lt=2**32)
    compare_with: str | None = Field(default=None, description="A label element")
    resamples: int = Field(default=5, ge=0, le=100, description="For stability; 0 skips it")
    uncertainty: bool = Field(default=True, description="Give uncertain objects less weight")
    linkage: Linkage = Field(default="ward", description="For `hierarchical`")
    neighbors: int = Field(default=10, ge=2, le=64, description="For `spectral`")
    min_cluster_size: int | None = Field(default=None, ge=2, lt=2**31, description="For `hdbscan`")
    min_samples: int = Field(default=2, ge=1, le=1000, description="For `hdbscan`")

    @model_validator(mode="after")
    def _validate_method_options(self) -> Self:
        validate_method_options(self, self.method, _METHODS_BY_OPTION)
        return self
