"""Temporary storage of records during study design. They include post-index events, so they expire."""

import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import polars as pl
from filelock import FileLock
from pydantic import BaseModel

from nearkin.core.errors import ConflictError, InputError, NotFoundError
from nearkin.events.readers.extraction import SourceFile, extract_uploads
from nearkin.events.readers.files import has_no_rows, read_head
from nearkin.events.readers.layout import FileMapping, RecordLayout
from nearkin.events.readers.layout_detection import detect_layout
from nearkin.events.readers.patients import PatientTable
from nearkin.events.readers.records import HealthRecords, read_records
from nearkin.services.context import AppContext
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.numbers import DecimalMark

IDLE_TIMEOUT_HOURS = 2  # an upload that is unused for this long is deleted
_EXAMPLE_COUNT = 3  # example values per column


class FileSample(BaseModel):
    """An uploaded file, with example values or the reason why it cannot be read."""

    name: str
    columns: dict[str, list[str]] = {}  # example values by column
    problem: str | None = None


class _RecordMetadata(BaseModel):
    """The fields of `HealthRecords` that are not data frames."""

    columns: FileMapping
    decimal_mark: DecimalMark | None
    units: dict[str, str]
    notes: list[str]


class UploadManifest(BaseModel):
    """The contents of an upload's `manifest.json`."""

    paths: dict[str, str]
    files: list[FileSample]
    layout: RecordLayout
    reading: _RecordMetadata | None = None
    problem: str | None = None  # why the files cannot be parsed with `layout`


@dataclass(frozen=True)
class EventUpload:
    """A pending upload, stored in `directory`."""

    directory: Path

    @property
    def id(self) -> str:
        """The upload's id, which is the name of its directory."""
        return self.directory.name

    @property
    def manifest(self) -> UploadManifest:
        """The manifest, read from disk on each access."""
        return UploadManifest.model_validate_json((self.directory / "manifest.json").read_bytes())

    @property
    def sources(self) -> list[SourceFile]:
        """The extracted files."""
        return [SourceFile(name, self.directory / path) for name, path in self.manifest.paths.items()]

    def save_manifest(self, manifest: UploadManifest) -> None:
        """Overwrite `manifest.json`."""
        (self.directory / "manifest.json").write_text(manifest.model_dump_json(), encoding="utf-8")

    def parse_records(self, layout: RecordLayout) -> None:
        """Parse the files with `layout`, and cache the records as Parquet, or the error in the manifest."""
        manifest = self.manifest.model_copy(update={"layout": layout, "reading": None, "problem": None})
        try:
            records = read_records(self.sources, layout)
        except InputError as error:
            manifest.problem = str(error)
        else:
            patient_table, table = records.patient_table, records.patient_table.table
            frames = {"cells": table.cells, "lines": pl.DataFrame({"line": table.lines})}
            frames |= {"life": patient_table.vital_dates, "periods": patient_table.periods}
            frames |= {name: getattr(records, name) for name in ("rows", "spellings", "ancestors", "dictionary")}
            for name, frame in frames.items():
                frame.write_parquet(self.directory / f"{name}.parquet", compression="lz4")
            manifest.reading = _RecordMetadata(
                columns=patient_table.mapping, decimal_mark=table.decimal_mark, units=table.units, notes=records.notes
            )
        self.save_manifest(manifest)

    def load_records(self) -> HealthRecords:
        """Return the cached records. Raises `ConflictError` if parsing failed."""
        manifest = self.manifest
        if (metadata := manifest.reading) is None:
            raise ConflictError(f"The records cannot be read yet. {manifest.problem}")

        def read_frame(name: str) -> pl.DataFrame:
            return pl.read_parquet((self.directory / f"{name}.parquet").read_bytes())

        table = Table(
            read_frame("cells"), read_frame("lines")["line"].to_numpy(), metadata.decimal_mark, metadata.units
        )
        patient_table = PatientTable(table, metadata.columns, read_frame("life"), read_frame("periods"))
        rows, spellings, ancestors, dictionary = map(read_frame, ("rows", "spellings", "ancestors", "dictionary"))
        layout = manifest.layout
        return HealthRecords(
            layout.standard, layout.clock, patient_table, rows, spellings, ancestors, dictionary, metadata.notes
        )

    def delete_files(self) -> None:
        """Delete the upload's directory, if it exists."""
        shutil.rmtree(self.directory, ignore_errors=True)


def _get_uploads_directory(context: AppContext) -> Path:
    return context.settings.data_dir / "event-uploads"


def list_upload_ids(context: AppContext) -> list[str]:
    """Return the ids of all pending uploads."""
    return [directory.name for directory in _get_uploads_directory(context).glob("*")]


def receive_upload(context: AppContext, files: Iterable[tuple[str, IO[bytes]]]) -> EventUpload:
    """Extract `files`, parse them with the detected layout, and return the upload."""
    upload = stage_upload(context, files)
    if (manifest := upload.manifest).problem is None:
        upload.parse_records(manifest.layout)
    return upload


def stage_upload(
    context: AppContext, files: Iterable[tuple[str, IO[bytes]]], previous_layout: RecordLayout | None = None
) -> EventUpload:
    """Extract `files` and detect their layout. A file that matches one in `previous_layout` keeps its mapping."""
    delete_expired_uploads(context)
    upload = EventUpload(_get_uploads_directory(context) / secrets.token_hex(16))
    upload.directory.mkdir(mode=0o700, parents=True)
    try:
        sources = extract_uploads(files, upload.directory)
        heads, file_samples = {}, []
        for source in sources:
            if has_no_rows(source):
                file_samples.append(FileSample(name=source.name))
                continue
            try:
                heads[source.name] = head = read_head(source)
            except InputError as error:
                file_samples.append(FileSample(name=source.name, problem=str(error)))
            else:
                file_samples.append(FileSample(name=source.name, columns=list_example_values(head.cells)))
        layout = detect_layout(sources, heads, previous_layout)
        paths = {source.name: source.path.name for source in sources}
        # Skipping a file would silently lose its events, so the admin must confirm the layout.
        problem = next((f"{head.name}: {head.problem}" for head in file_samples if head.problem), None)
        upload.save_manifest(UploadManifest(paths=paths, files=file_samples, layout=layout, problem=problem))
    except BaseException:
        upload.delete_files()
        raise
    return upload


def list_example_values(cells: pl.DataFrame) -> dict[str, list[str]]:
    """Return the first distinct values of each column, truncated to 60 characters."""
    distinct_values = {column.name: column.alias("").drop_nulls().unique(maintain_order=True) for column in cells}
    return {name: texts.head(_EXAMPLE_COUNT).str.head(60).to_list() for name, texts in distinct_values.items()}


@contextmanager
def open_upload(context: AppContext, upload_id: str) -> Iterator[EventUpload]:
    """Yield the upload under a file lock, so that no request reads a partial layout or creates a cohort twice.

    Raises `NotFoundError` for an unknown or expired `upload_id`.
    """
    delete_expired_uploads(context)
    not_found_error = NotFoundError(
        f"There is no such upload. One that is not used for {IDLE_TIMEOUT_HOURS} hours is deleted."
    )
    directory = _get_uploads_directory(context) / upload_id
    if not re.fullmatch(r"[0-9a-f]{32}", upload_id) or not directory.is_dir():
        raise not_found_error
    with FileLock(directory / "lock"):
        if not (directory / "manifest.json").exists():
            raise not_found_error
        directory.touch()
        yield EventUpload(directory)


def delete_expired_uploads(context: AppContext) -> None:
    """Delete the uploads that have been idle for `IDLE_TIMEOUT_HOURS`."""
    for directory in _get_uploads_directory(context).glob("*"):
        with suppress(FileNotFoundError):
            if directory.stat().st_mtime < time.time() - IDLE_TIMEOUT_HOURS * 3600:
                EventUpload(directory).delete_files()
