"""Notes and reports, compared by the cosine distance of their TF-IDF vectors."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple, Self, override

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from simfuse.core.data.element import Element
from simfuse.core.elements.common.sparse_distances import (
    Keys,
    SparseVectors,
    compute_sparse_distances,
    count_terms,
    hash_terms,
    select_informative_terms,
)
from simfuse.core.elements.common.timed_codec import MergingCodec
from simfuse.core.elements.common.tokenizer import tokenize_texts
from simfuse.core.elements.measure import Measure, MeasureSettings
from simfuse.core.utils.array_types import Distances, Floats, Indices
from simfuse.core.utils.base_model import Model
from simfuse.core.utils.caching import locked_cached_property
from simfuse.memory_budget import reserve_memory

MAX_SUMMARY_WORDS = 100
BATCH_BYTES = 2**21
TOKENIZER_BYTES_PER_BYTE = 30


class TextCodec(MergingCodec):
    """One or more notes, each with an optional time."""

    shape_message = 'a text is "...", or a list of "..." and [time, "..."]'
    requires_time_in_window = True
    can_index_by_first_time = True
    index_bytes_per_text_byte = 3  # tokenizing reserves the actual amount


class TextOptions(Model):
    """The options of a text element's distance."""

    min_length: int = Field(1, ge=1, le=20, description="Shorter words are left out.")
    sublinear: bool = Field(False, description="Count a word used n times as 1 + ln n.")
    negation: bool | None = Field(None, description="Overrides the fusion's `negation`.")


class TextMeasure(Measure[SparseVectors]):
    """The TF-IDF cosine distance. All texts of an object form one document."""

    Options = TextOptions
    seconds_per_tuple = 2e-8

    options: TextOptions  # `negation` is resolved by the fit, and is None in fits of 0.1.0
    document_count: int = Field(alias="documents")
    document_frequencies: dict[str, int] = Field(alias="holders")  # the vocabulary
    summary_terms: list[str] = Field(alias="telling")

    @classmethod
    @override
    def fit(cls, element: Element, options: TextOptions, settings: MeasureSettings) -> Self:
        if options.negation is None:
            options = options.model_copy(update={"negation": settings.negation})
        batches, vocabulary = _count_words(element, options)
        word_keys = hash_terms(vocabulary)
        sorted_keys, frequencies = np.sort(word_keys), np.zeros(len(vocabulary), np.intp)
        document_count = 0
        for batch in batches:
            np.add.at(frequencies, np.searchsorted(sorted_keys, batch.keys), 1)
            document_count += int(np.count_nonzero(batch.word_counts))
        frequencies = frequencies[np.searchsorted(sorted_keys, word_keys)]
        document_frequencies = dict(zip(vocabulary.to_list(), frequencies.tolist(), strict=True))
        summary_terms = select_informative_terms(
            document_frequencies, object_count=document_count, max_terms=MAX_SUMMARY_WORDS
        )
        return cls(
            options=options,
            document_count=document_count,
            document_frequencies=document_frequencies,
            summary_terms=summary_terms,
        )

    @locked_cached_property
    def inverse_document_frequencies(self) -> tuple[Keys, Floats]:
        """The vocabulary's sorted keys, and the smoothed inverse document frequency of each."""
        keys = hash_terms(pl.Series(list(self.document_frequencies), dtype=pl.String))
        document_frequencies = np.fromiter(self.document_frequencies.values(), dtype=np.float64)
        order = np.argsort(keys)
        return keys[order], 1 + np.log(
            (1 + self.document_count) / (1 + document_frequencies[order])
        )

    @override
    def pack(self, element: Element) -> SparseVectors:
        batches, _ = _count_words(element, self.options)
        capacity = sum(len(batch.keys) for batch in batches)
        return SparseVectors.from_parts(map(self._pack_batch, batches), capacity=capacity)

    def _pack_batch(self, batch: _WordCounts) -> SparseVectors:
        size = len(batch.word_counts)
        owners, keys, occurrence_counts = (
            np.arange(size).repeat(batch.word_counts),
            batch.keys,
            batch.occurrence_counts,
        )
        vocabulary, idf = self.inverse_document_frequencies
        indices = np.searchsorted(vocabulary, keys)
        is_known = indices < len(vocabulary)
        is_known[is_known] = vocabulary[indices[is_known]] == keys[is_known]
        weights = (
            1 + np.log(occurrence_counts, dtype=float)
            if self.options.sublinear
            else occurrence_counts.astype(float)
        )
        weights[is_known] *= idf[indices[is_known]]
        # A text with no known word keeps its unknown words, so it is distant instead of missing.
        keep_mask = is_known | (np.bincount(owners[is_known], minlength=size) == 0)[owners]
        return SparseVectors.from_terms(
            owners=owners[keep_mask], keys=keys[keep_mask], weights=weights[keep_mask], size=size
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
        compute_sparse_distances(left, rows, right, columns, out, jaccard=False)

    @override
    def compute_summaries(self, element: Element) -> dict[str, Floats]:
        vectors = self.pack(element)
        weights = vectors.get_term_weights(self.summary_terms) / np.sqrt(vectors.squared_norms)
        words = {
            f"word {word}": word_weights
            for word, word_weights in zip(self.summary_terms, weights, strict=True)
        }
        return {"distinct words": vectors.term_counts, **words}

    @override
    def prune_vocabulary(self, remaining: Element) -> Self:
        used_words = set(_count_words(remaining, self.options)[-1])
        return type(self)(
            options=self.options,
            document_count=self.document_count,
            document_frequencies={
                word: count
                for word, count in self.document_frequencies.items()
                if word in used_words
            },
            summary_terms=[word for word in self.summary_terms if word in used_words],
        )


class _WordCounts(NamedTuple):
    """The distinct words of consecutive objects, sorted by object and then by key."""

    word_counts: Indices  # for each object
    keys: Keys
    occurrence_counts: NDArray[np.uint32]


def _count_words(element: Element, options: TextOptions) -> tuple[list[_WordCounts], pl.Series]:
    """Count the words, a batch of objects at a time. Also return the sorted vocabulary."""

    def count_batches() -> tuple[list[_WordCounts], pl.Series]:
        batches, vocabulary = [], pl.Series("word", dtype=pl.String)
        entry_count = distinct_count = 0
        for first, stop in _split_into_batches(element):
            tuples = element.tuples[element.starts[first] : element.starts[stop]]
            text_bytes = tuples["text"].estimated_size()
            reserve_memory(text_bytes * TOKENIZER_BYTES_PER_BYTE, "tokenizing one object's text")
            words = tokenize_texts(
                tuples, min_length=options.min_length, negation=bool(options.negation)
            )
            owners, keys, occurrence_counts = count_terms(
                words["owner"].to_numpy(), hash_terms(words["word"])
            )
            word_counts = np.bincount(owners - first, minlength=stop - first)
            batches.append(_WordCounts(word_counts, keys, occurrence_counts.astype(np.uint32)))
            vocabulary.append(words["word"].unique())
            if len(vocabulary) > 2 * distinct_count:  # amortizes the cost of deduplication
                distinct_count = len(vocabulary := vocabulary.unique())
            entry_count += len(keys)
            _reserve_word_index(element, entry_count, distinct_count)
        _reserve_word_index(element, entry_count, len(vocabulary := vocabulary.unique()))
        return batches, vocabulary.sort()

    return element.get_or_compute((options.min_length, bool(options.negation)), count_batches)


def _reserve_word_index(element: Element, entry_count: int, vocabulary_size: int) -> None:
    """An entry is a word of one object, counted and packed. The vocabulary is a dict and JSON."""
    byte_count = 24 * entry_count + 300 * vocabulary_size
    # Each element retains its own index. Its subsets share its schema, and so its reservation.
    reserve_memory(byte_count, "the words of a text element", key=id(element.schema))


def _split_into_batches(element: Element) -> Iterable[tuple[int, int]]:
    """Return ranges of objects with about `BATCH_BYTES` of text each. There is at least one."""
    sizes = element.tuples["text"].str.len_bytes().to_numpy()
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])[element.starts[:-1]]
    boundaries = 1 + np.flatnonzero(np.diff(offsets // BATCH_BYTES))
    return pairwise([0, *boundaries.tolist(), element.size])


CODEC = TextCodec()
MEASURE = TextMeasure
