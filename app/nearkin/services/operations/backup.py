"""Backup and restore.

An archive is a zip of the cohorts' files and a SQLite copy of the database, of either backend.
"""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from alembic.util import CommandError
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine

from nearkin.core.errors import ConflictError, InputError
from nearkin.core.settings import Settings
from nearkin.db import transfer
from nearkin.db.engine import begin_schema_change, create_database_engine, upgrade_schema
from nearkin.db.models.audit import AuditKind
from nearkin.services import audit

DATABASE_FILE_NAME, COHORTS_DIRECTORY_NAME = "nearkin.db", "cohorts"


@dataclass(frozen=True)
class BackupSummary:
    """The numbers of accounts, cohorts and files in an archive."""

    accounts: int
    cohorts: int
    files: int


def create_backup(settings: Settings, archive: Path) -> BackupSummary:
    """Write a consistent snapshot of the installation to `archive`, without migrating its schema, and return its
    counts.

    Writers are blocked only while files are hard-linked. Raise `ConflictError` if `archive` exists, and `InputError` if
    there is no installation.
    """
    if archive.exists():
        raise ConflictError(f"{archive} already exists. Choose another name.")
    missing_error = InputError("There is no installation to back up. Check NEARKIN_DATA_DIR and NEARKIN_DATABASE_URL.")
    if not (settings.data_dir if settings.database_url else settings.data_dir / DATABASE_FILE_NAME).exists():
        raise missing_error
    with ExitStack() as stack:
        engine = create_database_engine(settings)
        stack.callback(engine.dispose)
        with engine.connect() as connection:
            revision = transfer.get_schema_revision(connection)
        if revision is None:
            raise missing_error
        staging_directory = stack.enter_context(_open_staging_directory(settings))
        with engine.connect() as source, _connect_sqlite(staging_directory / DATABASE_FILE_NAME) as target:
            with transfer.block_writers(engine):
                transfer.begin_snapshot_read(source)
                _link_files(settings.data_dir / COHORTS_DIRECTORY_NAME, staging_directory / COHORTS_DIRECTORY_NAME)
            _upgrade_to_revision(target, revision)
            transfer.copy_rows(source, target, schema_connection=target)
            summary = _summarize_backup(target, staging_directory)
        _write_archive(staging_directory, archive)
        audit.write_audit_record(engine, audit.AuditRecord(AuditKind.export, "nearkin backup", "back up everything"))
    return summary


def restore_backup(settings: Settings, archive: Path) -> BackupSummary:
    """Restore `archive` atomically into an empty installation, migrate it to the latest schema, and return its counts.

    Raise `ConflictError` if the installation is running or has data, and `InputError` if `archive` is invalid.
    """
    cohorts_directory = settings.data_dir / COHORTS_DIRECTORY_NAME
    with ExitStack() as stack:
        engine = create_database_engine(settings)
        stack.callback(engine.dispose)
        try:
            stack.enter_context(FileLock(settings.data_dir / "worker.lock", timeout=0))
        except Timeout:
            raise ConflictError(f"A server is using the data directory {settings.data_dir}. Stop it first.") from None
        with engine.connect() as connection:
            if transfer.is_in_use(connection) or any(cohorts_directory.glob("*")):
                raise ConflictError(
                    "This installation already has data, and a restore never replaces any. "
                    "Point NEARKIN_DATA_DIR at a new directory, and NEARKIN_DATABASE_URL, if set, at a new database."
                )
        staging_directory = stack.enter_context(_open_staging_directory(settings))
        _extract_archive(archive, staging_directory)
        try:
            with (
                _connect_sqlite(staging_directory / DATABASE_FILE_NAME) as source,
                begin_schema_change(engine, settings) as target,
            ):
                if (revision := transfer.get_schema_revision(source)) is None:
                    raise InputError(f"{archive} is not a backup of Nearkin.")
                summary = _summarize_backup(source, staging_directory)
                transfer.drop_application_tables(target)
                _upgrade_to_revision(target, revision)
                transfer.copy_rows(source, target, schema_connection=source)
                upgrade_schema(target)
                if summary.files:
                    (staging_directory / COHORTS_DIRECTORY_NAME).rename(cohorts_directory)
                    os.sync()  # before the commit, so that no row refers to a file that a power failure could lose
        except BaseException:
            shutil.rmtree(cohorts_directory, ignore_errors=True)
            raise
        audit.write_audit_record(engine, audit.AuditRecord(AuditKind.change, "nearkin restore", "restore a backup"))
    return summary


def delete_stale_staging(settings: Settings) -> None:
    """Delete the staging directory of an interrupted backup, whose copy of patient data erasure would miss."""
    if (settings.data_dir / "staging").exists():
        with suppress(ConflictError), _open_staging_directory(settings):
            pass


@contextmanager
def _open_staging_directory(settings: Settings) -> Iterator[Path]:
    directory = settings.data_dir / "staging"
    try:
        lock = FileLock(settings.data_dir / "staging.lock").acquire(timeout=1)
    except Timeout:
        raise ConflictError("Another backup or restore is in progress. Wait for it to finish.") from None
    with lock:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory)


@contextmanager
def _connect_sqlite(path: Path) -> Iterator[Connection]:
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def _upgrade_to_revision(connection: Connection, revision: str) -> None:
    try:
        upgrade_schema(connection, revision)
    except CommandError:
        raise InputError(f"The data is from a later release of Nearkin (schema {revision}). Upgrade first.") from None


def _link_files(source: Path, target: Path) -> None:
    """Hard-link the tree `source` into `target`. Stored files are replaced, never modified, so a link is a snapshot."""
    for parent, _, names in os.walk(source):
        target_directory = target / Path(parent).relative_to(source)
        target_directory.mkdir(parents=True, exist_ok=True)
        for name in names:
            with suppress(FileNotFoundError):  # being deleted, so its row is already gone
                try:
                    os.link(Path(parent, name), target_directory / name)
                except OSError:  # a network share may have no hard links
                    shutil.copyfile(Path(parent, name), target_directory / name)


def _summarize_backup(connection: Connection, staging_directory: Path) -> BackupSummary:
    account_count, cohort_count = (
        connection.exec_driver_sql(f"SELECT count(*) FROM {name}").scalar_one() for name in ("accounts", "cohorts")
    )
    return BackupSummary(
        account_count,
        cohort_count,
        sum(path.is_file() for path in (staging_directory / COHORTS_DIRECTORY_NAME).rglob("*")),
    )


def _write_archive(staging_directory: Path, archive: Path) -> None:
    """Zip `staging_directory` to an owner-only temporary file, and rename it to `archive` after fsync."""
    descriptor, partial_path = tempfile.mkstemp(".partial", f"{archive.name}.", archive.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as zip_file:
                for path in sorted(path for path in staging_directory.rglob("*") if path.is_file()):
                    is_compressed = path.suffix in (".gz", ".parquet")
                    zip_file.write(
                        path, path.relative_to(staging_directory), zipfile.ZIP_STORED if is_compressed else None
                    )
            file.flush()
            os.fsync(descriptor)
        Path(partial_path).rename(archive)
    finally:
        Path(partial_path).unlink(missing_ok=True)


def _extract_archive(archive: Path, staging_directory: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            if DATABASE_FILE_NAME not in zip_file.namelist():
                raise InputError(f"{archive} is not a backup of Nearkin.")
            required_bytes = sum(member.file_size for member in zip_file.infolist())
            free_bytes = shutil.disk_usage(staging_directory).free
            if required_bytes > free_bytes:
                raise InputError(
                    f"The backup unpacks to {required_bytes >> 20:,} MiB, and the disk has {free_bytes >> 20:,} MiB."
                )
            zip_file.extractall(staging_directory)  # verifies each member's CRC
    except zipfile.BadZipFile, zlib.error, EOFError:
        raise InputError(f"{archive} is damaged, or is not a backup of Nearkin. Nothing was restored.") from None
