"""Sets of codes, such as diagnoses or drugs, compared by their Jaccard distance.

Under `codes: hierarchy`, an ICD or ATC code stands for itself and its ancestors, each weighted by
its inverse document frequency.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal, Self, get_args, override

import numpy as np
import polars as pl
from pydantic import Field

from simfuse.core.data.element import Element
from simfuse.core.elements.common.codes import CodeSystem, get_code_path, infer_systems
from simfuse.core.elements.common.sparse_distances import (
    Keys,
    SparseVectors,
    compute_sparse_distances,
    count_terms,
    hash_terms,
    select_informative_terms,
)
from simfuse.core.elements.common.timed_codec import MergingCodec
from simfuse.core.elements.measure import Measure, MeasureSettings
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.base_model import Model

MAX_SUMMARY_CODES = 200
MAX_SUMMARY_ANCESTORS = 100
# A path has about this many terms, so that a whole path weighs about as much as one exact code.
TYPICAL_PATH_LENGTH = 4


class SetCodec(MergingCodec):
    """A list of codes, each with an optional time."""

    shape_message = 'a set is a list of "code" and [time, "code"]'
    is_always_list = True
    has_levels = True
    requires_time_in_window = True
    can_index_by_first_time = True
    can_index_by_part = True


class SetOptions(Model):
    """The options of a set element's distance."""

    codes: Literal["hierarchy", "exact"] | CodeSystem | None = Field(
        default=None,
        description="Overrides the fusion's `codes`. A system's name is `hierarchy`, and also "
        "says which system the codes without a prefix are in",
    )


class SetMeasure(Measure[SparseVectors]):
    """The weighted Jaccard distance. An unseen code is weighted like one that one object has."""

    Options = SetOptions

    summary_terms: list[str] = Field(alias="telling")
    hierarchy: bool = False
    systems: list[CodeSystem] = []  # of the ambiguous codes
    object_count: int = 0
    term_counts: dict[str, int] = {}  # the number of objects with each hierarchy term
    summary_ancestors: list[str] = []

    @classmethod
    @override
    def fit(cls, element: Element, options: SetOptions, settings: MeasureSettings) -> Self:
        object_count = int(element.present.sum())
        code_counts = _count_owners(element.tuples, "text")
        summary_terms = select_informative_terms(
            code_counts, object_count=object_count, max_terms=MAX_SUMMARY_CODES
        )
        mode = options.codes or settings.codes
        if mode == "exact":
            return cls(summary_terms=summary_terms)
        systems = infer_systems(code_counts) if mode == "hierarchy" else [mode]
        known_terms = {term for code in code_counts for term in get_code_path(code, systems)}
        paths = {code: get_code_path(code, systems, known_terms) for code in code_counts}
        term_counts = _count_owners(_expand_paths(element.tuples, paths), "term")
        # An ancestor that has exactly the objects of one of its children would repeat that child.
        edges = {edge for path in paths.values() for edge in pairwise(path)}
        redundant = {parent for parent, child in edges if term_counts[parent] == term_counts[child]}
        ancestors = {parent: term_counts[parent] for parent, _ in edges if parent not in redundant}
        return cls(
            summary_terms=summary_terms,
            hierarchy=True,
            systems=systems,
            object_count=object_count,
            term_counts=term_counts,
            summary_ancestors=select_informative_terms(
                ancestors, object_count=object_count, max_terms=MAX_SUMMARY_ANCESTORS
            ),
        )

    @override
    def pack(self, element: Element) -> SparseVectors:
        """Pack the square roots of the weights, because the kernel multiplies both sides."""
        paths = self._get_paths(element)
        owners, keys, _ = count_terms(*_get_term_keys(element.tuples, paths))
        weights = np.ones(len(keys))
        if terms := list({term for path in paths.values() for term in path}):
            counts = np.array([self.term_counts.get(term, 1) for term in terms])
            total = 1 + max(self.object_count, 1)
            idf = (1 + np.log(total / (1 + counts))) / (1 + np.log(total / 2))
            term_keys = hash_terms(pl.Series(terms))
            weights = (
                pl.Series(keys)
                .replace_strict(term_keys, np.sqrt(idf / TYPICAL_PATH_LENGTH), default=1.0)
                .to_numpy()
            )
        return SparseVectors.from_terms(
            owners=owners, keys=keys, weights=weights, size=element.size
        )

    @override
    def compute_distances(
        self,
        left: SparseVectors,
        rows: Indices,
        right: SparseVectors,
        columns: Indices,
        out: Distances,
    ) -> None:
        compute_sparse_distances(left, rows, right, columns, out, jaccard=True)

    @override
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        """Return the code count and indicators. Any spelling or descendant of a code sets one."""
        terms = {f"has {code}": self._get_term(code) for code in self.summary_terms}
        terms |= {f"has {term}*": term for term in self.summary_ancestors}
        indicators = np.sign(self.pack(element).get_term_weights(list(terms.values())))
        own_terms = {code: path[-1:] for code, path in self._get_paths(element).items()}
        owners, _, _ = count_terms(*_get_term_keys(element.tuples, own_terms))
        counts = np.where(element.present, np.bincount(owners, minlength=element.size), np.nan)
        return {"count": counts, **dict(zip(terms, indicators, strict=True))}

    @override
    def describe_choices(self) -> dict[str, Any]:
        systems = {term.partition(":")[0] for term in self.term_counts}
        return {"hierarchies": [system for system in get_args(CodeSystem) if system in systems]}

    @override
    def prune_vocabulary(self, remaining: Element) -> Self:
        used_terms = {term for path in self._get_paths(remaining).values() for term in path}
        used_terms.update(remaining.tuples["text"].unique())
        return self.model_copy(
            update={
                "summary_terms": [
                    code for code in self.summary_terms if self._get_term(code) in used_terms
                ],
                "term_counts": {
                    term: count for term, count in self.term_counts.items() if term in used_terms
                },
                "summary_ancestors": [
                    term for term in self.summary_ancestors if term in used_terms
                ],
            }
        )

    def _get_paths(self, element: Element) -> dict[str, list[str]]:
        """Return the path of each of the element's codes that is in a hierarchy."""
        codes = element.tuples["text"].unique() if self.hierarchy else ()
        paths = {code: get_code_path(code, self.systems, self.term_counts) for code in codes}
        return {code: path for code, path in paths.items() if path}

    def _get_term(self, code: str) -> str:
        path = get_code_path(code, self.systems, self.term_counts) if self.hierarchy else []
        return path[-1] if path else code


def _count_owners(table: pl.DataFrame, column: str) -> dict[str, int]:
    """Count the distinct owners of each value of `column`, in the order of the values."""
    return dict(table.select("owner", column).unique().group_by(column).len().sort(column).rows())


def _expand_paths(tuples: pl.DataFrame, paths: Mapping[str, list[str]]) -> pl.DataFrame:
    """Return `owner` and `term`, with a row for each term of each code that has a path."""
    rows = [(code, term) for code, path in paths.items() for term in path]
    terms = pl.DataFrame(rows, schema={"text": pl.String, "term": pl.String}, orient="row")
    return tuples.select("owner", "text").unique().join(terms, on="text").select("owner", "term")


def _get_term_keys(tuples: pl.DataFrame, paths: Mapping[str, list[str]]) -> tuple[Indices, Keys]:
    """Return the sorted owners and their terms' keys. A code with no path is its own term."""
    terms = tuples.select("owner", term="text")
    if paths:
        exact_terms = terms.filter(~pl.col("term").is_in(list(paths)))
        terms = pl.concat([exact_terms, _expand_paths(tuples, paths)]).sort("owner")
    return terms["owner"].to_numpy(), hash_terms(terms["term"])


CODEC = SetCodec()
MEASURE = SetMeasure
