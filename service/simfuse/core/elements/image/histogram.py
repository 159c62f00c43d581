"""An image's intensity histogram, which is the only input of its distance."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from simfuse.core.utils.array_types import Indices

SCALE_BITS = 16
WHITE_LEVEL = 2**SCALE_BITS  # every image is mapped to this scale, whatever its bit depth
MAX_BINS = 1024  # per image


@dataclass(frozen=True)
class IntensityHistogram:
    """`counts[i]` pixels lie in the `step` gray levels from `first + i * step`. Black is 0."""

    first: int
    step: int
    counts: Indices

    @classmethod
    def from_pixels(cls, pixels: NDArray[np.integer[Any]], *, depth: int) -> Self:
        """Count the pixels of an image with `depth` bits, at most 16."""
        min_level, max_level = int(pixels.min()), int(pixels.max())
        shift = 0  # the number of low bits to drop
        while (max_level >> shift) - (min_level >> shift) >= MAX_BINS:
            shift += 1
        first = min_level >> shift
        counts = np.zeros((max_level >> shift) - first + 1, dtype=np.intp)
        for chunk in np.array_split(pixels.ravel(), 1 + pixels.size // 2**20):
            counts += np.bincount((chunk.astype(np.intp) >> shift) - first, minlength=len(counts))
        step = 2 ** (SCALE_BITS - depth + shift)
        return cls(first * step, step, counts)

    @property
    def levels(self) -> Indices:
        """The lowest gray level of each bin."""
        return self.first + self.step * np.arange(len(self.counts))

    @property
    def last(self) -> int:
        """The lowest gray level of the last bin."""
        return self.first + self.step * (len(self.counts) - 1)

    def to_text(self) -> str:
        """Encode `first`, `step` and `counts` as little-endian int32 in base64."""
        return b64encode(np.r_[self.first, self.step, self.counts].astype("<i4").tobytes()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Decode the result of `to_text`. Raise `ValueError` for other text, as a user may send."""
        numbers = np.frombuffer(b64decode(text, validate=True), dtype="<i4").astype(np.intp)
        (first, step), counts = numbers[:2].tolist(), numbers[2:]
        is_on_scale = (
            step > 0 and first >= -WHITE_LEVEL and first + step * len(counts) <= 2 * WHITE_LEVEL
        )
        if not (is_on_scale and 0 < len(counts) <= MAX_BINS and counts.min() >= 0 and counts.any()):
            raise ValueError("text is not an intensity histogram")
        return cls(first, step, counts)
