"""The interface that an element type implements to enter a distance."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, Self

import polars as pl

from simfuse.core.data.element import UNTIMED, Element
from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.core.utils.base_model import Model

NO_SUSPECTS = pl.DataFrame(schema={"owner": pl.Int64, "field": pl.String, "value": pl.Float64})


class MeasureSettings(Model):
    """The options of a fusion that apply to every element."""

    fences: bool = True
    dtw_length: Literal["root", "sum"] = "root"
    transform: Literal["auto", "none"] = "auto"
    codes: Literal["hierarchy", "exact"] = "hierarchy"
    negation: bool = True


class Measure[Packed](Model):
    """An element's distance, fitted on a cohort. Its fields are its whole state, stored as JSON."""

    Options: ClassVar[type[Model]]

    # Approximate time on one core to compare one tuple with one object.
    seconds_per_tuple: ClassVar[float] = 5e-10
    # Whether the summaries describe one quantity, so that a cluster profile lists only one.
    has_redundant_summaries: ClassVar[bool] = False

    @classmethod
    def estimate_seconds(cls, object_count: int, tuple_count: int) -> float:
        """Estimate the time on one core for all ordered pairs. It affects only the scheduling."""
        return object_count * tuple_count * cls.seconds_per_tuple

    @classmethod
    @abstractmethod
    def fit(cls, element: Element, options: Any, rules: MeasureSettings) -> Self:
        """Fit all statistics and vocabularies. `options` is an instance of `Options`."""

    @abstractmethod
    def pack(self, element: Element) -> Packed:
        """Convert the values of stored or new objects to the input of `compute_distances`."""

    @abstractmethod
    def compute_distances(
        self, left: Packed, rows: Indices, right: Packed, columns: Indices, out: Distances
    ) -> None:
        """Write the raw distances of `left[rows]` to `right[columns]` to the C-ordered `out`.

        A pair's distance is NaN if either side is missing, and is bit-identical in any block and in
        either argument order. Blocks range from one pair to 64 by 4,096, on several threads.
        """

    @abstractmethod
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        """Return named features by object, NaN where missing, for models and profiles.

        Stored classifiers refer to the names, so they must not change.
        """

    def find_present_fields(self, element: Element) -> tuple[Mask, Floats] | None:
        """Return `has_field[object, field]` and the fields' weights; None if there are no parts."""
        return None

    def describe_choices(self) -> dict[str, Any]:
        """Return what the fit chose from the data, as entries of the element's result."""
        return {}

    def count_untimed(self, element: Element) -> dict[str, int]:
        """Count the objects with a measured value that has no time, by field, or under ""."""
        return {"": element.tuples.filter(time=UNTIMED)["owner"].n_unique()}

    def count_summaries(self, element: Element) -> int:
        """Count the summaries, by computing them for one object without values."""
        return len(self.compute_summaries(Element(element.schema, element.tuples.clear(), 1)))

    def find_suspects(self, element: Element) -> pl.DataFrame:
        """Return the values outside the fences, with the columns of `NO_SUSPECTS`."""
        return NO_SUSPECTS

    def get_clean_mask(self, element: Element) -> Mask:
        """Return a mask of the objects that have the element and no suspect value in it."""
        is_clean = element.present.copy()
        is_clean[self.find_suspects(element)["owner"]] = False
        return is_clean

    def find_unread_fields(self, element: Element) -> list[str]:
        """Return the fields or channels with values that the fitted measure cannot encode."""
        return []

    def find_changed_fields(self, element: Element) -> list[str]:
        """Return the fields or channels that a new fit would encode differently."""
        return self.find_unread_fields(element)

    def prune_vocabulary(self, remaining: Element) -> Self:
        """Drop the terms that only erased objects had. Remaining distances must not change."""
        return self
