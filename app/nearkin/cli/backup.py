"""The `nearkin backup` and `nearkin restore` commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli.installation import read_settings, translate_storage_errors

if TYPE_CHECKING:
    from nearkin.services.operations.backup import BackupSummary


def backup(file: Annotated[Path, typer.Argument(help="The zip to write.", dir_okay=False)]) -> None:
    """Write accounts, cohorts, answers, scans and the audit log to one zip file. The server can keep running."""
    from nearkin.services.operations.backup import create_backup

    with translate_storage_errors():
        _print_summary(f"Saved in {file}", create_backup(read_settings(), file))


def restore(file: Annotated[Path, typer.Argument(help="A backup.", exists=True, dir_okay=False)]) -> None:
    """Restore a backup into an empty installation. Either can be on SQLite or PostgreSQL."""
    from nearkin.services.operations.backup import restore_backup

    with translate_storage_errors():
        _print_summary("Restored", restore_backup(read_settings(), file))


def _print_summary(prefix: str, summary: BackupSummary) -> None:
    print(f"{prefix}: " + ", ".join(f"{name} {count:,}" for name, count in vars(summary).items()), file=sys.stderr)
