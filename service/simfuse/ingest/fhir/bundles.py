"""Find the resources in a FHIR body, and resolve their references."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TextIO

import msgspec

from simfuse.errors import Invalid
from simfuse.ingest.json_parsing import JsonSyntaxError, check_document
from simfuse.limits import Limits

Json = dict[str, Any]

# The end of a literal reference, relative or absolute, with or without a version.
_LITERAL_REFERENCE = re.compile(r"(?:^|/)([A-Z][A-Za-z]+/[^/?#]+)(?:/_history/[^/]+)?$")
_URN = re.compile(r"urn:(?:uuid|oid):(.+)")
# Referenced resource types that a bulk export has on separate lines.
_SHARED_RESOURCE = re.compile(r'"resourceType"\s*:\s*"(Medication|Binary)"')


class Entry(NamedTuple):
    """One resource, or the `error` that explains why the entry has none."""

    line: int
    resource: Json
    targets: Mapping[str, Json]  # the resources that it can refer to, by fullUrl and by `Type/id`
    error: str | None = None
    is_deleted: bool = False

    def resolve(self, reference: str) -> Json | None:
        """Return the referenced resource if it is contained in this one or is among `targets`."""
        if reference.startswith("#"):
            contained = _filter_objects(self.resource.get("contained"))
            return next(
                (resource for resource in contained if resource.get("id") == reference[1:]), None
            )
        if not self.targets:
            return None
        return self.targets.get(reference) or self.targets.get(
            _parse_literal_reference(reference) or ""
        )

    def resolve_patient_id(self, reference: str) -> str | None:
        """Return the id of the referenced Patient, which need not be in this upload."""
        ref = self.resolve_ref(reference, "Patient")
        return ref and ref.removeprefix("Patient/")

    def resolve_ref(self, reference: str, resource_type: str) -> str | None:
        """Return the referenced `Type/id`, or None if its type is not `resource_type`."""
        if reference.startswith("#"):
            return None  # a contained resource has no identity of its own
        if target := self.resolve(reference):
            ref = get_resource_ref(target)
        elif urn := _URN.fullmatch(reference):
            ref = f"{resource_type}/{urn[1]}"
        else:
            ref = _parse_literal_reference(reference)
        return ref if ref and ref.startswith(f"{resource_type}/") else None


def get_resource_ref(resource: Json) -> str | None:
    """Return `Type/id`, which is the `ref` of all tuples from `resource`."""
    return f"{resource.get('resourceType')}/{resource['id']}" if resource.get("id") else None


def read_entries(text: TextIO, limits: Limits) -> Iterator[Entry]:
    """Yield every resource in `text`. NDJSON is parsed line by line, to bound memory."""
    first_lines = [line for _, line in islice(_read_lines(text, limits), 2)]
    if len(first_lines) < 2 or isinstance(_try_parse_json(first_lines[0], limits), JsonSyntaxError):
        text.seek(0)
        yield from _unpack_entries(
            _parse_document(text.read(limits.max_json_bytes + 1), limits), line=0, outer={}
        )
        return
    candidates = (
        _try_parse_json(line, limits)
        for _, line in _read_lines(text, limits)
        if _SHARED_RESOURCE.search(line)
    )
    shared = {
        key: resource
        for resource in _filter_objects(list(candidates))
        if (key := get_resource_ref(resource))
    }
    for line_number, line in _read_lines(text, limits):
        document = _try_parse_json(line, limits)
        if isinstance(document, JsonSyntaxError):
            yield Entry(
                line_number, {}, {}, f"not JSON at column {document.column}: {document.cause}"
            )
        else:
            yield from _unpack_entries(document, line=line_number, outer=shared)


def _read_lines(text: TextIO, limits: Limits) -> Iterator[tuple[int, str]]:
    """Yield the numbered non-blank lines, without the byte order marks of concatenated files."""
    text.seek(0)
    lines = iter(partial(text.readline, limits.max_json_bytes + 1), "")
    for line_number, raw_line in enumerate(lines, start=1):
        if (line := raw_line.lstrip("\ufeff")) and not line.isspace():
            yield line_number, line


def _try_parse_json(text: str, limits: Limits) -> Any:
    """Return the parsed document, or a `JsonSyntaxError`."""
    content = text.encode()
    check_document(content, limits)
    try:
        return msgspec.json.decode(content)
    except ValueError as error:
        return JsonSyntaxError.from_exception(error, content)


def _parse_document(text: str, limits: Limits) -> Any:
    document = _try_parse_json(text, limits)
    if isinstance(document, JsonSyntaxError):
        xml_hint = " It looks like XML; ask the FHIR server for JSON." * text.lstrip().startswith(
            "<"
        )
        raise Invalid(
            f"The body is neither JSON nor NDJSON: line {document.line}, "
            f"column {document.column}: {document.cause}.{xml_hint}"
        )
    if isinstance(document, list):
        return {
            "resourceType": "Bundle",
            "entry": [{"resource": resource} for resource in document],
        }
    return document


def _unpack_entries(
    document: Any, *, line: int, outer: MutableMapping[str, Json]
) -> Iterator[Entry]:
    """Yield a document's entries. `line` is 0 outside NDJSON, where Bundle entries are numbered."""
    if not isinstance(document, dict) or not isinstance(document.get("resourceType"), str):
        yield Entry(line or 1, {}, {}, error="not a FHIR resource: it has no resourceType")
        return
    if document["resourceType"] != "Bundle":
        yield Entry(line or 1, document, outer)
        return
    entries = document.get("entry", [])
    if entries != _filter_objects(entries):
        yield Entry(line or 1, {}, {}, error="a Bundle needs a list of entries")
        return
    targets = ChainMap(_index_resources(entries), outer) if outer else _index_resources(entries)
    numbered = list(enumerate(entries, start=1))
    # A history lists the newest version first, and here the last one wins.
    for number, entry in reversed(numbered) if document.get("type") == "history" else numbered:
        if deletion := _build_deletion_stub(entry):
            yield Entry(line or number, deletion, {}, is_deleted=True)
        elif "resource" in entry:
            yield from _unpack_entries(entry["resource"], line=line or number, outer=targets)


def _index_resources(entries: list[Json]) -> dict[str, Json]:
    index = {}
    for entry in entries:
        resource, url = entry.get("resource"), str(entry.get("fullUrl", ""))
        if not isinstance(resource, dict):
            continue
        if not resource.get("id"):  # a transaction may name a new resource by its fullUrl alone
            urn = _URN.fullmatch(url)
            resource["id"] = (
                urn[1] if urn else (_parse_literal_reference(url) or "").partition("/")[2] or None
            )
        index[url] = index[get_resource_ref(resource) or ""] = resource
    index.pop("", None)
    return index


def _build_deletion_stub(entry: Json) -> Json | None:
    """Return a stub of the resource that `entry` deletes, or None if it is not a DELETE."""
    request, response = entry.get("request"), entry.get("response")
    if not isinstance(request, dict) or request.get("method") != "DELETE":
        return None
    resource_type, _, id_ = (_parse_literal_reference(str(request.get("url"))) or "").partition("/")
    last_modified = response.get("lastModified") if isinstance(response, dict) else None
    return {"resourceType": resource_type, "id": id_, "meta": {"lastUpdated": last_modified}}


def _parse_literal_reference(reference: str) -> str | None:
    match = None if "?" in reference else _LITERAL_REFERENCE.search(reference)
    return match[1] if match else None


def _filter_objects(items: Any) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
