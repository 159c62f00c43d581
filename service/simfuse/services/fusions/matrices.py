"""Selection of a fusion's matrix rows for export, within the `max_cells` limit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from simfuse.core.fusion.combine import Matrix
from simfuse.core.fusion.fusion import Fusion
from simfuse.core.fusion.thresholds import Thresholds
from simfuse.core.utils.array_types import Distances, Indices
from simfuse.services.context import Context

# Maps row indices to their values, of shape (row_count, object_count).
RowReader = Callable[[Indices], Distances]


@dataclass(frozen=True)
class RowSelection:
    """The rows to export, and the thresholds from which a pair's value is replaced by NaN."""

    offset: int
    limit: int | None
    max_ufm: float | None
    max_dfm: float | None


@dataclass(frozen=True)
class MatrixRows:
    """The selected `rows` of a square matrix over `ids`, whose values are read on demand."""

    ids: Sequence[str]
    rows: Indices
    read_rows: RowReader

    def iterate_batches(self, max_cells: int) -> Iterator[tuple[Indices, Distances]]:
        """Yield row indices and their values, in batches of at most `max_cells` or one row."""
        batch_size = max(1, max_cells // max(len(self.ids), 1))
        for start in range(0, len(self.rows), batch_size):
            rows = self.rows[start : start + batch_size]
            yield rows, self.read_rows(rows)


def select_fused_rows(
    context: Context, fusion: Fusion, matrix: Matrix, selection: RowSelection
) -> MatrixRows:
    """Return the selected rows of the fused matrix named `matrix`."""
    return _select_rows(
        context, fusion, lambda rows: fusion.get_matrix_rows(matrix, rows), selection
    )


def select_element_rows(
    context: Context, fusion: Fusion, element: str, selection: RowSelection, *, raw: bool
) -> MatrixRows:
    """Return the selected rows of one element's scaled distances, or unscaled ones if `raw`."""
    fusion.get_element_index(element)  # raises for an unknown element before the response starts

    def read_rows(rows: Indices) -> Distances:
        return fusion.get_element_distances(element, rows, fusion.all_indices, raw=raw)

    return _select_rows(context, fusion, read_rows, selection)


def _select_rows(
    context: Context, fusion: Fusion, read_rows: RowReader, selection: RowSelection
) -> MatrixRows:
    rows = fusion.all_indices[selection.offset :][: selection.limit]
    message = "Select fewer rows with offset and limit: the response would have {} cells"
    context.settings.check_limit("max_cells", len(rows) * len(fusion.ids), message)
    if selection.max_ufm is None and selection.max_dfm is None:
        return MatrixRows(fusion.ids, rows, read_rows)
    thresholds = Thresholds.from_optional(selection.max_ufm, selection.max_dfm)

    def read_masked_rows(batch: Indices) -> Distances:
        block = fusion.get_block(batch, fusion.all_indices)
        uncertain_mask = thresholds.is_uncertain(block.ufm, block.dfm)
        return np.where(uncertain_mask, np.float32(np.nan), read_rows(batch))

    return MatrixRows(fusion.ids, rows, read_masked_rows)
