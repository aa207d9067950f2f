"""Detection of a delimited file's titles, header, units row and footers."""

import re
from dataclasses import dataclass

from nearkin.core.errors import InputError, LineError
from nearkin.tables.io.delimited import DelimitedRows
from nearkin.tables.schema.normalization import format_value, normalize_text
from nearkin.tables.schema.numbers import is_not_measured, is_number

_SAMPLE_ROWS = 60  # first rows searched for the header
_SAMPLE_COLUMNS = 200  # first columns compared between rows
_MAX_FOOTER_ROWS = 30  # last rows searched for footers
_SUMMARY_PATTERN = re.compile(r"(grand |sub)?totals?|summe|gesamt|mean|average|avg|median|minimum|maximum|stdev")
_SUMMARY_OR_NAME_PATTERN = re.compile(rf"({_SUMMARY_PATTERN.pattern}|sum|min|max|sd|std|count)([ :(].*)?")
_NOTE_PATTERN = re.compile(r"^(#\s|[*†©]|```|-{3}|={3})|[^\W\d]:(\s|$)")


@dataclass(frozen=True)
class FileFormat:
    """The layout of a text file or worksheet. It is detected once, from the first rows, and applies to every chunk."""

    separator: str
    has_header: bool
    header: list[str]  # empty strings if `has_header` is false
    header_line: int
    units: list[str]  # from a row below the header; empty if there is none
    body_start: int  # index of the first data row among the non-blank rows
    first_cells: list[str]  # of the first data rows; footers are compared with them


def detect_file_format(file_rows: DelimitedRows, has_header: bool | None = None) -> FileFormat:
    """Return the format of the file that starts with `file_rows`. `has_header` is inferred if None."""
    if not len(file_rows):
        raise InputError("The file is empty. It needs a row of column names, then a row for each patient.")
    sample = [file_rows.parse_fields(row) for row in range(min(len(file_rows), _SAMPLE_ROWS))]
    header_row = _find_header(sample)
    header, header_line = sample[header_row], int(file_rows.lines[header_row])
    if has_header is None:
        has_header = not _is_data_row(header, sample[header_row + 1 :])
    start = header_row + has_header
    units: list[str] = []
    if not has_header:
        header = [""] * len(header)
    elif start < len(sample) and _is_units_row(sample[start], sample[start + 1 :]):
        units = [unit.strip("()[]") for unit in sample[start]]
        start += 1
    if start >= len(file_rows):
        raise InputError(f"The file has column names on line {header_line}, but no patients below them.")
    first_cells = [row[0] for row in sample[start:]]
    return FileFormat(file_rows.separator, has_header, header, header_line, units, start, first_cells)


def find_body_end(file_rows: DelimitedRows, file_format: FileFormat) -> int:
    """Return the index of the first footer row, or the row count. Raise `LineError` for an ambiguous last row."""
    start, first_cells = file_format.body_start, file_format.first_cells
    end = _find_summary_block(file_rows, start, first_cells)
    while end > max(start + 1, len(file_rows) - _MAX_FOOTER_ROWS):
        if not _is_footer(file_rows, end - 1, first_cells[: end - 1 - start]):
            break
        end -= 1
    return end


def _find_header(rows: list[list[str]]) -> int:
    """Return the index of the first row that is over half as full as the fullest, skipping rows of group titles."""
    filled_counts = [sum(map(bool, row)) for row in rows]
    if max(filled_counts) < 2:
        raise InputError(
            "The file has only one column. Separate the columns with commas, semicolons, tabs or vertical bars."
        )
    # Use the second fullest row, so that one overlong row does not disqualify the header.
    full_width = max(2, sorted(filled_counts)[-2 if len(rows) > 2 else -1])
    # pandas and R leave the index column unnamed, which is half of the header in a two-column table.
    candidates = [
        index
        for index, row in enumerate(rows)
        if filled_counts[index] + (full_width == 2 and not row[0]) > full_width / 2
    ]
    header_index = candidates[0]
    for index in candidates[1:6]:
        has_more_names = len(set(rows[index]) - {""}) > len(set(rows[header_index]) - {""})
        if has_more_names and _has_words_above_numbers(rows[index], rows[index + 1 :]):
            header_index = index
    return header_index


def _has_words_above_numbers(row: list[str], following_rows: list[list[str]]) -> bool:
    """Return whether `row` has no numbers, and has text in a column that is numeric in `following_rows`."""
    cells = row[:_SAMPLE_COLUMNS]
    if any(map(is_number, cells)):
        return False
    for column, cell in enumerate(cells):
        values = [
            other_row[column] for other_row in following_rows[:10] if column < len(other_row) and other_row[column]
        ]
        if not is_not_measured(cell) and sum(map(is_number, values)) > len(values) / 2:
            return True
    return False


def _is_units_row(row: list[str], following_rows: list[list[str]]) -> bool:
    """Return whether `row` is a rule of dashes, or has text above numbers and no possible id or category value."""
    if not any(cell.strip("-–—") for cell in row):
        return True
    if not _has_words_above_numbers(row, following_rows):
        return False
    for column, cell in enumerate(row[:_SAMPLE_COLUMNS]):
        if is_not_measured(cell) or cell[0] in "([" or normalize_text(cell) in ("unit", "units"):
            continue
        if column == 0 or not any(
            column < len(other_row) and is_number(other_row[column]) for other_row in following_rows
        ):
            return False
    return True


def _is_data_row(row: list[str], following_rows: list[list[str]]) -> bool:
    """Return whether the header candidate `row` holds values. Column names may be numbers, such as years or 0, 1, 2."""
    cells = {column: cell for column, cell in enumerate(row[:_SAMPLE_COLUMNS]) if not is_not_measured(cell)}
    numbers = [cell for cell in cells.values() if is_number(cell)]
    if len(numbers) > 2 and numbers == [str(index) for index in range(len(numbers))]:
        return False
    if numbers and (len(numbers) == len(cells) or len(set(numbers)) < len(numbers) > len(cells) / 2):
        return True
    words = [cell if not is_number(cell) else "" for cell in row[:_SAMPLE_COLUMNS]]
    if _has_words_above_numbers(words, following_rows):
        return False
    # Concatenated files repeat their header.
    other_rows = [other_row for other_row in following_rows if other_row != row]
    recurring_count = sum(
        any(other_row[column : column + 1] == [cell] for other_row in other_rows)
        for column, cell in cells.items()
        if words[column]
    )
    has_decimals = any(re.fullmatch(r"-?\d+[.,]\d+", number) for number in numbers)
    return (bool(numbers) and (recurring_count > 0 or has_decimals)) or recurring_count > len(cells) / 2


def _find_summary_block(file_rows: DelimitedRows, start: int, first_cells: list[str]) -> int:
    """Return the index at which sparse numeric rows, such as formulas, follow a blank line, or else the row count."""
    end = len(file_rows)
    if not all(first_cells[: max(len(file_rows) - start - _MAX_FOOTER_ROWS, 3)]):
        return end
    for row in range(len(file_rows) - 1, max(start + 2, len(file_rows) - _MAX_FOOTER_ROWS), -1):
        label, *cells = file_rows.parse_fields(row)
        filled_cells = [cell for cell in cells if cell]
        if label or len(filled_cells) > len(cells) / 2 or not all(map(is_number, filled_cells)):
            break
        if file_rows.lines[row] > file_rows.lines[row - 1] + 1:
            end = row
    return end


def _is_footer(file_rows: DelimitedRows, row: int, first_cells: list[str]) -> bool:
    """Return whether the trailing `row` is a summary or a note. `first_cells` are those of preceding data rows.

    An uncertain row counts as data: a footer that is kept fails validation or is visible, but a dropped patient is not.
    """
    label, *cells = file_rows.parse_fields(row)
    filled_cells = [cell for cell in cells if cell]
    follows_numbered_rows = sum(bool(re.search(r"\d", cell)) for cell in first_cells) >= len(first_cells) / 2
    if _SUMMARY_OR_NAME_PATTERN.fullmatch(normalize_text(label)) and all(
        is_number(cell) or is_not_measured(cell) for cell in filled_cells
    ):
        if follows_numbered_rows:
            return True
        # In a column of names, Max is a patient. In a categorical column, Total may be a level.
        previous_labels = set(map(normalize_text, first_cells))
        if (
            _SUMMARY_PATTERN.fullmatch(normalize_text(label).rstrip(":"))
            and normalize_text(label) not in previous_labels
        ):
            if len(previous_labels) == len(first_cells):
                return True
            raise LineError(
                file_rows.lines[row],
                f"starts with {format_value(label)}, and may be a summary or a patient. "
                "Delete it if it is a summary; otherwise move it up among the other patients.",
            )
    is_detached = label.endswith(":") or file_rows.lines[row] > file_rows.lines[row - 1] + 1
    if len(filled_cells) > (1 if is_detached and len(cells) > 2 else 0):
        return False
    if _NOTE_PATTERN.search(label):
        return sum(bool(_NOTE_PATTERN.search(cell)) for cell in first_cells) <= len(first_cells) / 2
    # A phrase below ids such as P001 is a note. Below names, or ids such as Patient 1, it may be another id.
    is_phrase = re.search(r"[^\W\d]{3} |\d [^\W\d]{3}", label) is not None
    follows_codes = follows_numbered_rows and sum(" " in cell for cell in first_cells) < len(first_cells) / 2
    ends_in_number = re.fullmatch(r"\S+ \S*\d", label) is not None
    return is_phrase and ((follows_codes and not ends_in_number) or len(label.split()) > 5)
