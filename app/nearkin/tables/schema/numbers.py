"""Parsing of numbers with decimal and thousands separators, bounds and units."""

import math
import re
import unicodedata
from typing import Literal

from nearkin.tables.schema.normalization import DASHES, UNKNOWN_KEYS, normalize_level

DecimalMark = Literal[".", ","]
DECIMAL_MARKS: tuple[DecimalMark, ...] = (".", ",")

_NOT_MEASURED_KEYS = UNKNOWN_KEYS | DASHES | {"nd", "n.d", "not done", "not measured", "not tested"}
_BOUND_PATTERN = re.compile(r"(?:[<>]=?|[≤≥]) ?(.+)|(.+)\+")
_THOUSANDS_MARKS = {".": ", '’", ",": ". '’"}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, separators in _THOUSANDS_MARKS.items()
}
_TRANSLATION_TABLES = {mark: str.maketrans(mark, ".", separators) for mark, separators in _THOUSANDS_MARKS.items()}
_UNIT_PATTERN = r"%|°\w?|(?!st$|nd$|rd$|th$)[^\W\d]{2}[\w/]*|(?<= )[^\W\d][\w/]*"  # excludes suffixes as in 3a or 4th
_NUMBER_WITH_UNIT_PATTERN = re.compile(rf"([-+<>]?[\d.,]*\d) ?({_UNIT_PATTERN})|([$€£]) ?([\d.,]*\d)")


def parse_number(text: str, mark: DecimalMark) -> float | None:
    """Return the finite number in `text` with the decimal mark `mark`, or None. The bounds `<5` and `5+` return 5."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", re.sub("[²³¹⁰-⁹]", "^", text)).replace("−", "-")
    if bound := _BOUND_PATTERN.fullmatch(text):
        text = bound[1] or bound[2]
    if not _NUMBER_PATTERNS[mark].fullmatch(text):
        return None
    number = float(text.translate(_TRANSLATION_TABLES[mark]))
    return number if math.isfinite(number) else None


def parse_number_by_mark(text: str) -> dict[DecimalMark, float]:
    """Return the value of `text` under each decimal mark with which it parses."""
    return {mark: number for mark in DECIMAL_MARKS if (number := parse_number(text, mark)) is not None}


def is_number(text: str) -> bool:
    """Return whether `text` parses as a number with either decimal mark."""
    return any(parse_number(text, mark) is not None for mark in DECIMAL_MARKS)


def is_bound(text: str) -> bool:
    """Return whether `text` has the form of a censored value, such as `<5`, `≥5` or `5+`."""
    return _BOUND_PATTERN.fullmatch(text) is not None


def get_bound_offset(text: str) -> int:
    """Return the offset (-1, 0 or 1) of a strict bound in an integer column, where `> 89` means at least 90."""
    return 0 if text[1:2] == "=" else {">": 1, "<": -1}.get(text[:1], 0)


def is_not_measured(text: str) -> bool:
    """Return whether `text` denotes a missing value in a column of numbers or dates."""
    return normalize_level(text) in _NOT_MEASURED_KEYS


def split_unit(text: str) -> tuple[str, str | None]:
    """Split `72 kg` into `72` and `kg`. Return `(text, None)` if `text` has no unit."""
    if match := _NUMBER_WITH_UNIT_PATTERN.fullmatch(text):
        return match[1] or match[4], match[2] or match[3]
    return text, None


def build_decimal_mark_pattern(mark: DecimalMark) -> str:
    """Return a regex for cells that are numbers only with the decimal mark `mark`: `12,5`, but not `1,234`."""
    thousands_mark = "," if mark == "." else "."
    return (
        rf"^[-+]?(?:\d*[{mark}](?:\d{{1,2}}|\d{{4,}})|(?:0|\d{{4,}})[{mark}]\d+"
        rf"|\d{{1,3}}(?:[{thousands_mark}\s]\d{{3}})+[{mark}]\d+|\d{{1,3}}(?:[{thousands_mark}]\d{{3}}){{2,}})$"
    )
