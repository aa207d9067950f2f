"""Location of the templates, static files and migrations."""

from pathlib import Path


def get_resource_directory(name: str) -> Path:
    """Return the directory `name`: inside the package in a wheel, or at the root of a checkout."""
    package_directory = Path(__file__).parents[1]
    return package_directory / name if (package_directory / name).is_dir() else package_directory.parents[1] / name
