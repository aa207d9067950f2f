"""Inference of a scan's patient id and modality from its path."""

import re
from collections import defaultdict
from collections.abc import Iterable

from nearkin.core.errors import InputError

DEFAULT_MODALITY = "MRI"
MODALITY_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,31}$"
TISSUE_MAPS = ("GM", "WM", "CSF")

# The first matching pattern takes precedence: T1w_label-GM is a gray matter map, and T2_FLAIR is FLAIR.
_MODALITY_PATTERNS = {
    "GM": "gm|gr[ae]y(?:[ _-]?matter)?",
    "WM": "wm|white[ _-]?matter",
    "CSF": "csf",
    "FLAIR": "(?:t2w?)?flair|dark[ _-]?fluid",
    "T1c": "t1w?[ _+-]?(?:c|ce|gd|gad)|ce-[a-z]+_.*t1w",
    "SWI": r"swi|t2starw?|t2\*",
    "DWI": "dwi|dti",
    "ADC": "adc",
    "BOLD": "bold|fmri",
    "T1": "t1w?|mp-?rage|spgr",
    "T2": "t2w?",
    "PD": "pdw?",
    "PET": "pet",
    "CT": "ct",
}
_WORD = re.compile(r"[^\W_]+")
_EXTENSION = re.compile(r"(\.(nii|hdr|img|mgz|mgh|dcm|ima|gz|zip))+$", re.IGNORECASE)
_BIDS_SUBJECT = re.compile(r"(?<![^\W_])sub-([^_/.]+)", re.IGNORECASE)


def _compile_word_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)


_MODALITIES = {modality: _compile_word_pattern(words) for modality, words in _MODALITY_PATTERNS.items()}
_ANY_MODALITY = _compile_word_pattern("|".join(_MODALITY_PATTERNS.values()))
_ID_PREFIX = _compile_word_pattern("sub|subj|subject|patient|case|id|scan|mri")
_MASK = _compile_word_pattern("mask|brainmask|dseg|seg|aseg|aparc|segmentation")


def strip_extension(name: str) -> str:
    """Return `name` without its image and archive extensions, such as `.nii.gz`."""
    return _EXTENSION.sub("", name)


def _split_path(name: str) -> list[str]:
    return [strip_extension(part) for part in name.split("/") if part]


def _strip_patient_id(part: str, patient_id: str) -> str:
    return _compile_word_pattern(re.escape(patient_id)).sub(" ", part, count=1) if patient_id else part


def detect_modality(name: str, patient_id: str = "") -> str | None:
    """Return the modality in the file name or else the nearest parent directory, or None. `patient_id` is ignored."""
    for part in reversed(_split_path(name)):
        remainder = _strip_patient_id(part, patient_id)
        for modality, pattern in _MODALITIES.items():
            if pattern.search(remainder):
                return modality
    return None


def normalize_modality(label: str) -> str:
    """Return the canonical name for `label` (`T1` for `t1w`), or an unknown label in upper case.

    Raise `InputError` if `label` does not match `MODALITY_PATTERN`.
    """
    if not re.fullmatch(MODALITY_PATTERN, label):
        raise InputError(f"{label[:40]!r} cannot name a modality. Use up to 32 letters, digits, - and _, as in FLAIR.")
    return next((modality for modality, pattern in _MODALITIES.items() if pattern.fullmatch(label)), label.upper())


def is_mask(name: str, patient_id: str) -> bool:
    """Return whether the file name, apart from `patient_id`, indicates a mask or segmentation."""
    return any(_MASK.search(_strip_patient_id(part, patient_id)) for part in _split_path(name)[-1:])


def get_natural_sort_key(name: str) -> tuple[bool, str]:
    """Return a key that sorts ses-2 before ses-10, and BIDS derivatives after raw scans."""
    return "derivatives/" in name, re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


class PatientIdMatcher:
    """Case-insensitive, whole-word lookup of patient ids in paths, in time independent of the cohort's size."""

    def __init__(self, patient_ids: Iterable[str]) -> None:
        self._ids_by_casefold: dict[str, list[str]] = defaultdict(list)
        for patient_id in patient_ids:
            self._ids_by_casefold[patient_id.casefold()].append(patient_id)
        self._max_word_count = max((len(_WORD.findall(key)) for key in self._ids_by_casefold), default=0)

    def match_patient_id(self, name: str) -> str:
        """Return the patient id in the path `name`. Raise `InputError` if it contains none, or several."""
        parts = _split_path(name)
        # BIDS names contain other numbers (ses-1, run-2), so only the subject label is matched.
        subjects = _BIDS_SUBJECT.findall("/".join(parts))
        matches = {
            patient
            for label in subjects
            for patient in self._find_exact_ids(f"sub-{label}") or self._find_exact_ids(label)
        }
        if not matches:
            search_texts = [f"sub-{label}" for label in subjects] or parts
            matches = {patient for part in search_texts for patient in self._find_ids(part)}
        if matches and subjects:
            matches.update(patient for part in parts if not part.isdigit() for patient in self._find_exact_ids(part))
        if not matches:
            raise InputError("Its name holds no id of this cohort. Put the id in it, as in P17_T1.nii.gz.")
        if len(matches) > 1:
            raise InputError(f"Its name fits several patients ({', '.join(sorted(matches))}). Leave one id in it.")
        return matches.pop()

    def _find_exact_ids(self, text: str) -> list[str]:
        matching_ids = self._ids_by_casefold.get(text.casefold(), [])
        return [text] if text in matching_ids else matching_ids

    def _find_ids(self, part: str) -> list[str]:
        words = list(_WORD.finditer(part))
        spans = [
            (first_word.start(), last_word.end())
            for index, first_word in enumerate(words)
            for last_word in words[index : index + self._max_word_count]
            if self._can_be_id(part, first_word.start(), last_word.end())
        ]
        return [
            patient
            for start, end in spans
            if not any(
                other_span != (start, end) and other_span[0] <= start and end <= other_span[1] for other_span in spans
            )
            for patient in self._find_exact_ids(part[start:end])
        ]

    def _can_be_id(self, part: str, start: int, end: int) -> bool:
        """Return whether `part[start:end]` is an id. A numeric id must come first, unlike the 2 in "visit 2"."""
        text = part[start:end]
        if not self._find_exact_ids(text):
            return False
        return not text.isdigit() or not _WORD.search(_ID_PREFIX.sub("", _ANY_MODALITY.sub("", part[:start])))
