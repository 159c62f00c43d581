"""Search the audit trail."""

from operator import itemgetter

from pydantic import AwareDatetime, Field

from simfuse.core.utils.base_model import Model
from simfuse.services.context import Context
from simfuse.services.pagination import ItemPage, build_page, decode_cursor
from simfuse.store.control import audit
from simfuse.store.control.audit import Access, StoredEntry
from simfuse.store.control.keys import Key
from simfuse.store.ids import format_timestamp, get_id_timestamp


class AuditSearch(Model):
    """The query parameters of a search of the audit trail."""

    object: str | None = Field(default=None, description="Entries that name this object")
    whole: bool = Field(
        default=False,
        description="With `object`, also requests about a whole dataset, such as a matrix",
    )
    key: str | None = Field(default=None, description="A key's id, `admin` or `oidc:SUBJECT`")
    dataset: str | None = None
    access: Access | None = None
    refused: bool | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    limit: int = Field(default=100, ge=1, le=10_000)
    cursor: str | None = None


class AuditEntryResponse(StoredEntry):
    """An audit entry, with the time that its id encodes."""

    at: str


def search_audit_trail(
    context: Context, caller: Key, search: AuditSearch
) -> ItemPage[AuditEntryResponse]:
    """Return a page of entries, newest first. A search by object reveals no other object."""
    entry_filter = audit.EntryFilter(
        key=search.key,
        dataset=search.dataset,
        access=search.access,
        visible_datasets=caller.datasets,
        object_id=search.object,
        include_dataset_wide=search.whole,
        refused=search.refused,
        since=search.since,
        until=search.until,
        before_id=decode_cursor(search.cursor),
    )
    context.audit_buffer.flush()
    with context.database.control.connect() as connection:
        entries = audit.search_entries(connection, entry_filter, search.limit + 1)
    items = [_build_response(entry, search.object) for entry in entries]
    return build_page(items, search.limit, itemgetter("id"))


def _build_response(entry: StoredEntry, object_id: str | None) -> AuditEntryResponse:
    response: AuditEntryResponse = {**entry, "at": format_timestamp(get_id_timestamp(entry["id"]))}
    if object_id is not None:
        is_indexed = 0 < entry["object_count"] <= audit.MAX_INDEXED_OBJECTS
        response["objects"] = [object_id] if is_indexed else []
    return response
