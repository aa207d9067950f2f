"""Parsing of atlas label names from CSV, BIDS TSV or a FreeSurfer lookup table."""

import csv
import itertools
import re
from collections import Counter

from charset_normalizer import from_bytes

from nearkin.core.errors import InputError, LimitError
from nearkin.imaging.limits import MAX_LABEL_TABLE_BYTES

_NUMBER_PATTERN = re.compile(r"(\d{1,9})(\.0*)?")
_SIDE_PATTERNS = {"Left": re.compile(r"\b(lh|left)\b", re.I), "Right": re.compile(r"\b(rh|right)\b", re.I)}
_MAX_COLUMNS = 20


def parse_region_names(table: bytes, labels: list[int]) -> tuple[str, ...]:
    """Return a unique name for each of `labels`, using the column of `table` that contains all of them.

    Raise `InputError` if no column does, or if several do and give different names.
    """
    if len(table) > MAX_LABEL_TABLE_BYTES:
        raise LimitError(f"The label table is larger than the limit of {MAX_LABEL_TABLE_BYTES // 2**20} MiB.")
    header, rows = _parse_rows(str(from_bytes(table).best() or ""))
    columns = [list(column) for column in zip(*rows, strict=True)]
    text_columns = [
        index for index, column in enumerate(columns) if any(re.search(r"[^\W\d]", cell) for cell in column)
    ]
    if not text_columns:
        raise InputError("The label table needs a column of label numbers and a column of names, as in 1,Hippocampus.")
    names = columns[next((index for index in text_columns if "name" in header[index].lower()), text_columns[0])]
    name_maps = [_map_labels_to_names(column, names) for column in columns]
    # Some tables have one row for a structure, and a label column for each side.
    side_maps = [
        (side, name_map)
        for title, name_map in zip(header, name_maps, strict=True)
        for side, pattern in _SIDE_PATTERNS.items()
        if pattern.search(title.replace("_", " "))
    ]
    name_maps.append({label: f"{side} {name}" for side, name_map in side_maps for label, name in name_map.items()})
    candidates = {
        tuple(name_map[label] for label in labels) for name_map in name_maps if name_map.keys() >= set(labels)
    }
    if not candidates:
        missing_labels = min(([label for label in labels if label not in name_map] for name_map in name_maps), key=len)
        raise InputError(
            f"The label table has no name for the atlas's labels {missing_labels[:8]}. Give each label one row."
        )
    if len(candidates) > 1:
        raise InputError("Several columns of the label table could be the labels. Keep only the labels and the names.")
    region_names = [" ".join(name.replace("_", " ").split())[:80] for name in candidates.pop()]
    name_counts = Counter(name.casefold() for name in region_names)
    return tuple(
        name if name_counts[name.casefold()] == 1 else f"{name} #{label}"
        for name, label in zip(region_names, labels, strict=True)
    )


def _parse_rows(text: str) -> tuple[list[str], list[list[str]]]:
    """Return the header (blank if absent) and the rows that contain a number, padded or cut to `_MAX_COLUMNS`."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    separator = next(
        (delimiter for delimiter in "\t;," if sum(delimiter in line for line in lines) > len(lines) / 2), " "
    )
    if separator == " ":
        cells = [_group_words_into_cells(line.split()) for line in lines]
    else:
        try:
            cells = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
        except csv.Error as error:
            raise InputError("The label table is not readable as CSV. Save it again from a spreadsheet.") from error
    cells = [(row + [""] * _MAX_COLUMNS)[:_MAX_COLUMNS] for row in cells]
    numeric_rows = [index for index, row in enumerate(cells) if any(map(_NUMBER_PATTERN.fullmatch, row))]
    header = cells[numeric_rows[0] - 1] if numeric_rows and numeric_rows[0] else [""] * _MAX_COLUMNS
    return header, [cells[index] for index in numeric_rows]


def _group_words_into_cells(words: list[str]) -> list[str]:
    """Return one cell for each number, and one for each run of other words."""
    cells: list[str] = []
    for is_number, run in itertools.groupby(words, key=str.isdigit):
        group = list(run)
        cells += group if is_number else [" ".join(group)]
    return cells


def _map_labels_to_names(column: list[str], names: list[str]) -> dict[int, str]:
    """Return `names` keyed by the numbers in `column`, omitting numbers that have conflicting names."""
    pairs = [
        (int(number_match[1]), name)
        for cell, name in zip(column, names, strict=True)
        if name and (number_match := _NUMBER_PATTERN.fullmatch(cell))
    ]
    label_counts = Counter(label for label, _ in set(pairs))
    return {label: name for label, name in pairs if label_counts[label] == 1}
