"""The `nearkin` command. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import sys

import typer

from nearkin.cli import accounts, backup, concepts, factors, predict, serve, study
from nearkin.core.environment import configure_thread_pools
from nearkin.core.errors import UserError

cli = typer.Typer(
    help="Patient risk prediction from doctors' orderings of patients. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can print local variables, and so patient data
)
cli.command()(serve.demo)
cli.command()(serve.serve)
cli.command()(predict.predict)
cli.command()(study.study)
cli.command()(factors.factors)
cli.command()(concepts.concepts)
cli.command()(backup.backup)
cli.command()(backup.restore)
cli.add_typer(accounts.user_commands, name="user")
cli.add_typer(accounts.token_commands, name="token")


def main() -> None:
    """Run the command line. A `UserError` prints its message and exits with status 2."""
    # Looking for cycles among the libraries' objects, as they load and again at exit, costs a tenth of a second.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    configure_thread_pools()
    try:
        cli()
    except UserError as error:
        print(f"nearkin: {error}", file=sys.stderr)
        sys.exit(2)
