"""Models of the FHIR data types that are read. Keys without a field are ignored."""

import codecs
import html
import re
from base64 import b64decode
from calendar import monthrange
from datetime import date
from email.message import Message
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    StrictFloat,
)
from pydantic.alias_generators import to_camel

UCUM = "http://unitsofmeasure.org"
# Token prefixes by code system, in order of preference among a concept's codings.
SYSTEM_PREFIXES = {
    "http://loinc.org": "",
    "http://www.nlm.nih.gov/research/umls/rxnorm": "rxnorm:",
    "http://hl7.org/fhir/sid/cvx": "cvx:",
    "http://snomed.info/sct": "snomed:",
    "http://hl7.org/fhir/sid/icd-10-cm": "icd10cm:",
    "http://hl7.org/fhir/sid/icd-10": "icd10:",
    "http://hl7.org/fhir/sid/icd-9-cm": "icd9cm:",
    "http://www.whocc.no/atc": "atc:",
    "http://hl7.org/fhir/sid/ndc": "ndc:",
    "http://www.ama-assn.org/go/cpt": "cpt:",
}
_SYSTEM_RANKS = {system: rank for rank, system in enumerate(SYSTEM_PREFIXES)}
# Systems whose codes give the reason for a missing value.
_ABSENT_REASON_SYSTEMS = {
    "http://terminology.hl7.org/CodeSystem/data-absent-reason",
    "http://terminology.hl7.org/CodeSystem/v3-NullFlavor",
}
_DATE_TIME = re.compile(r"\d{4}(-\d\d(-\d\d(T\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?)?)?")
# One pass over any input, where `html.parser` raises on some and takes quadratic time on others.
_MARKUP = re.compile(
    r"<(script|style)\b.*?(?:</\1\s*>|\Z)|<!--.*?(?:-->|\Z)|<[a-z/!?][^<>]*>",
    re.DOTALL | re.IGNORECASE,
)
_FORBIDDEN_CHARSETS = ("idna", "punycode")  # Python codecs that take quadratic time


def _complete_to_first_day(text: str) -> str:
    """Validate a FHIR date, and complete a year or a month to its first day."""
    if not _DATE_TIME.fullmatch(text):
        raise ValueError(f"{text!r} is not a FHIR date, such as 2024-02-01T09:30:00+01:00")
    completed = text + "0000-01-01"[len(text) :]
    date.fromisoformat(completed[:10])
    return completed


def _complete_to_last_day(text: str) -> str:
    """Complete a year or a month to its last day, so that no time window includes later data."""
    completed = _complete_to_first_day(text)
    if completed == text:
        return text
    year, month = int(text[:4]), int(text[5:] or 12)
    return date(year, month, monthrange(year, month)[1]).isoformat()


DateTime = Annotated[str, AfterValidator(_complete_to_first_day)]
EventTime = Annotated[str, AfterValidator(_complete_to_last_day)]


def define_field(*paths: str) -> Any:
    """Define a field that is read from the first of the dotted `paths` that is present."""
    choices = (AliasPath(*path.split(".")) for path in paths)
    return Field(None, validation_alias=AliasChoices(*choices))


class FhirModel(BaseModel):
    """Base of the FHIR models. A field's name in camelCase is its FHIR key."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class Coding(FhirModel):
    """A code and its code system."""

    system: str = ""
    code: str = ""

    @property
    def token(self) -> str:
        """The code, prefixed by its system."""
        prefix = SYSTEM_PREFIXES.get(self.system, f"{self.system}|" if self.system else "code:")
        return prefix + self.code


class Concept(FhirModel):
    """A CodeableConcept."""

    coding: list[Coding] = Field(default_factory=list)
    text: str = ""

    @property
    def preferred_coding(self) -> Coding | None:
        """The coding of the best-ranked system. It does not depend on the order of `coding`."""
        candidates = [
            coding
            for coding in self.coding
            if coding.code and coding.system not in _ABSENT_REASON_SYSTEMS
        ]
        if len(candidates) > 1:
            candidates.sort(
                key=lambda item: (
                    _SYSTEM_RANKS.get(item.system, len(_SYSTEM_RANKS)),
                    item.system,
                    item.code,
                )
            )
        return candidates[0] if candidates else None

    @property
    def token(self) -> str | None:
        """The token of the preferred coding, or the normalized text if no coding has a code."""
        if preferred_coding := self.preferred_coding:
            return preferred_coding.token
        if any(coding.code for coding in self.coding) or not self.text.strip():
            return None
        return "text:" + " ".join(self.text.lower().split())


class Reference(FhirModel):
    """A reference to another resource."""

    reference: str = ""


class Quantity(FhirModel):
    """A measured amount, with an optional comparator."""

    value: StrictFloat | None = None
    comparator: str = Field("", pattern="^[<>]=?$")
    unit: str | None = None
    system: str = UCUM
    code: str | None = None

    @property
    def preferred_unit(self) -> str | None:
        """The UCUM code if there is one, else the display unit."""
        return (self.code if self.system == UCUM else None) or self.unit


class Attachment(FhirModel):
    """An Attachment, or a Binary resource, which has the same `contentType` and `data`."""

    content_type: str = "text/plain"
    data: str | None = None
    url: str = ""

    def decode_text(self) -> str | None:
        """Return plain text or HTML content as text, and None for any other content type."""
        header = Message()
        header["Content-Type"] = self.content_type
        media_type, charset = header.get_content_type(), header.get_content_charset("utf-8")
        is_html = media_type in ("text/html", "application/xhtml+xml")
        if self.data is None or not (is_html or media_type in ("text/plain", "text/markdown")):
            return None
        try:
            if codecs.lookup(charset).name in _FORBIDDEN_CHARSETS:
                raise LookupError
            text = b64decode("".join(self.data.split()), validate=True).decode(charset)
            text.encode()
        except ValueError, LookupError:
            raise ValueError(f"an attachment is not base64 of text in {charset}") from None
        return " ".join(html.unescape(_MARKUP.sub(" ", text)).split()) if is_html else text
