"""CSV output that is safe from formula injection in a spreadsheet."""

from collections.abc import Iterable, Iterator

import polars as pl

_FORMULA_PATTERN = r"^[=+\-@\t\r]"
_NUMBER_PATTERN = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def iter_csv_chunks(tables: pl.DataFrame | Iterable[pl.DataFrame]) -> Iterator[str]:
    """Yield the CSV text of one table, given whole or in batches of rows.

    A text cell that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    text = pl.col(pl.String)
    is_formula = text.str.contains(_FORMULA_PATTERN) & ~text.str.contains(_NUMBER_PATTERN)
    escaped_text = pl.when(is_formula).then("'" + text).otherwise(text).name.keep()
    for index, table in enumerate([tables] if isinstance(tables, pl.DataFrame) else tables):
        yield table.with_columns(escaped_text).write_csv(include_header=index == 0)
