"""Parsing of dates in common written formats. The time of day is discarded."""

import re
from datetime import date, timedelta
from typing import Literal

from nearkin.tables.schema.normalization import normalize_text

DateOrder = Literal["day first", "month first"]
DATE_ORDERS: tuple[DateOrder, ...] = ("day first", "month first")

TIME_OF_DAY_PATTERN = (
    r"(?i)(\d)(?:,? |t|:)\d{1,2}:\d{2}(?::\d{2}(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|[-+]\d{2}:?(?:\d{2})?))?$"
)

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3], name[:4])
}
_YEAR_PATTERN = r"(?P<year>\d{4}|\d{2})"
_UNAMBIGUOUS_FORMATS = [
    r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})",
    r"(?P<year>(?:19|20)\d{2})-(?P<month>\d{2})",
    rf"(?P<day>\d{{1,2}})(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>[a-z]{{3,9}})\.?,?[-/ ]?{_YEAR_PATTERN}",
    rf"(?P<month>[a-z]{{3,9}})\.?[- ](?P<day>\d{{1,2}})(?:st|nd|rd|th)?,?[- ]{_YEAR_PATTERN}",
]
_FORMATS = {
    "day first": [
        *_UNAMBIGUOUS_FORMATS,
        rf"(?P<day>\d{{1,2}})(?:[-/]|\. ?)(?P<month>\d{{1,2}})(?:[-/]|\. ?){_YEAR_PATTERN}",
    ],
    "month first": [
        *_UNAMBIGUOUS_FORMATS,
        rf"(?P<month>\d{{1,2}})[-/](?P<day>\d{{1,2}})[-/]{_YEAR_PATTERN}",
        # Dates separated by points are always day first.
        rf"(?P<day>\d{{1,2}})\. ?(?P<month>\d{{1,2}})\. ?{_YEAR_PATTERN}",
    ],
}
_PATTERNS = {order: [re.compile(form) for form in forms] for order, forms in _FORMATS.items()}
_EPOCH = date(1970, 1, 1)
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def parse_date(text: str, order: DateOrder) -> date | None:
    """Return the date in `text`, or None. `order` applies only to ambiguous formats such as 01/02/2024.

    A two-digit year is the latest matching year that is not after next year.
    """
    text = re.sub(TIME_OF_DAY_PATTERN, r"\1", normalize_text(text))
    for pattern in _PATTERNS[order]:
        if match := pattern.fullmatch(text):
            year, month = int(match["year"]), match["month"]
            if len(match["year"]) == 2:
                max_year = date.today().year + 1
                year = max_year - (max_year - year) % 100
            day = int(match.groupdict().get("day", 1))
            return _build_date(year, int(month) if month.isdecimal() else _MONTHS.get(month, 0), day)
    return None


def parse_date_number(text: str) -> date | None:
    """Return the date in YYYYMMDD text or a spreadsheet serial number, or None. Use only for known date columns."""
    if match := re.fullmatch(r"((?:19|20|21)\d{2})(\d{2})(\d{2})(?:\.0+)?", text):
        return _build_date(int(match[1]), int(match[2]), int(match[3]))
    if match := re.fullmatch(r"([1-6]\d{4})(?:[.,]\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(days=int(match[1]))
    return None


def to_epoch_days(day: date) -> int:
    """Return the days since 1970-01-01, the numeric unit of date columns."""
    return (day - _EPOCH).days


def convert_days_to_date(days: float) -> date:
    """Return the inverse of `to_epoch_days`, clamped to the years 1 to 9999."""
    return _EPOCH + timedelta(days=min(max(days, to_epoch_days(date.min)), to_epoch_days(date.max)))


def _build_date(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None
