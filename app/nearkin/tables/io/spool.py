"""Temporary file storage for data that does not fit in memory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from nearkin.core.errors import LimitError


@dataclass(frozen=True)
class SpoolSegment:
    """A byte range of a spool file."""

    file: IO[bytes]
    offset: int
    size: int

    def read_bytes(self, start: int = 0, end: int | None = None) -> bytes:
        """Return the bytes from `start` to `end`, relative to the segment."""
        self.file.seek(self.offset + start)
        return self.file.read(min(self.size, self.size if end is None else end) - start)


@dataclass(frozen=True)
class Spool:
    """An append-only temporary file."""

    file: IO[bytes]

    def append_bytes(self, data: bytes) -> SpoolSegment:
        """Write `data` and return its segment. Raise `LimitError` if the write fails, as on a full disk."""
        offset = self.file.seek(0, os.SEEK_END)
        try:
            self.file.write(data)
            self.file.flush()
        except OSError as error:
            raise LimitError(
                f"Cannot write to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with free space for twice the table."
            ) from None
        return SpoolSegment(self.file, offset, len(data))


@contextmanager
def open_spool() -> Iterator[Spool]:
    """Yield a spool in a private, unlinked file, so that no patient data outlives the process, even after a crash."""
    with tempfile.TemporaryFile() as file:
        yield Spool(file)
