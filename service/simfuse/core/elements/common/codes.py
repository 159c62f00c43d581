"""Recognize ICD-9, ICD-10 and ATC codes, and expand each to its ancestors by prefix.

A term is a node of a hierarchy, such as `icd10:E11`. A code's path is its terms from the root down.
"""

import re
from collections.abc import Container, Iterable
from typing import Literal

CodeSystem = Literal["icd9", "icd10", "atc"]

# The system's name as FHIR ingestion, OMOP, MEDS and FHIR URLs write it before a code: `icd10cm:`,
# `ICD9CM/`, `DIAGNOSIS//ICD//10//`, `http://fhir.de/CodeSystem/bfarm/icd-10-gm|`.
_NAMED_CODE = re.compile(
    r"(?:.*[/|:])?(?:ICD[-_/ ]*(?P<version>9|10)[-_]?[A-Z]{0,4}|ATC)[/|:]+"
    r"(?P<code>[A-Z0-9][A-Z0-9.]{0,9})"
)
_VERSIONED_CODE = re.compile(r"(?P<version>9|10):(?P<code>[A-Z0-9.]+)")  # as in the MIMIC recipe
_SYSTEM_BY_VERSION: dict[str | None, CodeSystem] = {"9": "icd9", "10": "icd10", None: "atc"}
_CODE_PATTERNS: dict[CodeSystem, re.Pattern[str]] = {
    "icd9": re.compile(r"([0-9]{3}|V[0-9]{2})(\.?[0-9]{1,2})?|E[0-9]{3}(\.?[0-9])?"),
    "atc": re.compile(r"[ABCDGHJLMNPRSV][0-9]{2}([A-Z]([A-Z]([0-9]{2})?)?)?"),
    "icd10": re.compile(r"[A-Z][0-9][0-9AB](\.?[0-9A-Z]{1,4})?"),
}
_ICD10_PROCEDURE = re.compile(r"[0-9A-Z]{7}")
_HCPCS = re.compile(r"[A-Z][0-9]{4}")  # also the shape of a five-character ICD-10 code
_ATC_LEVEL_LENGTHS = (1, 3, 4, 5, 7)
_MIN_UNAMBIGUOUS_ATC_LENGTH = 5  # two letters follow the digits, as in no ICD code
_CATEGORY_LENGTH = 3
_MAX_CODE_LENGTH = 200  # longer values are free text, and are not searched


def infer_systems(codes: Iterable[str]) -> list[CodeSystem]:
    """Return the systems of an element's ambiguous codes, given all of its distinct codes.

    `B12` is an ICD-10 code among diagnoses and a word among vitamins, and `4019` may be ICD-9,
    RxNorm or anything else, so the codes without a system prefix are classified together.
    """
    bare_codes = [code.upper() for code in codes if not re.search("[:|/]", code)]
    numbers = [code for code in bare_codes if code.isdecimal()]
    systems: list[CodeSystem] = []
    # ICD-9 without dots: every number fits, and there are V codes, which HCPCS cannot have written.
    if (
        numbers
        and all(_CODE_PATTERNS["icd9"].fullmatch(number) for number in numbers)
        and any(re.fullmatch("V[0-9]{2,3}", code) for code in bare_codes)
    ):
        systems.append("icd9")
        bare_codes = [code for code in bare_codes if not _CODE_PATTERNS["icd9"].fullmatch(code)]
    bare_codes = [code for code in bare_codes if not _HCPCS.fullmatch(code)]
    for system in ("atc", "icd10"):
        matches = [code for code in bare_codes if _CODE_PATTERNS[system].fullmatch(code)]
        if system == "atc" and all(len(code) == _CATEGORY_LENGTH for code in matches):
            continue
        has_dotted_code = any(
            "." in code and not _CODE_PATTERNS["icd9"].fullmatch(code) for code in matches
        )
        if has_dotted_code or 2 * len(matches) > len(bare_codes):
            return [*systems, system]
    return systems


def get_code_path(
    code: str, systems: Iterable[CodeSystem], known_terms: Container[str] = ()
) -> list[str]:
    """Return the terms of `code` from its root to itself, or [] if it is in no hierarchy.

    An ambiguous code is read in the first of `systems` whose shape it has. Failing that, it is read
    in a system that has its three-character category among `known_terms`. Letter case is ignored.
    """
    if len(code) > _MAX_CODE_LENGTH:
        return []
    code = code.upper()
    if match := _NAMED_CODE.fullmatch(code):
        return _build_path(_SYSTEM_BY_VERSION[match["version"]], match["code"])
    if match := _VERSIONED_CODE.fullmatch(code):
        system, code = _SYSTEM_BY_VERSION[match["version"]], match["code"]
        is_procedure = system == "icd10" and _ICD10_PROCEDURE.fullmatch(code)
        return (
            _build_path(system, code)
            if is_procedure or _CODE_PATTERNS[system].fullmatch(code)
            else []
        )
    candidates = [system for system, pattern in _CODE_PATTERNS.items() if pattern.fullmatch(code)]
    if "atc" in candidates and len(code) >= _MIN_UNAMBIGUOUS_ATC_LENGTH:
        return _build_path("atc", code)
    for system in systems:
        if system in candidates:
            return _build_path(system, code)
    for system in candidates:
        if "." in code or f"{system}:{code[:_CATEGORY_LENGTH]}" in known_terms:
            return _build_path(system, code)
    return []


def _build_path(system: CodeSystem, code: str) -> list[str]:
    code = code.replace(".", "")
    lengths = _ATC_LEVEL_LENGTHS if system == "atc" else range(1, len(code))
    prefixes = [code[:length] for length in lengths if length < len(code)]
    return [f"{system}:{prefix}" for prefix in (*prefixes, code)]
