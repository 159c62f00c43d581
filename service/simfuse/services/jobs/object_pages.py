"""Pages of a result's objects, in the order of their ids."""

from bisect import bisect_right
from collections.abc import Callable, Sequence

import numpy as np

from simfuse.core.utils.array_types import Indices, Mask
from simfuse.services.audit import request_context
from simfuse.services.pagination import ItemPage, decode_cursor, encode_cursor


def build_object_page[Item](
    ids: Sequence[str],
    describe: Callable[[Indices], list[Item]],
    *,
    mask: Mask | None = None,
    limit: int,
    cursor: str | None,
) -> ItemPage[Item]:
    """Describe the next `limit` of the sorted `ids` that `mask` selects, and audit the access.

    The cursor encodes an id and not an index, so an erasure between pages skips no object.
    """
    start = bisect_right(ids, decode_cursor(cursor))
    remaining = np.arange(start, len(ids)) if mask is None else start + np.flatnonzero(mask[start:])
    indices = remaining[:limit]
    items = describe(indices)
    request_context.record_object_access(ids[index] for index in indices.tolist())
    next_cursor = encode_cursor(ids[indices[-1]]) if len(remaining) > limit else None
    return {"items": items, "next": next_cursor}
