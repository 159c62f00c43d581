"""The specification of a similarity space."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from simfuse.core.similarity_space.plane import WantedBoundaries
from simfuse.core.similarity_space.record_plane import MinkowskiOrder
from simfuse.core.utils.base_model import Model

ElementGroup = Annotated[list[str], Field(min_length=1)]


class Axes(Model):
    """The elements or fields that make up each axis."""

    numeric: ElementGroup
    categorical: ElementGroup


class SpaceSpec(Model):
    """The options of a similarity space, over one structured element or over a fusion."""

    element: str | None = Field(default=None, description="Required if several are structured")
    p: MinkowskiOrder = Field(default=2.0, description="The Minkowski order")
    fences: bool = Field(default=True, description="Keep suspect values out of the ranges")
    fusion: str | None = Field(default=None, description="With `axes`, in place of `element`")
    axes: Axes | None = None
    boundaries: WantedBoundaries = WantedBoundaries()
    support: int | None = Field(
        default=None, ge=1, lt=2**31, description="The minimum partner count for a subspace"
    )

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.fusion is None) != (self.axes is None):
            raise ValueError(
                f"`fusion` and `axes` must be given together; "
                f"got fusion={self.fusion!r}, axes={self.axes!r}"
            )
        if self.fusion is not None and (self.element is not None or self.p != 2):
            raise ValueError(
                "`element` and `p` must be unset when `fusion` is given; "
                f"got element={self.element!r}, p={self.p!r}"
            )
        if self.fusion is not None and not self.fences:
            raise ValueError("a space on a fusion uses that fusion's `fences`; set it there")
        return self
