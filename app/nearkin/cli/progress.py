"""A progress bar on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from nearkin.core.types import ProgressCallback


@contextmanager
def show_progress(*, print_lines: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar on a terminal.

    If `print_lines`, a file or pipe gets one line per update.
    """
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=1)

        def update_progress(stage: str, fraction: float) -> None:
            bar.update(task, description=stage, completed=fraction)
            if print_lines and not console.is_terminal:
                console.print(f"{stage}: {fraction:.0%}")

        yield update_progress
