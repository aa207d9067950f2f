"""Argument parsing for the benchmark commands."""

import argparse


def create_parser(docstring: str | None, command: str | None = None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(command, description=docstring, formatter_class=argparse.RawDescriptionHelpFormatter)
