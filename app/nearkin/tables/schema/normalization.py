"""Normalization of levels and column names, and the tokens that denote a missing value."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from nearkin.core.errors import InputError

# Both sets hold the output of `normalize_level`. "None" is in neither, because it is a valid level.
MISSING_KEYS = frozenset(
    {"", "?", "na", "n/a", "n.a", "nan", "nat", "<na>", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# The additional keys are valid levels of a category, but missing in a numeric column or an outcome.
UNKNOWN_KEYS = MISSING_KEYS | {"unknown", "unk", "not known", "missing", "not recorded", "not available", "pending"}
DASHES = frozenset({"-", "--", "–", "—"})

_INTEGER_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]0+")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_UNIT_IN_HEADER = re.compile(r"(.*[^\s_])[\s_]*[(\[（]([^()\[\]]{1,20})[)\]）]")
_SEPARATOR_DELETION_TABLE = str.maketrans("", "", " _-")
_UNNAMED_FIRST_COLUMN = ("", "unnamed:0")


def normalize_text(text: str) -> str:
    """Return `text` in NFKC form, case-folded, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def normalize_level(text: str) -> str:
    """Return the key that variants of one level share: `Male`, `male.` and ` MALE`, or `1` and `1.0`."""
    key = normalize_text(text).rstrip(".")
    return integer_match[1] if (integer_match := _INTEGER_WITH_DECIMALS.fullmatch(key)) else key


def resolve_level_spellings(
    counts: Mapping[str, int], missing_keys: frozenset[str]
) -> tuple[list[str], dict[str, str]]:
    """Return the levels in canonical order, and a mapping from each non-missing text to its level.

    A level is named by its most frequent spelling. Neither result depends on the order of `counts`.
    """
    keys = {text: normalize_level(text) for text in counts}
    if "+" not in keys.values():  # if "+" is a level, "-" means negative and not missing
        missing_keys |= DASHES
    spellings: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        if keys[text] not in missing_keys:
            spellings.setdefault(keys[text], text)
    sorted_keys = sorted(spellings, key=lambda key: (float(key) if _PLAIN_NUMBER.fullmatch(key) else float("inf"), key))
    levels = [spellings[key] for key in sorted_keys]
    return levels, {text: spellings[key] for text, key in keys.items() if key in spellings}


def split_label_and_unit(header: str) -> tuple[str, str | None]:
    """Split `serum_glucose (mg/dL)` into `serum glucose` and `mg/dL`. A legend such as `(1=male)` is not a unit."""
    label, unit = header, None
    match = _UNIT_IN_HEADER.fullmatch(header[:200])
    if match and match.end() == len(header) and "=" not in match[2] and not match[2].isdigit():
        label, unit = match[1], match[2].strip() or None
    return " ".join(label.replace("_", " ").split()) or header, unit


def format_value(value: object) -> str:
    """Return `value` in quotes, truncated to 60 characters, for an error message."""
    text = str(value)
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def format_value_list(values: Sequence[object], max_count: int = 10) -> str:
    """Return the first `max_count` values in quotes, and the count of the rest, for an error message."""
    suffix = f" and {len(values) - max_count:,} more" if len(values) > max_count else ""
    return ", ".join(map(format_value, values[:max_count])) + suffix


class ColumnNameResolver:
    """Resolves column names, ignoring case, spaces, hyphens and underscores."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys = {name: _normalize_name(name) for name in names}
        key_counts = Counter(self._keys.values())
        self._name_by_key = {key: name for name, key in self._keys.items() if key_counts[key] == 1}
        if "column 1" in self._keys:
            self._name_by_key = dict.fromkeys(_UNNAMED_FIRST_COLUMN, "column 1") | self._name_by_key

    def match_keys(self, input_keys: Iterable[str]) -> dict[str, str]:
        """Return a mapping from column name to input key. Raise `InputError` for an unknown or duplicate key."""
        key_by_name: dict[str, str] = {}
        for key in input_keys:
            if (first_key := key_by_name.setdefault(self.resolve_name(key), key)) != key:
                raise InputError(
                    f"{format_value(first_key)} and {format_value(key)} name the same column. Send only one."
                )
        return key_by_name

    def resolve_name(self, requested_name: str) -> str:
        """Return the column that `requested_name` matches, or raise `InputError` with suggestions."""
        if requested_name in self._keys:
            return requested_name
        key = _normalize_name(requested_name)
        if key in self._name_by_key:
            return self._name_by_key[key]
        close_matches = difflib.get_close_matches(key[:100], set(self._keys.values()), n=3)
        if names := [name for name, name_key in self._keys.items() if name_key in close_matches or key in name_key][:5]:
            hint = f"Did you mean {' or '.join(map(format_value, names))}?"
        else:
            hint = f"The columns are {format_value_list(list(self._keys), 12)}."
        raise InputError(f"There is no column {format_value(requested_name)}. {hint}")


def _normalize_name(name: str) -> str:
    return normalize_text(name).translate(_SEPARATOR_DELETION_TABLE)
