"""Extraction of uploaded files and archives to uncompressed files in one directory."""

import gzip
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import SEEK_END
from pathlib import Path, PurePosixPath
from typing import IO

from nearkin.core.errors import InputError, LimitError
from nearkin.events.readers.limits import EXPANSION_CHECK_BYTES, MAX_EXPANSION_RATIO, MAX_FILES, MAX_UNPACKED_BYTES
from nearkin.tables.io.formats import is_gzip
from nearkin.tables.schema.limits import validate_limit
from nearkin.tables.schema.normalization import format_value

_BLOCK_BYTES = 2**20
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".tab", ".psv", ".dat", ".parquet", ".pq", ".xlsx", ".xls", ".ods", ""}
_IGNORED_PREFIXES = ("licen", "readme", "sha256", "md5", "changelog", "notice", ".", "~$")


@dataclass(frozen=True)
class SourceFile:
    """A record file stored at `path`. `name` is the uploaded name, which is never used as a file system path."""

    name: str
    path: Path

    @property
    def stem(self) -> str:
        """The lower-case base name without extensions: `person` for `omop/PERSON.csv.gz`."""
        return PurePosixPath(self.name).name.partition(".")[0].casefold()


def extract_uploads(uploads: Iterable[tuple[str, IO[bytes]]], directory: Path) -> list[SourceFile]:
    """Write each uploaded table to `directory`, decompressing zip and gzip, and return the files sorted by name.

    Other files, such as licences, are skipped. Raise `InputError` for a damaged archive, a duplicate name or an upload
    without tables, and `LimitError` above the size limits.
    """
    sources: dict[str, SourceFile] = {}
    uploaded_bytes = written_bytes = 0
    for upload_name, upload in uploads:
        uploaded_bytes += upload.seek(0, SEEK_END)
        upload.seek(0)
        max_bytes = min(MAX_UNPACKED_BYTES, max(EXPANSION_CHECK_BYTES, MAX_EXPANSION_RATIO * uploaded_bytes))
        try:
            for name, stream in _iter_table_streams(upload_name, upload):
                if name in sources:
                    raise InputError(
                        f"Two files are called {format_value(name)}. Rename one, or send their folder as a zip."
                    )
                validate_limit(MAX_FILES, len(sources) + 1, "tables", "Send only those you need.", "The upload")
                sources[name] = SourceFile(name, directory / f"table-{len(sources)}")
                written_bytes += _write_stream(stream, sources[name].path, max_bytes - written_bytes)
        except zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError:
            raise InputError(f"{format_value(upload_name)} is damaged or encrypted. Compress it again.") from None
    if not sources:
        raise InputError("The upload has no table. Send CSV, TSV, Excel or Parquet files, plain, gzipped or in a zip.")
    return sorted(sources.values(), key=lambda source: source.name)


def _iter_table_streams(name: str, upload: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    if not name.casefold().endswith(".zip"):
        if _is_table(name):
            yield name, upload
        return
    with zipfile.ZipFile(upload) as archive:
        for member in archive.infolist():
            if not member.is_dir() and _is_table(member.filename):
                with archive.open(member) as stream:
                    yield member.filename, stream


def _is_table(name: str) -> bool:
    path = PurePosixPath(name.casefold().removesuffix(".gz"))
    return path.suffix in _TABLE_SUFFIXES and not path.name.startswith(_IGNORED_PREFIXES)


def _write_stream(stream: IO[bytes], path: Path, max_bytes: int) -> int:
    is_compressed = is_gzip(stream.read(2))
    stream.seek(0)
    reader = gzip.GzipFile(fileobj=stream, mode="rb") if is_compressed else stream
    with path.open("wb") as file:
        while block := reader.read(_BLOCK_BYTES):
            if file.tell() + len(block) > max_bytes:
                raise LimitError(
                    f"Unpacked, the upload passes the limit of {MAX_UNPACKED_BYTES // 2**30} GiB, "
                    f"or of {MAX_EXPANSION_RATIO} times its own size."
                )
            file.write(block)
        return file.tell()
