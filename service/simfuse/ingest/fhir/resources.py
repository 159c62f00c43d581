"""Models of the supported FHIR resource types, and the element values that each one gives."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, ClassVar, override

from pydantic import Field, StrictBool, StrictInt

from simfuse.core.parsing.canonical_values import EPOCH
from simfuse.core.parsing.identifiers import is_valid_name
from simfuse.ingest.batch import NO_MEDICATION
from simfuse.ingest.fhir.bundles import Entry
from simfuse.ingest.fhir.datatypes import (
    Attachment,
    Coding,
    Concept,
    DateTime,
    EventTime,
    FhirModel,
    Quantity,
    Reference,
    define_field,
)
from simfuse.ingest.records import RecordValue, SkippedValue

# The statuses of all the resource types that are read. Each has the same meaning in all of them.
VALID_STATUSES = frozenset(
    {"preliminary", "partial", "final", "amended", "corrected", "appended", "unknown"}
    | {"active", "in-progress", "on-hold", "completed", "stopped", "current", "superseded"}
    | {"unconfirmed", "provisional", "confirmed"}
    | {"arrived", "triaged", "onleave", "finished", "inactive"}
)
EXCLUDED_STATUSES = frozenset(
    {"entered-in-error", "cancelled", "refuted", "not-done", "not-taken", "declined"}
    | {"registered", "draft", "intended", "planned", "preparation", "differential"}
)
_MICROSECOND = timedelta(microseconds=1)


class UnreadableResourceError(Exception):
    """The resource cannot be interpreted, so the values of its earlier version stay stored."""


class Resource(FhirModel):
    """The identity and version of any resource."""

    id: str | None = None
    updated: DateTime | None = define_field("meta.lastUpdated")

    @property
    def version(self) -> int | None:
        """`meta.lastUpdated` in microseconds since the Unix epoch."""
        if self.updated is None:
            return None
        timestamp = datetime.fromisoformat(self.updated)
        return (
            (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)) - EPOCH
        ) // _MICROSECOND


class ClinicalResource(Resource):
    """A resource about one patient."""

    subject: Reference | None = define_field("subject", "patient")
    status: str | None = None
    doc_status: str | None = None
    verification_status: Concept | None = None
    modifier_extension: list[Any] = Field(default_factory=list)

    def get_patient_id(self, entry: Entry) -> str | None:
        """Return the id of the subject, or None if it is not a Patient with an id."""
        return entry.resolve_patient_id(self.subject.reference) if self.subject else None

    def get_exclusion_reason(self) -> str | None:
        """Return why the resource gives no values, or None. Raise `ValueError` for a bad status."""
        statuses = {self.status, self.doc_status}
        for coding in self.verification_status.coding if self.verification_status else ():
            # A concept may carry translations into local codes beside the standard one.
            if "hl7.org" in coding.system or not coding.system:
                statuses.add(coding.code)
        if other_statuses := set(filter(None, statuses)) - VALID_STATUSES:
            if unknown := other_statuses - EXCLUDED_STATUSES:
                raise ValueError(f"{min(unknown)!r} is not a status of FHIR R4")
            return f"status {min(other_statuses)}"
        # Such an extension may reverse the meaning, so the standard forbids ignoring it.
        return "modifier extension" if self.modifier_extension else None

    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        """Yield each value of the resource, or the reason why it is skipped."""
        raise NotImplementedError


class CodedResource(ClinicalResource):
    """A resource that adds one code to a set."""

    element: ClassVar[str]
    code: Concept | None = None
    time: EventTime | None = None

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        token = self.code.token if self.code else None
        yield (
            RecordValue(self.element, "set", token, time=self.time)
            if token
            else SkippedValue("no code")
        )


class Condition(CodedResource):
    """A diagnosis, stored in the set `conditions`."""

    element = "conditions"
    # An onset is often backdated to before the diagnosis was known.
    time: EventTime | None = define_field("recordedDate", "onsetDateTime", "onsetPeriod.start")


class AllergyIntolerance(Condition):
    """An allergy, stored in the set `allergies`."""

    element = "allergies"


class Procedure(CodedResource):
    """A procedure, stored in the set `procedures`."""

    element = "procedures"
    time: EventTime | None = define_field("performedDateTime", "performedPeriod.start")


class Immunization(CodedResource):
    """A vaccination, stored in the set `immunizations`."""

    element = "immunizations"
    code: Concept | None = define_field("vaccineCode")
    time: EventTime | None = define_field("occurrenceDateTime", "recorded")


class Encounter(ClinicalResource):
    """An encounter's class. Its end, reasons and discharge are not read: they are known later."""

    setting: Coding | None = define_field("class")
    # A partial date is completed to its first day, which is safe for an index date.
    time: DateTime | None = define_field("period.start")

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        code = self.setting.code if self.setting else ""
        yield (
            RecordValue("encounters", "set", code, time=self.time)
            if code
            else SkippedValue("no code")
        )


def _extract_note(
    attachments: list[Attachment], entry: Entry, time: str | None
) -> RecordValue | SkippedValue:
    """Extract the text of one document from its alternative formats. No URL is fetched."""
    attachments = [
        item if item.data else Attachment.model_validate(entry.resolve(item.url) or {})
        for item in attachments
    ]
    for attachment in sorted(
        attachments, key=lambda attachment: not attachment.content_type.startswith("text/plain")
    ):
        if (text := attachment.decode_text()) and not text.isspace():
            return RecordValue("notes", "text", text, time=time)
    return SkippedValue(
        "attachment is not text"
        if any(attachment.data for attachment in attachments)
        else "no text"
    )


class Content(FhirModel):
    """An item of `DocumentReference.content`."""

    attachment: Attachment


class DocumentReference(ClinicalResource):
    """A document, stored in the text element `notes`."""

    time: EventTime | None = define_field("date", "context.period.end", "context.period.start")
    content: list[Content] = Field(default_factory=list)

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        yield _extract_note([content.attachment for content in self.content], entry, self.time)


class DiagnosticReport(ClinicalResource):
    """A report and its conclusion, stored in the text element `notes`."""

    time: EventTime | None = define_field(
        "issued", "effectiveDateTime", "effectivePeriod.end", "effectivePeriod.start"
    )
    conclusion: str = ""
    presented_form: list[Attachment] = Field(default_factory=list)

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        report, conclusion = (
            _extract_note(self.presented_form, entry, self.time),
            self.conclusion.strip(),
        )
        if isinstance(report, RecordValue) or not conclusion:
            yield report
        if conclusion and not (isinstance(report, RecordValue) and conclusion in report.value):
            yield RecordValue("notes", "text", conclusion, time=self.time)


CAUSE_OF_DEATH = {"69453-9", "79378-6"}  # LOINC; an outcome, which must not enter a distance


class ObservationResult(FhirModel):
    """An Observation's own value, or that of one of its components."""

    code: Concept | None = None
    value_quantity: Quantity | None = None
    value_integer: StrictInt | None = None
    value_codeable_concept: Concept | None = None
    value_boolean: StrictBool | None = None
    value_string: str | None = None
    other_value: object = define_field(
        "valueRange", "valueRatio", "valueSampledData", "valueTime", "valueDateTime", "valuePeriod"
    )

    def extract_value(self, time: str | None) -> RecordValue | SkippedValue | None:
        """Return the value at `time`, the reason to skip it, or None if no value is present."""
        name = self.code.token if self.code else None
        quantity = self.value_quantity or Quantity()
        number = self.value_integer if quantity.value is None else quantity.value
        coded_value = self.value_codeable_concept.token if self.value_codeable_concept else None
        if self.value_boolean is not None:
            coded_value = "true" if self.value_boolean else "false"
        if number is None and coded_value is None:
            if self.value_string is not None:  # questionnaires put names and addresses there
                return SkippedValue("value is free text")
            return (
                None
                if self.other_value is None
                else SkippedValue("value is neither number nor code")
            )
        if name is None:
            return SkippedValue("no code")
        if coded_value is not None and name in CAUSE_OF_DEATH:
            return RecordValue("cause_of_death", "label", coded_value)
        if time is None:
            return SkippedValue("no time")
        if coded_value is not None:
            return RecordValue("observations", "structured", coded_value, name, time)
        return RecordValue(
            name, "series", f"{quantity.comparator}{number!r}", None, time, quantity.preferred_unit
        )


class Observation(ClinicalResource, ObservationResult):
    """A measurement, stored as a series point, or a coded value, stored in `observations`."""

    time: EventTime | None = define_field(
        "effectiveDateTime",
        "effectiveInstant",
        "effectivePeriod.start",
        "effectivePeriod.end",
        "issued",
    )
    component: list[ObservationResult] = Field(default_factory=list)

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        own_value = self.extract_value(self.time)
        if own_value or not self.component:  # a panel has no value of its own
            yield own_value or SkippedValue("no value")
        yield from (
            part.extract_value(self.time) or SkippedValue("no value") for part in self.component
        )


US_CORE = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-"


class Extension(FhirModel):
    """An extension, as US Core uses for race and ethnicity."""

    url: str = ""
    value_coding: Coding | None = None
    extension: list[Extension] = Field(default_factory=list)


class Patient(ClinicalResource):
    """Demographics, stored in the element `patient`, and the label `death`."""

    gender: str | None = None
    birth_date: DateTime | None = None
    marital_status: Concept | None = None
    deceased_boolean: StrictBool = False
    deceased_date_time: DateTime | None = None
    extension: list[Extension] = Field(default_factory=list)

    @override
    def get_patient_id(self, entry: Entry) -> str:
        if not self.id:
            raise ValueError("a Patient needs an id")
        return self.id

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue]:
        marital = self.marital_status.preferred_coding if self.marital_status else None
        fields = {
            "gender": None if self.gender == "unknown" else self.gender,
            "birthDate": self.birth_date,
            "maritalStatus": marital and f"code:{marital.code}",
            "race": self._get_omb_categories("race"),
            "ethnicity": self._get_omb_categories("ethnicity"),
        }
        yield from (
            RecordValue("patient", "structured", value, field)
            for field, value in fields.items()
            if value
        )
        is_deceased = self.deceased_boolean or self.deceased_date_time is not None
        yield RecordValue("death", "label", "true" if is_deceased else "false")

    def _get_omb_categories(self, name: str) -> str:
        parts = (
            part
            for extension in self.extension
            if extension.url == US_CORE + name
            for part in extension.extension
        )
        codings = (
            part.value_coding for part in parts if part.url == "ombCategory" and part.value_coding
        )
        known = (coding for coding in codings if Concept(coding=[coding]).preferred_coding)
        return " ".join(sorted(f"omb:{coding.code}" for coding in known))


class Medication(ClinicalResource):
    """A drug. It has no subject, and supplies its code to the resources that refer to it."""

    code: Concept | None = None

    @property
    def token(self) -> str:
        """The drug's code, or "" if it has none or is excluded."""
        token = (self.code and not self.get_exclusion_reason() and self.code.token) or ""
        if "\0" in token:
            raise ValueError("a code cannot contain the character NUL")
        return token


class MedicationUse(CodedResource):
    """A MedicationRequest, MedicationStatement, MedicationAdministration or MedicationDispense."""

    element = "medications"
    code: Concept | None = define_field("medicationCodeableConcept")
    medication_reference: Reference | None = None
    time: EventTime | None = define_field(
        "authoredOn",
        "effectiveDateTime",
        "effectivePeriod.start",
        "dateAsserted",
        "whenHandedOver",
        "whenPrepared",
    )
    do_not_perform: StrictBool = False
    intent: str | None = None

    @override
    def get_exclusion_reason(self) -> str | None:
        if self.do_not_perform or self.intent in ("proposal", "option"):
            return "medication not ordered"
        return super().get_exclusion_reason()

    @override
    def extract_values(self, entry: Entry) -> Iterator[RecordValue | SkippedValue]:
        if self.code or not self.medication_reference:
            yield from super().extract_values(entry)
            return
        reference = self.medication_reference.reference
        medication, link = entry.resolve(reference), entry.resolve_ref(reference, "Medication")
        link = link if is_valid_name(link) else None
        if medication is None and link is None:
            raise UnreadableResourceError(NO_MEDICATION)
        token = Medication.model_validate(medication or {}).token
        value = RecordValue(self.element, "set", token, time=self.time, link=link)
        yield value if token or link else SkippedValue("no code")


RESOURCE_MODELS: dict[str, type[ClinicalResource]] = {
    "Patient": Patient,
    "Observation": Observation,
    "Encounter": Encounter,
    "Condition": Condition,
    "AllergyIntolerance": AllergyIntolerance,
    "Procedure": Procedure,
    "Immunization": Immunization,
    "Medication": Medication,
    "MedicationRequest": MedicationUse,
    "MedicationStatement": MedicationUse,
    "MedicationAdministration": MedicationUse,
    "MedicationDispense": MedicationUse,
    "DocumentReference": DocumentReference,
    "DiagnosticReport": DiagnosticReport,
}
