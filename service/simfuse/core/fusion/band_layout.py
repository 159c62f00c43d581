"""The format of a fusion's precomputed values: one file for each band of rows.

- `fused`: a band is `float32[plane, row, column]` with the columns up to its own last row, so the
  bands together hold one triangle of each matrix.
- `all`: the elements' scaled distances follow as further planes.
- `neighbors`: a band holds each row's nearest objects, as records of `NEIGHBOR_DTYPE`.

A fusion of very few elements is `unfused`: it stores only their planes, and fuses them on reading.
"""

from pathlib import Path

import numpy as np

from simfuse.core.fusion.combine import PLANES
from simfuse.core.fusion.spec import Store
from simfuse.core.utils.base_model import Model

NEIGHBOR_DTYPE = np.dtype([("position", "<i4"), ("distance", "<f4")])
GUARANTEED_NEIGHBOR_COUNT = 100
STORED_NEIGHBOR_COUNT = 128  # the surplus replaces neighbors that are changed or erased later


class BandLayout(Model):
    """What the bands store. Band `n` has the rows `edges[n]:edges[n + 1]`."""

    store: Store
    edges: list[int]
    unfused: bool = False

    @property
    def fused_plane_count(self) -> int:
        """The number of fused planes, which precede the elements' planes."""
        return len(PLANES) if self.store in ("all", "fused") and not self.unfused else 0

    @property
    def has_elements(self) -> bool:
        """Whether the bands store each element's scaled distances."""
        return self.store == "all" or self.unfused

    def count_planes(self, element_count: int) -> int:
        """Return the number of planes in a band."""
        return self.fused_plane_count + element_count * self.has_elements


EMPTY_LAYOUT = BandLayout(store="none", edges=[])


def get_band_path(directory: Path, band_index: int) -> Path:
    """Return the path of a band's file."""
    return directory / f"band-{band_index}.npy"
