"""Heuristics on headers and values that detect identifiers, free text and post-outcome columns."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.tables.schema.limits import MAX_COLUMNS
from nearkin.tables.schema.normalization import DASHES, UNKNOWN_KEYS, normalize_text, split_label_and_unit

IDENTIFIER_REASON = "looks like an identifier"
NAME_REASON = "looks like a name or contact detail"
ROW_COUNTER_REASON = "looks like a row counter"
NOTES_REASON = "looks like free text"
FREE_TEXT_REASON = "looks like an identifier, a name or free text"

_PERSON_PATTERN = "patient|pat|pt|subject|subj|participant|person|member|client"
_RECORD_PATTERN = (
    f"{_PERSON_PATTERN}|record|case|chart|file|hospital|hosp|account|acct|encounter|visit|admission|stay|episode|sample"
    "|specimen|accession|study|serial|insurance|registry|registration|row|line|seq|sequence|unique"
)
_NUMBER_PATTERN = "id|identifier|number|num|nbr|no|nr|#"
_NAME_HEADER = re.compile(
    rf"(({_PERSON_PATTERN}|doctor|physician|surgeon|nurse|mother|father) ?s? ?)?"
    r"(((first|last|middle|full|given|family|maiden|sur|fore|f|l) ?)?name|initials)"
    r"|(vor|nach)name|nom|pr[eé]nom|nombre|apellidos?"
    rf"|(({_PERSON_PATTERN}|home|street|contact) ?)?((e ?mail|(tele|cell ?|mobile ?)?phone)( ?(address"
    rf"|{_NUMBER_PATTERN}))?|address)"
)
_PERSONAL_NUMBER_HEADER = re.compile(
    rf"(.* )?(mrn|ssn|uuid|guid)( ({_NUMBER_PATTERN}))?|({_PERSON_PATTERN}|nhs|medical record"
    rf"|social security|passport) ?({_NUMBER_PATTERN})"
)
_JOINED_ID = rf"({_RECORD_PATTERN}|ward|site|clinic|provider)+p?id|patient\w*id"  # but not lipid or linezolid
_RECORD_HEADER = re.compile(rf"(.* )?id|id .*|{_JOINED_ID}|(.* )?({_RECORD_PATTERN}) ?({_NUMBER_PATTERN}|code|key)")
_BARE_RECORD_HEADER = re.compile(r"patient|subject|participant|record|case|row|index|obs|nr|#|(column|unnamed) [01]")
_CODE_HEADER = re.compile(rf".* (id|code)|{_JOINED_ID}|zip|(zip|post) ?code")
_NOTES_HEADER = re.compile(r"(.* )?(notes?|comments?|remarks?)|free ?text")
_PERSON_HEADER = re.compile(
    rf"patient|subject|participant|person|({_PERSON_PATTERN}|unique ?p) ?({_NUMBER_PATTERN}|code|key)"
)
_DURATION_PATTERN = "time|days?|weeks?|months?|years?|period|duration"
_FOLLOW_UP_HEADER = re.compile(
    rf"(d ?|fu ?|surv |os |pfs |dfs |rfs |event )?time|(follow ?up|fu|(overall )?survival|os|pfs|dfs"
    rf"|rfs) ?({_DURATION_PATTERN})"
    rf"|({_DURATION_PATTERN}) (to|until) (death|event|outcome|last follow ?up)"
    rf"|({_DURATION_PATTERN}) of follow ?up|follow ?up"
)
_DEATH_HEADER = re.compile(
    r"(is )?(death|dead|died|deceased|expired)( (event|flag|date|time))?|vital status|(date|cause) of death|dod"
)
_FOLLOW_UP_LEVEL = re.compile(r"\b(dead|died|deceased|expired|follow.?up)\b")
_POST_OUTCOME_HEADER = re.compile(r"(.* )?(s?los|length of stay|discharge|charges|costs?|tot\w?cst|autopsy)( .*)?")
_CAMEL_CASE_BOUNDARY, _WORD = re.compile(r"(?<=[a-z])(?=[A-Z])"), re.compile(r"[^\W_]+|#")
_DATE_HEADER = re.compile(r"(.* )?(date|dob|datum|birthdate)( .*)?")


@lru_cache(maxsize=MAX_COLUMNS)
def _normalize_header(header: str) -> str:
    """Return `header` as lowercase words: `patient id` for `PatientID`, `patient_id` and `Patient.Id`."""
    spaced_header = _CAMEL_CASE_BOUNDARY.sub(" ", header[:200])
    return " ".join(_WORD.findall(normalize_text(spaced_header)))


def is_code_column(header: str, texts: pl.Series) -> bool:
    """Return whether `header` marks the column's numbers as categorical codes, as `admission_type_id` does."""
    words = _normalize_header(header)
    return _CODE_HEADER.fullmatch(words) is not None and not (words.endswith("id") and _has_fractions(texts))


def is_date_header(header: str) -> bool:
    """Return whether `header` has a word such as `date` or `dob`."""
    return _DATE_HEADER.fullmatch(_normalize_header(header)) is not None


def is_row_id_header(header: str) -> bool:
    """Return whether `header` names a person's or a record's id, such as `MRN` or `encounter_id`."""
    words = _normalize_header(header)
    return bool(_PERSONAL_NUMBER_HEADER.fullmatch(words) or _RECORD_HEADER.fullmatch(words))


def is_person_id_header(header: str) -> bool:
    """Return whether `header` names a person's id, such as `MRN` or `patient_nbr`."""
    words = _normalize_header(header)
    return bool(_PERSONAL_NUMBER_HEADER.fullmatch(words) or _PERSON_HEADER.fullmatch(words))


def is_person_id_column(header: str, texts: pl.Series) -> bool:
    """Return whether a column that passes `is_person_id_header` holds person ids, some of them repeated."""
    header_match = _PERSONAL_NUMBER_HEADER.fullmatch(_normalize_header(header))
    person_ids = texts.filter(~texts.str.to_lowercase().is_in(list(UNKNOWN_KEYS | DASHES)))
    return (3 if header_match else 10) <= person_ids.n_unique() < len(person_ids) and not _has_fractions(person_ids)


def classify_follow_up_header(header: str) -> str | None:
    """Return a description if `header` names follow-up time or death, and otherwise None."""
    words = _normalize_header(header)
    if _FOLLOW_UP_HEADER.fullmatch(words):
        return "follow-up time"
    return "a record of death" if _DEATH_HEADER.fullmatch(words) else None


def has_follow_up_levels(levels: Iterable[str]) -> bool:
    """Return whether any of `levels` mentions death or follow-up."""
    return any(_FOLLOW_UP_LEVEL.search(normalize_text(level)) for level in levels)


def is_post_outcome_column(header: str) -> bool:
    """Return whether `header` suggests a value that is known only at the end of a stay or of follow-up."""
    return bool(classify_follow_up_header(header) or _POST_OUTCOME_HEADER.fullmatch(_normalize_header(header)))


def detect_identifier_by_header(header: str, texts: pl.Series) -> str | None:
    """Return the exclusion reason that `header` implies, or None. A weak match also needs mostly unique values."""
    words = _normalize_header(header)
    if _NAME_HEADER.fullmatch(words):
        return NAME_REASON
    if _PERSONAL_NUMBER_HEADER.fullmatch(words) or words in ("file name", "filename"):
        return IDENTIFIER_REASON
    if _NOTES_HEADER.fullmatch(words) and texts.str.contains(r"\w \w").any():
        return NOTES_REASON
    min_unique_fraction = (
        0.5 if _RECORD_HEADER.fullmatch(words) else 0.9 if _BARE_RECORD_HEADER.fullmatch(words) else None
    )
    if min_unique_fraction is None or _has_fractions(texts):
        return None
    return IDENTIFIER_REASON if texts.drop_nulls().n_unique() > max(2, min_unique_fraction * texts.count()) else None


def _has_fractions(texts: pl.Series) -> bool:
    return bool(texts.str.contains(r"^-?\d*[.,]\d*[1-9]\d*$").any())


def detect_identifier_by_numbers(header: str, sorted_numbers: NDArray[np.float64], texts: pl.Series) -> str | None:
    """Return an exclusion reason if `sorted_numbers` are a row counter or record numbers, or None."""
    value_count = len(sorted_numbers)
    if (
        value_count < 10
        or sorted_numbers[0] < 0
        or (sorted_numbers[1:] == sorted_numbers[:-1]).any()
        or (sorted_numbers % 1).any()
    ):
        return None
    if split_label_and_unit(header)[1] or "age" in _normalize_header(header).split():
        return None
    if sorted_numbers[0] <= 1 and sorted_numbers[-1] - sorted_numbers[0] == value_count - 1:
        return ROW_COUNTER_REASON
    # Birthday problem: integer measurements this dense have no collision with probability below e^-20.
    interquartile_values = sorted_numbers[value_count // 4 : -(value_count // 4)]
    if len(interquartile_values) ** 2 / (2 * (interquartile_values[-1] - interquartile_values[0])) > 20:
        return IDENTIFIER_REASON
    lengths = texts.str.len_chars()
    if lengths.min() == lengths.max() and (sorted_numbers[0] >= 1e8 or texts.str.contains(r"^0\d{4}").any()):
        return IDENTIFIER_REASON
    return None


def detect_identifier_by_levels(counts: Mapping[str, int], patient_count: int) -> str | None:
    """Return an exclusion reason if the level `counts` indicate identifiers or free text, or None."""
    non_missing_count = sum(counts.values())
    is_mostly_unique = (len(counts) == non_missing_count > 0 and patient_count >= 6) or len(counts) > max(
        20, non_missing_count / 2
    )
    is_prose = len(counts) > 20 and sum(map(len, counts)) > 80 * len(counts)
    return FREE_TEXT_REASON if is_mostly_unique or is_prose else None
