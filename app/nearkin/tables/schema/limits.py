"""Size limits of a table, as listed in docs/tables.md."""

from nearkin.core.errors import LimitError

MAX_BYTES = 512 * 2**20  # of a file, before and after decompression
MAX_LINES = 2_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
MAX_SHEET_CELLS = 20_000_000  # of an .xlsx workbook, from A1 to each sheet's last value
MAX_ENCODED_VALUES = 200_000_000  # patients × encoded features
MAX_CATEGORY_LEVELS = 10_000
MAX_OUTCOME_LEVELS = 100

REDUCE_SIZE_HINT = "Remove the columns or rows that you do not need."


def validate_limit(limit: int, count: int, unit: str, hint: str, subject: str = "The file") -> None:
    """Raise `LimitError` if `count` exceeds `limit`. The message names `subject` and `unit`, and ends with `hint`."""
    if count > limit:
        raise LimitError(f"{subject} has {count:,} {unit}; the limit is {limit:,}. {hint}")
