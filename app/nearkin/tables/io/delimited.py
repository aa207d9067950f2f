"""Decoding and splitting of delimited text into rows with line numbers."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from nearkin.core.errors import InputError, LineError
from nearkin.tables.schema.limits import MAX_COLUMNS, MAX_LINES, validate_limit

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = "\t;|,"  # ties go to the first, since commas also occur inside values
_SAMPLE_LINES = 100  # lines from which the separator is detected
_SAMPLE_CHARACTERS = 2_000_000  # bounds that sample for very wide files
_NOT_TEXT_MESSAGE = "The file is not text in UTF-8, UTF-16 or Windows-1252. Save the table as CSV (UTF-8)."


@dataclass(frozen=True)
class DelimitedRows:
    """Non-blank rows as RFC 4180 text, with each row's first line number and field count."""

    texts: pl.Series
    lines: NDArray[np.int64]
    widths: NDArray[np.int64]
    separator: str

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice) -> DelimitedRows:
        return DelimitedRows(self.texts[rows], self.lines[rows], self.widths[rows], self.separator)

    def __add__(self, other: DelimitedRows) -> DelimitedRows:
        lines, widths = np.concatenate([self.lines, other.lines]), np.concatenate([self.widths, other.widths])
        return DelimitedRows(pl.concat([self.texts, other.texts]), lines, widths, self.separator)

    def parse_fields(self, row: int) -> list[str]:
        """Return the trimmed fields of the row at index `row`."""
        try:
            return list(map(str.strip, next(csv.reader([self.texts[row]], delimiter=self.separator))))
        except csv.Error:
            raise LineError(self.lines[row], "has a cell too long to read. Shorten it.") from None


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 with a byte-order mark, or Windows-1252. Raise `InputError` if `data` is none of them."""
    # An empty sample disables the library's scoring of prose, which prefers mojibake to symbols such as ± and °.
    # The first encoding that is valid for all of `data` then wins.
    match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise InputError(_NOT_TEXT_MESSAGE)
    return str(match)


def read_rows(data: bytes) -> DelimitedRows:
    """Split a file, or its first lines, by its declared or detected separator. Raise `InputError` if it is not text."""
    if data.startswith(b"%PDF-"):
        raise InputError("The file is a PDF, not a table. Upload CSV, TSV, Excel or Parquet.")
    text = decode_text(data)
    if len(re.findall("[\x00-\x08]", text[:4096])) > len(text[:4096]) / 10:
        raise InputError(_NOT_TEXT_MESSAGE)
    text = clean_text(text)
    validate_limit(MAX_LINES, text.count("\n"), "lines", "Split the cohort.")
    separator_match = re.match(r'"?sep=([\t;|,: ])"?[\t;|,]*\n', text, re.IGNORECASE)
    if separator_match:
        text = text[separator_match.end() - 1 :]
    return split_rows(text, separator_match[1] if separator_match else _detect_separator(text))


def clean_text(text: str) -> str:
    """Return `text` with line feeds as line endings, and without invisible padding characters."""
    for character in "\ufeff\u200b\x00\x1a":
        text = text.replace(character, "")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


def split_rows(text: str, separator: str, first_line: int = 1) -> DelimitedRows:
    """Return the non-blank rows of `text`, which starts at line `first_line` of its file."""
    texts = pl.Series(text.split("\n"), dtype=pl.String)  # Polars' str.split allocates 24 bytes for each input byte
    unquoted_texts = texts
    if '"' in text:
        texts = _normalize_quoting(texts, separator, first_line)
        unquoted_texts = texts.str.replace_all('"[^"]*"', "")
    indices = texts.str.contains(rf'[^\s"{separator}]').arg_true()
    widths = unquoted_texts.gather(indices).str.count_matches(separator, literal=True).to_numpy().astype(np.int64) + 1
    _validate_column_count(int(widths.max(initial=0)))
    return DelimitedRows(texts.gather(indices), indices.to_numpy().astype(np.int64) + first_line, widths, separator)


def truncate_to_complete_rows(text: bytes, max_dropped_lines: int) -> bytes:
    """Cut `text` after its last line feed outside quotes, or its last one if none is within `max_dropped_lines`."""
    last_line_end = end = text.rfind(b"\n") + 1
    quote_count = text.count(b'"', 0, end)
    for _ in range(max_dropped_lines):
        if quote_count % 2 == 0:
            return text[: end or last_line_end]
        line_start = text.rfind(b"\n", 0, max(end - 1, 0)) + 1
        quote_count, end = quote_count - text.count(b'"', line_start, end), line_start
    return text[:last_line_end]


def _validate_column_count(column_count: int) -> None:
    validate_limit(MAX_COLUMNS, column_count, "columns", "Remove the columns that you do not need.")


def _detect_separator(text: str) -> str:
    """Return the separator that splits the most sample lines into an equal number of fields."""
    lines = text[:_SAMPLE_CHARACTERS].lstrip().split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    sample = re.sub(r'(?<![^\n\t;|, ])"(?:[^"]++|"")*+"', "", "\n".join(lines)).split("\n")

    def score_separator(separator: str) -> tuple[int, int]:
        counts = Counter(line.count(separator) for line in sample if separator in line)
        return max(((line_count, separator_count) for separator_count, line_count in counts.items()), default=(0, 0))

    return max(_SEPARATORS, key=score_separator)


def _normalize_quoting(lines: pl.Series, separator: str, first_line: int) -> pl.Series:
    """Requote the rows that Polars would misread: those with padded quotes, inch marks or embedded line breaks.

    A multiline row is stored at its first line, and its other lines are emptied, which preserves line numbers.
    """
    field_pattern = rf'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
    irregular_rows = (~lines.str.contains(rf"^{field_pattern}(?:[{separator}]{field_pattern})*$")).arg_true().to_list()
    if not irregular_rows:
        return lines
    texts: list[str] = lines.to_list()
    for start in irregular_rows:
        if texts[start]:
            fields, line_count = _read_row(texts, start, separator, first_line)
            row = io.StringIO()
            csv.writer(row, delimiter=separator, lineterminator="\n").writerow(fields)
            texts[start : start + line_count] = [row.getvalue()[:-1]] + [""] * (line_count - 1)
    return pl.Series(texts, dtype=pl.String)


def _read_row(lines: list[str], start: int, separator: str, first_line: int) -> tuple[list[str], int]:
    """Return the fields of the row that starts at `lines[start]`, and the number of lines that it spans."""
    unclosed_quote_error = LineError(
        first_line + start,
        'opens a quote (") that is not closed in its row, which would swallow the rows below. Close it or remove it.',
    )

    def iter_remaining_lines() -> Iterator[str]:
        yield from (lines[index] + "\n" for index in range(start, len(lines)))
        raise unclosed_quote_error

    _validate_column_count(lines[start].count(separator) // 2)
    reader = csv.reader(iter_remaining_lines(), delimiter=separator, skipinitialspace=True)
    try:
        fields = next(reader)
    except csv.Error:
        raise unclosed_quote_error from None
    complete_row_count = sum(
        line.count(separator) >= len(fields) - 1 for line in lines[start : start + reader.line_num]
    )
    if complete_row_count > 1 and len(fields) > 1:
        raise unclosed_quote_error
    return fields, reader.line_num
