"""The thresholds from which a pair's fused distance counts as uncertain."""

from typing import Any, Self

import numpy as np

from simfuse.core.utils.array_types import Distances
from simfuse.core.utils.base_model import Model

DISABLED_THRESHOLD = 2.0**100  # a threshold that no pair reaches


class Thresholds(Model):
    """A pair is uncertain if its `ufm` reaches `max_ufm` or its `dfm` reaches `max_dfm`."""

    max_ufm: float = 0.4
    max_dfm: float = 0.1

    @classmethod
    def from_optional(cls, max_ufm: float | None, max_dfm: float | None) -> Self:
        """Return thresholds in which a value of None marks no pair."""
        return cls(max_ufm=DISABLED_THRESHOLD, max_dfm=DISABLED_THRESHOLD).apply_overrides(
            max_ufm, max_dfm
        )

    def apply_overrides(self, max_ufm: float | None, max_dfm: float | None) -> Self:
        """Return a copy with the values that are not None."""
        return type(self)(
            max_ufm=self.max_ufm if max_ufm is None else max_ufm,
            max_dfm=self.max_dfm if max_dfm is None else max_dfm,
        )

    def is_uncertain(self, ufm: Distances, dfm: Distances) -> Any:
        """Return the mask of uncertain pairs, compared in float32, where 2/5 equals 0.4."""
        return (ufm >= np.float32(self.max_ufm)) | (dfm >= np.float32(self.max_dfm))
