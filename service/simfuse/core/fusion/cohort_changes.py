"""The objects that were added, edited or removed since a fusion's scales were fitted."""

from itertools import compress
from typing import Self

from simfuse.core.data.cohort import Cohort
from simfuse.core.utils.array_types import Mask
from simfuse.core.utils.base_model import Model


class CohortChanges(Model):
    """The changes over all refreshes, in which each object counts once.

    A removed object leaves only a count, so that no erased id is stored. If it is added again, it
    counts as a new object.
    """

    added: frozenset[str] = frozenset()
    edited: frozenset[str] = frozenset()
    removed: int = 0

    @property
    def total_count(self) -> int:
        """The number of objects that were added, edited or removed."""
        return len(self.added) + len(self.edited) + self.removed

    def record_removals(self, removed_ids: set[str]) -> Self:
        """Return the changes after the removal of `removed_ids`."""
        return type(self)(
            added=self.added - removed_ids,
            edited=self.edited - removed_ids,
            removed=self.removed + len(removed_ids - self.added),
        )

    def record_refresh(self, previous: Cohort, current: Cohort, changed_mask: Mask) -> Self:
        """Return the changes after a refresh. `changed_mask` is over the objects of `current`."""
        changed_ids = set(compress(current.ids, changed_mask))
        added = self.added | {id_ for id_ in changed_ids if id_ not in previous.index_by_id}
        edited = self.edited | (changed_ids - added)
        removed_ids = set(compress(previous.ids, ~previous.get_id_mask(current.ids)))
        changes = type(self)(added=added, edited=edited, removed=self.removed)
        return changes.record_removals(removed_ids)
