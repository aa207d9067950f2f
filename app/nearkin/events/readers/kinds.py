"""Event kinds. A kind keeps its uploaded name, and common synonyms map to a canonical kind."""

import re

DEATH_KIND = "death"
DEFAULT_KIND = "event"

_KIND_PATTERNS = {
    "diagnosis": r"diagnos[ie]s|\bdiag\b|\bdx\b|condition|problem|\bicd",
    "drug": r"drug|medication|medicine|\bmeds?\b|prescri|\brx\b|infusion",
    "procedure": r"procedure|\bprocs?\b|\bpx\b|surger|operation",
    "measurement": r"measure|\blabs?\b|laborator|vital|\btests?\b",
}


def get_canonical_kind(text: str) -> str | None:
    """Return the canonical kind for a kind or file name, or None: `measurement` for `lab_results`."""
    words = text.casefold().replace("_", " ")
    return next((kind for kind, pattern in _KIND_PATTERNS.items() if re.search(pattern, words)), None)


def has_numeric_values(kind: str) -> bool:
    """Return whether events of `kind` keep their values. Drug doses and diagnosis ranks are dropped."""
    return get_canonical_kind(kind) in (None, "measurement")
