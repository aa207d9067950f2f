"""Inference of a record layout from file names and first rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from nearkin.events.readers import eicu, meds, omop
from nearkin.events.readers.cells import TimeUnit
from nearkin.events.readers.extraction import SourceFile
from nearkin.events.readers.kinds import get_canonical_kind
from nearkin.events.readers.layout import FileMapping, RecordLayout, RecordStandard
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import normalize_text
from nearkin.tables.schema.numbers import is_number

# Each pattern must match a whole header, reduced to its letters and digits. Earlier patterns take precedence.
_PATIENT_PATTERNS = [r"(patient|person|subject|pat|pt|member|participant)(id|number|num|nbr|no|key)?|mrn|pid", r"\w*id"]
_TIME_PATTERNS = [
    r"(event|start|chart)?(date|time|datetime|timestamp|offset|when|day|days|hours|minutes|datum)|start",
    r"\w*start\w*",
    r"\w*(date|time|offset|days?|hours?|minutes?|mins?)\w*",
]
_CODE_PATTERNS = [
    r"(event|item|concept)?code|event|item|itemid|concept|conceptid",
    r"(?!zip|post)\w*code|icd\w*|atc|ndc|loinc|cpt|snomed|rxnorm",
    r"(drug|medication|diagnosis|procedure|test|lab|treatment)(name|string)?",
]
_KIND_PATTERNS = [r"(event|code|record)?(kind|type|domain|category)"]
_NAME_PATTERNS = [r"(code|event|item|concept|drug|test|lab|long|short)?(name|label|description|title)"]
_VALUE_PATTERNS = [r"(numeric|result|lab)?value(num|asnumber)?|(lab)?result"]
_UNIT_PATTERNS = [r"(value|result)?(units?|uom)"]
_BIRTH_PATTERNS = [r"(dateof)?birth(date|day|datetime)?|dob|born", r"birthyear|yearofbirth|yob"]
_DEATH_PATTERNS = [r"(dateofdeath|death(date|time|datetime|offset)|dod)"]
_GROUP_PATTERNS = [r"group(id|code)?|hcc\w{0,3}|ccs\w{0,3}|class|category|parent|phecode"]
_GROUP_NAME_PATTERNS = [r"(group|hcc|ccs|class|category|parent|phecode)(name|label|description|title)"]
_TIME_UNIT_PATTERNS: dict[TimeUnit, str] = {
    "seconds": "sec",
    "minutes": "min|offset",
    "hours": "hour|hrs",
    "days": "day",
}


def detect_layout(
    sources: Sequence[SourceFile], heads: Mapping[str, Table], previous_layout: RecordLayout | None = None
) -> RecordLayout:
    """Return the inferred layout of `sources`.

    `heads` has the first rows of each readable file, by name. The time unit and compatible file mappings of
    `previous_layout` take precedence over inference.
    """
    readable_sources = [source for source in sources if source.name in heads]
    standard: RecordStandard = "tables"
    mappings: dict[str, FileMapping] = {}
    mappings_by_standard: dict[RecordStandard, list[FileMapping]] = {
        "omop": omop.detect_file_mappings(readable_sources, heads),
        "meds": meds.detect_file_mappings(readable_sources, heads),
        "eicu": eicu.detect_file_mappings(readable_sources, heads),
    }
    for name, detected_mappings in mappings_by_standard.items():
        if detected_mappings and not mappings:
            standard, mappings = name, {mapping.file: mapping for mapping in detected_mappings}
    header_counts = Counter(_normalize_header(header) for head in heads.values() for header in head.cells.columns)
    for source in readable_sources:
        if source.name not in mappings:
            mappings[source.name] = infer_file_mapping(source, heads[source.name], header_counts)
        if previous_layout and (
            previous_mapping := _find_previous_mapping(source, heads[source.name], previous_layout)
        ):
            mappings[source.name] = previous_mapping
    files = [mappings.get(source.name) or FileMapping(file=source.name, role="ignore") for source in sources]
    return RecordLayout(
        standard=standard,
        clock=previous_layout.clock if previous_layout else infer_time_unit(files, heads),
        files=files,
    )


def _find_previous_mapping(source: SourceFile, head: Table, previous_layout: RecordLayout) -> FileMapping | None:
    """Return the previous mapping that fits the columns of `head`: by file stem, or else the only such
    event mapping.
    """
    headers = set(map(_normalize_header, head.cells.columns))
    compatible_mappings = [
        mapping
        for mapping in previous_layout.files
        if headers.issuperset(map(_normalize_header, mapping.list_columns()))
    ]
    stem_matches = [
        mapping for mapping in compatible_mappings if SourceFile(mapping.file, source.path).stem == source.stem
    ]
    candidates = stem_matches[:1] or [mapping for mapping in compatible_mappings if mapping.role == "events"]
    return candidates[0].model_copy(update={"file": source.name}) if len(candidates) == 1 else None


def infer_file_mapping(source: SourceFile, head: Table, header_counts: Mapping[str, int]) -> FileMapping:
    """Infer the role and columns of a file that belongs to no standard.

    `header_counts` is the number of files with each normalized header. The most frequent id header is the patient id.
    """
    unassigned = sorted(head.cells.columns, key=lambda header: -header_counts.get(_normalize_header(header), 0))
    patient = _pop_matching_header(
        [header for header in unassigned if not re.fullmatch(_CODE_PATTERNS[0], _normalize_header(header))],
        _PATIENT_PATTERNS,
    )
    unassigned = [header for header in head.cells.columns if header != patient]
    if patient is None:
        return _infer_code_mapping(source, unassigned)
    birth, death = _pop_matching_header(unassigned, _BIRTH_PATTERNS), _pop_matching_header(unassigned, _DEATH_PATTERNS)
    event_mapping = infer_event_mapping(source, unassigned, patient)
    has_unique_ids = head.get_column(patient).n_unique() == len(head.cells)
    has_patient_hints = (
        birth
        or any(re.match("index|outcome", _normalize_header(header)) for header in unassigned)
        or re.search("patient|person|subject|cohort|demograph|label", source.stem)
    )
    if has_unique_ids and (event_mapping is None or (has_patient_hints and "event" not in source.stem)):
        return FileMapping(file=source.name, role="patients", patient=patient, birth=birth, death=death)
    return event_mapping or FileMapping(file=source.name, role="ignore", patient=patient)


def infer_event_mapping(source: SourceFile, headers: Sequence[str], patient: str) -> FileMapping | None:
    """Return an event mapping for `headers`, or None if they lack a time column or both a code and a name column."""
    unassigned = [header for header in headers if header != patient]
    time, code, name = (
        _pop_matching_header(unassigned, _TIME_PATTERNS),
        _pop_matching_header(unassigned, _CODE_PATTERNS),
        _pop_matching_header(unassigned, _NAME_PATTERNS),
    )
    if time is None or (code or name) is None:
        return None
    kind_column = _pop_matching_header(unassigned, _KIND_PATTERNS)
    return FileMapping(
        file=source.name,
        role="events",
        kind=None
        if kind_column
        else get_canonical_kind(source.stem) or get_canonical_kind(code or "") or _convert_stem_to_kind(source.stem),
        patient=patient,
        time=time,
        kind_column=kind_column,
        code=code or name,
        name=name,
        value=_pop_matching_header(unassigned, _VALUE_PATTERNS),
        unit=_pop_matching_header(unassigned, _UNIT_PATTERNS),
    )


def find_patient_column(headers: Sequence[str]) -> str | None:
    """Return the header that best matches a patient id, or None."""
    return _pop_matching_header(list(headers), _PATIENT_PATTERNS)


def find_birth_death_columns(headers: Sequence[str]) -> dict[str, str | None]:
    """Return the matching header, or None, under the keys `birth` and `death`."""
    return {
        "birth": _pop_matching_header(list(headers), _BIRTH_PATTERNS),
        "death": _pop_matching_header(list(headers), _DEATH_PATTERNS),
    }


def _infer_code_mapping(source: SourceFile, unassigned: list[str]) -> FileMapping:
    group_name, group = (
        _pop_matching_header(unassigned, _GROUP_NAME_PATTERNS),
        _pop_matching_header(unassigned, _GROUP_PATTERNS),
    )
    code, name = _pop_matching_header(unassigned, _CODE_PATTERNS), _pop_matching_header(unassigned, _NAME_PATTERNS)
    is_usable = code and (name or group or group_name)
    return FileMapping(
        file=source.name,
        role="codes" if is_usable else "ignore",
        kind=get_canonical_kind(source.stem) or get_canonical_kind(code or ""),
        code=code,
        name=name,
        kind_column=_pop_matching_header(unassigned, _KIND_PATTERNS),
        group=group,
        group_name=group_name,
    )


def infer_time_unit(files: Sequence[FileMapping], heads: Mapping[str, Table]) -> TimeUnit:
    """Return the offset unit that the header of a numeric event time column names, or else `dates`."""
    for mapping in files:
        if (
            mapping.role == "events"
            and mapping.time
            and all(map(is_number, heads[mapping.file].get_column(mapping.time).drop_nulls()[:50]))
        ):
            for time_unit, pattern in _TIME_UNIT_PATTERNS.items():
                if re.search(pattern, normalize_text(mapping.time).replace("admi", "")):
                    return time_unit
    return "dates"


def _convert_stem_to_kind(stem: str) -> str:
    return re.sub(r"[\W\d_]+", " ", stem).strip().removesuffix("s")[:40] or "event"


def _normalize_header(header: str) -> str:
    return re.sub(r"[\W_]", "", normalize_text(header))


def _pop_matching_header(unassigned: list[str], patterns: Sequence[str]) -> str | None:
    """Remove from `unassigned` and return the first header that matches the earliest pattern, or return None."""
    for pattern in patterns:
        for header in unassigned:
            if re.fullmatch(pattern, _normalize_header(header)):
                unassigned.remove(header)
                return header
    return None
