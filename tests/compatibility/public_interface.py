"""The names that outside programs rely on: the OpenAPI document, the commands with their options, and the settings."""

from typer.main import get_command

from nearkin.cli import cli
from nearkin.core.settings import Settings


def list_command_options(command, prefix="nearkin"):
    """Return each command line, such as "nearkin serve --port", that `command` or a subcommand accepts."""
    options = [name for parameter in command.params for name in parameter.opts + parameter.secondary_opts]
    lines = [prefix, *(f"{prefix} {name}" for name in options if name.startswith("-"))]
    for name, subcommand in getattr(command, "commands", {}).items():
        lines += list_command_options(subcommand, f"{prefix} {name}")
    return lines


def describe_interface(application):
    return {
        "openapi": application.openapi(),
        "commands": list_command_options(get_command(cli)),
        "settings": list(Settings.model_fields),
    }
