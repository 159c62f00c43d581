"""Map object and element names to the row ids that the tuple table uses."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl
from sqlalchemy import Connection

from simfuse.core.parsing.context import get_enum_categories
from simfuse.core.utils.frames import list_distinct_values
from simfuse.services.audit import request_context
from simfuse.store.data import objects
from simfuse.store.data.datasets import Dataset
from simfuse.store.data.elements import StoredElement

_NO_OBJECTS = pl.DataFrame(schema={"name": pl.String, "id": pl.Int64})


@dataclass
class IdMap:
    """The row ids of one dataset's objects and elements, during one transaction."""

    connection: Connection
    dataset: Dataset
    elements: Mapping[str, StoredElement]
    _known_objects: pl.DataFrame = field(default_factory=_NO_OBJECTS.clone)

    def ensure_objects(self, names: pl.Series) -> int:
        """Look up the objects `names`, create the missing ones, and return the number created."""
        if len(self._known_objects):
            names = names.to_frame("name").join(self._known_objects, on="name", how="anti")["name"]
        if not (uncached := sorted(list_distinct_values(names))):
            return 0
        request_context.record_object_access(uncached)
        existing = set(self._load_objects(uncached).to_list())
        if new_names := [name for name in uncached if name not in existing]:
            objects.insert_objects(
                self.connection, self.dataset.id, new_names, self.dataset.revision + 1
            )
            self._load_objects(new_names)
        return len(new_names)

    def get_object_ids(self, names: pl.Series) -> pl.Series:
        """Return each name's row id, or null if it has not been passed to `ensure_objects`."""
        joined = names.to_frame("name").join(
            self._known_objects, on="name", how="left", maintain_order="left"
        )
        return joined["id"].alias("object_id")

    def replace_names_with_ids(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Replace `element` (an Enum) and `object` by row ids. Drop rows of unstored elements."""
        stored_elements = map(self.elements.get, get_enum_categories(frame["element"]))
        ids = pl.Series(
            "element_id", [element and element.id for element in stored_elements], pl.Int64
        )
        id_columns = [
            ids.gather(frame["element"].to_physical()),
            self.get_object_ids(frame["object"]),
        ]
        frame = pl.DataFrame(
            [*id_columns, *(column for column in frame if column.name not in ("element", "object"))]
        )
        return frame.drop_nulls("element_id") if ids.has_nulls() else frame

    def _load_objects(self, names: list[str]) -> pl.Series:
        rows = objects.read_objects(self.connection, self.dataset.id, names)
        self._known_objects = self._known_objects.vstack(pl.DataFrame([rows["name"], rows["id"]]))
        return rows["name"]
