"""Objects that a request sends to be compared or classified, and that are not stored."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import polars as pl

from simfuse.core.data.cohort import Cohort
from simfuse.core.data.schema import Schema
from simfuse.core.elements import get_codec
from simfuse.core.loading.cohort_builder import build_cohort
from simfuse.core.loading.row_parser import parse_rows
from simfuse.core.parsing.context import ParseContext
from simfuse.core.parsing.identifiers import is_valid_name
from simfuse.core.parsing.report import RowProblem
from simfuse.core.parsing.value_format import ValueFormat
from simfuse.core.utils.array_types import Indices
from simfuse.errors import Invalid
from simfuse.ingest.batch import NO_MEDICATION, Source
from simfuse.limits import Limits
from simfuse.memory_budget import reserve_memory
from simfuse.services.datasets.memory_estimate import estimate_element_bytes, measure_element

BYTES_PER_PARSED_VALUE = 100  # besides three copies of its columns
BYTES_PER_OBJECT = 1500  # its id, its nearest objects and its entry in the response
_PURPOSE = "the new objects"


class IgnoredInput(TypedDict):
    """The parts of a request that did not contribute to its results."""

    unknown_elements: list[str]
    problems: list[RowProblem]
    skipped_rows: dict[str, int]
    orders_without_medication: int


class QueryObjectResults[Result](IgnoredInput):
    """One result per query object, in request order."""

    results: list[Result]


@dataclass(frozen=True)
class ParsedQueryObjects:
    """The parsed objects of one request."""

    cohort: Cohort  # has every element of the schemas, possibly empty
    ids: list[str]  # in request order; `cohort.ids` is sorted
    unknown_elements: list[str]  # elements that were dropped because they have no schema
    has_generated_ids: bool  # the ids are row numbers, and identify no stored object
    problems: list[RowProblem]  # the first rows rejected under `on_error=skip`
    skipped: dict[str, int]  # counts of skipped input, by reason

    @property
    def request_order(self) -> Indices:
        """The cohort index of each object, in request order."""
        return self.cohort.get_indices(self.ids)

    def list_unused_elements(self, used_elements: Collection[str]) -> list[str]:
        """Return the elements that were sent and are neither labels nor in `used_elements`."""
        unused = [
            name
            for name, element in self.cohort.elements.items()
            if name not in used_elements
            and len(element.tuples)
            and not get_codec(element.schema.type).is_label
        ]
        return sorted([*self.unknown_elements, *unused])

    def describe_ignored_input(self, used_elements: Collection[str]) -> IgnoredInput:
        """Return the response fields that describe ignored elements and rows."""
        return {
            "unknown_elements": self.list_unused_elements(used_elements),
            "problems": self.problems,
            "skipped_rows": self.skipped,
            "orders_without_medication": self.skipped.get(NO_MEDICATION, 0),
        }

    def validate_comparison(self, stored_object_count: int, limits: Limits) -> None:
        """Enforce `max_cells`, and raise `Invalid` if every element that was sent is unknown."""
        limits.check_limit(
            "max_cells", len(self.ids) * stored_object_count, "The request has {} pairs"
        )
        if self.unknown_elements and not any(
            len(element.tuples) for element in self.cohort.elements.values()
        ):
            raise Invalid(
                f"The objects have only elements that are not used here, such as "
                f"{self.unknown_elements[0]!r}. "
                f"These are: {', '.join(list(self.cohort.elements)[:20])}."
            )

    def build_response[Result](
        self, results: Sequence[Result], used_elements: Collection[str]
    ) -> QueryObjectResults[Result]:
        """Build the response from `results`, which has one item per object in cohort order."""
        ordered = [results[index] for index in self.request_order]
        return {"results": ordered, **self.describe_ignored_input(used_elements)}


@dataclass(frozen=True)
class QueryObjects:
    """The unparsed objects of one request, and the options for parsing them."""

    source: Source
    value_format: ValueFormat = field(default_factory=ValueFormat)
    skip_invalid: bool = False
    limits: Limits | None = None

    def parse(self, schemas: Mapping[str, Schema]) -> ParsedQueryObjects:
        """Parse the objects with `schemas`, within the limits and the memory budget."""
        parse_context = ParseContext(
            dict(schemas), self.value_format, is_query=True, limits=self.limits
        )
        ids: dict[str, None] = {}
        parts: dict[str, list[pl.DataFrame]] = {}
        has_generated_ids, value_count, parsed_bytes = False, 0, 0
        element_dtype = pl.Enum(sorted(schemas))
        link_values: dict[str, str] = {}
        for raw_batch in self.source(parse_context):
            link_values |= raw_batch.link_values
            batch, unresolved_count = raw_batch.resolve_links(link_values)
            if unresolved_count:
                parse_context.report.skipped[NO_MEDICATION] += unresolved_count
            has_generated_ids |= batch.has_generated_ids
            rows = batch.rows
            value_count += len(rows)
            if self.limits:
                self.limits.check_limit(
                    "max_new_values", value_count, "The objects have {} values or more"
                )
            batch_ids = batch.object_ids or rows["object"].unique(maintain_order=True).to_list()
            ids |= dict.fromkeys(filter(is_valid_name, batch_ids))
            if (
                unknown := set(filter(is_valid_name, rows["element"].unique().to_list()))
                - schemas.keys()
            ):
                parse_context.report.unknown_elements |= unknown
                rows = rows.filter(~pl.col("element").is_in(unknown).fill_null(False))
            for type_name, part in parse_rows(rows, parse_context).items():
                parts.setdefault(type_name, []).append(part)
                parsed_bytes += len(part) * BYTES_PER_PARSED_VALUE + 3 * int(part.estimated_size())
            reserve_memory(parsed_bytes + len(ids) * BYTES_PER_OBJECT, _PURPOSE)
        if not self.skip_invalid:
            parse_context.report.raise_if_rejected()
        if not ids:
            raise Invalid("The request has no objects.")
        tuples_by_type = {
            type_name: frames[0]
            if len(frames) == 1
            else pl.concat(
                frame.cast({"element": pl.String}).cast({"element": element_dtype})
                for frame in frames
            )
            for type_name, frames in parts.items()
        }
        cohort = build_cohort(
            ids, tuples_by_type, {name: parse_context.schemas[name] for name in schemas}
        )
        element_bytes = sum(
            estimate_element_bytes(element.schema, len(ids), measure_element(element))
            for element in cohort.elements.values()
        )
        reserve_memory(element_bytes + len(ids) * BYTES_PER_OBJECT, _PURPOSE)
        for name, element in cohort.elements.items():
            has_points = get_codec(element.schema.type).has_points
            if has_points and self.limits and len(element.tuples) > self.limits.max_series_points:
                parse_context.check_series_length(name, int(np.bincount(element.owners).max()))
        return ParsedQueryObjects(
            cohort,
            list(ids),
            sorted(parse_context.report.unknown_elements),
            has_generated_ids,
            parse_context.report.problems,
            parse_context.report.skipped,
        )
