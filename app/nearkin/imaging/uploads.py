"""Access to the files of an upload. Zip members are streamed, so their names never reach the file system."""

import gzip
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from nearkin.core.errors import InputError
from nearkin.imaging.limits import check_file_size, check_upload_size


@dataclass(frozen=True)
class UploadedFile:
    """A file or zip member. `name` is its uploaded path, prefixed by any zip's name, for matching and messages only."""

    name: str
    size: int
    opener: Callable[[], IO[bytes]]

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Yield a binary stream of the file, converting decompression errors to `InputError`."""
        try:
            with self.opener() as stream:
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise build_truncation_error(self.name) from error


def build_truncation_error(name: str) -> InputError:
    """Return the error to raise when the file `name` is truncated or damaged."""
    return InputError(f"{name} is truncated or damaged. Copy or export it again.")


@contextmanager
def open_upload(paths: Mapping[str, Path]) -> Iterator[list[UploadedFile]]:
    """Yield the non-hidden files and zip members of `paths`, which maps uploaded names to local files.

    Raise `LimitError` if their count or declared sizes exceed the limits.
    """
    with ExitStack() as archives:
        files: list[UploadedFile] = []
        for upload_name, path in paths.items():
            name = upload_name.replace("\\", "/")
            with path.open("rb") as stream:
                is_zip = stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
            if is_zip:
                files += _list_zip_members(name, archives.enter_context(_open_zip(name, path)))
            else:
                files.append(UploadedFile(name, path.stat().st_size, partial(_open_file, path)))
        check_upload_size(len(files), sum(file.size for file in files))
        for file in files:
            check_file_size(file.name, file.size)
        yield [file for file in files if not _is_hidden(file.name)]


def _open_file(path: Path) -> IO[bytes]:
    return path.open("rb")


def _open_zip(name: str, path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise build_truncation_error(name) from error


def _list_zip_members(name: str, archive: zipfile.ZipFile) -> list[UploadedFile]:
    members = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{name} is protected by a password. Zip it again without one.")
    # zipfile enforces a member's declared size during decompression only for these two methods.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise InputError(f"{name} uses an unusual compression method. Zip it again with the standard one, Deflate.")
    return [
        UploadedFile(f"{name}/{member.filename}".replace("\\", "/"), member.file_size, partial(archive.open, member))
        for member in members
    ]


def _is_hidden(name: str) -> bool:
    path = PurePosixPath(name)
    return path.name.startswith(".") or "__MACOSX" in path.parts
