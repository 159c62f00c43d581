"""The fraction of an element's fields, by weight, that both objects of a pair have."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from simfuse.core.utils.array_types import Distances, Floats, Indices, Mask
from simfuse.core.utils.jit import kernel

Words = NDArray[np.uint64]


@dataclass(frozen=True)
class FieldBits:
    """`words[word, object]` has a bit for each field that the object has.

    The fields of one word have the same weight, `word_weights[word]`.
    """

    words: Words
    word_weights: Floats
    total_weight: float

    @classmethod
    def from_mask(cls, has_field: Mask, field_weights: Floats) -> Self:
        """Pack `has_field[object, field]`. Fields with weight 0 are left out."""
        words, word_weights, total_weight = [], [], 0.0
        for weight in np.unique(field_weights[field_weights > 0]).tolist():
            fields = np.flatnonzero(field_weights == weight)
            for start in range(0, len(fields), 64):
                word_fields = fields[start : start + 64]
                packed = np.zeros((len(has_field), 8), np.uint8)
                bits = np.packbits(has_field[:, word_fields], axis=1)
                packed[:, : bits.shape[1]] = bits
                words.append(packed.view(np.uint64)[:, 0])
                word_weights.append(weight)
                total_weight += weight * len(word_fields)
        return cls(np.array(words), np.array(word_weights), total_weight)

    def compute_presence(
        self, rows: Indices, other: FieldBits, columns: Indices, out: Distances
    ) -> None:
        """Write the presence of `rows` with the `columns` of `other` to `out[row, column]`."""
        column_words = other.words.take(columns, axis=1)
        _sum_shared_weights(
            self.words, rows, column_words, self.word_weights, self.total_weight, out
        )


def _type_count_bits(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, signature, args: builder.ctpop(args[0])


_count_bits: Any = intrinsic(_type_count_bits)


@kernel
def _sum_shared_weights(
    words: Words,
    rows: Indices,
    column_words: Words,
    word_weights: Floats,
    total_weight: float,
    out: Distances,
) -> None:
    """Write `out[row, column]` from `words[word, object]` and `column_words[word, column]`."""
    shared_weights = np.empty(column_words.shape[1])
    for row in range(len(rows)):
        shared_weights[:] = 0
        for word in range(len(words)):
            bits, weight, column_bits = (
                words[word, rows[row]],
                word_weights[word],
                column_words[word],
            )
            for n in range(len(column_bits)):
                shared_weights[n] += weight * np.int32(_count_bits(bits & column_bits[n]))
        for n in range(len(shared_weights)):
            out[row, n] = shared_weights[n] * (1 / total_weight)
