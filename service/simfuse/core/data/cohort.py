"""A set of objects with all their elements, in columnar form."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from simfuse.core.data.element import Element
from simfuse.core.data.schema import Schema
from simfuse.core.utils.array_types import Indices, Mask
from simfuse.core.utils.caching import locked_cached_property
from simfuse.core.utils.serialization import load_json, save_json
from simfuse.errors import Invalid, NotFound


@dataclass(frozen=True)
class Cohort:
    """Objects and their elements. `ids` are sorted, so no result depends on the input order."""

    ids: Sequence[str]
    elements: Mapping[str, Element]

    def __len__(self) -> int:
        return len(self.ids)

    @locked_cached_property
    def index_by_id(self) -> dict[str, int]:
        """The index of each object id."""
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    @locked_cached_property
    def indices_by_hash(self) -> Indices:
        """All indices, ordered by the SHA-256 of the id. A prefix is a value-independent sample."""
        digests = np.array([sha256(id_.encode()).digest() for id_ in self.ids], dtype="S32")
        return np.argsort(digests)

    def get_indices(self, ids: Iterable[str]) -> Indices:
        """Return the index of each of `ids`. Raise `NotFound` for an unknown id."""
        try:
            return np.array([self.index_by_id[id_] for id_ in ids], dtype=np.intp)
        except KeyError as error:
            raise NotFound(f"There is no object {error} in this cohort.") from None

    def get_labels(self, name: str) -> list[str | None]:
        """Each object's value of a label element."""
        element = self.elements.get(name)
        if element is None or element.schema.type != "label":
            raise Invalid(f"{name!r} is not a label element of this cohort.")
        labels = np.full(len(self), None, dtype=object)
        labels[element.owners] = element.tuples["text"].to_numpy()
        return list(labels)

    def filter_objects(self, keep_mask: Mask) -> Self:
        """Return the cohort of the objects where `keep_mask` is true."""
        if keep_mask.all():
            return self
        ids = [self.ids[index] for index in np.flatnonzero(keep_mask).tolist()]
        new_indices = np.where(keep_mask, keep_mask.cumsum() - 1, -1)
        elements = {
            name: element.reindex_objects(new_indices, len(ids))
            for name, element in self.elements.items()
        }
        return type(self)(ids, elements)

    def get_id_mask(self, ids: Collection[str]) -> Mask:
        """Return a mask of the objects whose id is in `ids`. Unknown ids are ignored."""
        mask = np.zeros(len(self), dtype=bool)
        mask[self.get_indices(id_ for id_ in ids if id_ in self.index_by_id)] = True
        return mask

    def drop_objects(self, ids: Collection[str]) -> Self:
        """Return the cohort without the objects whose id is in `ids`."""
        return self.filter_objects(~self.get_id_mask(ids))

    def save(self, directory: Path) -> None:
        """Write `cohort.json` and one Arrow file per element to `directory`."""
        schemas = {
            name: element.schema.model_dump(mode="json") for name, element in self.elements.items()
        }
        save_json(directory / "cohort.json", {"ids": self.ids, "schemas": schemas})
        for index, element in enumerate(self.elements.values()):
            # This format copies the strings, so no buffer retains a dropped object's text.
            element.tuples.write_ipc(
                directory / f"element-{index}.arrow", compat_level=pl.CompatLevel.oldest()
            )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read a cohort that `save` wrote to `directory`."""
        metadata = load_json(directory / "cohort.json")
        elements = {
            name: Element(
                Schema.model_validate(schema),
                pl.read_ipc(directory / f"element-{index}.arrow"),
                len(metadata["ids"]),
            )
            for index, (name, schema) in enumerate(metadata["schemas"].items())
        }
        return cls(metadata["ids"], elements)
