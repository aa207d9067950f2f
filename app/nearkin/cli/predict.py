"""The `nearkin predict` command, and the file options that other commands share with it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.core.errors import InputError

if TYPE_CHECKING:
    from nearkin.tables.io.reader import Table
    from nearkin.tables.parsing.dataset import Dataset
    from nearkin.tables.schema.plan import ImportPlan

_OUTCOME_HELP = "An outcome column; empty is unknown. Repeatable."

FileArgument = Annotated[Path, typer.Argument(help="A table with a row for each patient.", show_default=False)]
IdColumnOption = Annotated[str, typer.Option("--id", help="The column of patient ids.")]
OutcomesOption = Annotated[list[str], typer.Option("--outcome", help=_OUTCOME_HELP)]
IgnoreOption = Annotated[list[str] | None, typer.Option("--ignore", help="A column to leave out. Repeatable.")]
ConfirmOption = Annotated[
    list[str] | None, typer.Option("--confirm", help="A column to exempt from leakage screening. Repeatable.")
]
PlanFileOption = Annotated[
    Path | None, typer.Option("--plan", help="Roles, filters and merged levels, as a JSON file.")
]


def predict(
    file: FileArgument,
    id_column: Annotated[
        str | None, typer.Option("--id", help="The column of patient ids. By default, rows are numbered from 1.")
    ] = None,
    outcomes: Annotated[list[str] | None, typer.Option("--outcome", help=_OUTCOME_HELP)] = None,
    ignored: IgnoreOption = None,
    confirmed: ConfirmOption = None,
    group: Annotated[str | None, typer.Option(help="The column that identifies the rows of one person.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet to read, if a workbook has several tables.")] = None,
    header: Annotated[bool | None, typer.Option(help="Overrides the guess of whether the first row is names.")] = None,
    plan: PlanFileOption = None,
    new: Annotated[Path | None, typer.Option(help="Score this table's patients instead of the cohort's.")] = None,
    method: Annotated[str | None, typer.Option(help="full (the Bayesian model) or paper (label propagation).")] = None,
    neighbors: Annotated[int | None, typer.Option(help="k, the number of neighbours of each patient.")] = None,
    spread: Annotated[float | None, typer.Option(help="λ of label propagation. Cross-validated unless set.")] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed.")] = None,
    settings: Annotated[str, typer.Option(help="Any other cohort settings, as JSON.")] = "{}",
) -> None:
    """Print each patient's risks as CSV."""
    from nearkin.core import cluster
    from nearkin.pipeline.csv_export import iter_csv_chunks
    from nearkin.pipeline.prediction import RiskPredictor
    from nearkin.pipeline.settings import parse_settings, validate_settings
    from nearkin.pipeline.training import build_model

    overrides = {"method": method, "neighbors": neighbors, "spread": spread, "seed": seed}
    cohort_settings = parse_settings(
        dict(parse_settings(settings)) | {name: value for name, value in overrides.items() if value is not None}
    )
    dataset = read_cohort(
        file, id_column, outcomes, ignored, confirmed, plan, group_column=group, sheet=sheet, header=header
    )
    cohort_settings = validate_settings(cohort_settings, dataset.schema)
    external_table = read_file(new) if new else None

    with cluster.connect_scheduler():
        model = build_model(dataset, cohort_settings)
    predictor = RiskPredictor(dataset, cohort_settings, model)
    risk_frames = predictor.score_table(external_table) if external_table else predictor.iter_risk_frames()
    for chunk in iter_csv_chunks(risk_frames):
        sys.stdout.buffer.write(chunk.encode())


def read_cohort(
    file: Path,
    id_column: str | None,
    outcomes: list[str] | None,
    ignored_columns: list[str] | None = None,
    confirmed_columns: list[str] | None = None,
    plan_file: Path | None = None,
    **overrides: object,
) -> Dataset:
    """Return the dataset that uploading `file` would give, and print the import's notices to standard error."""
    from nearkin.tables.loading import apply_import_plan

    plan = read_plan(plan_file).apply_overrides(id_column=id_column, outcomes=outcomes or None, **overrides)
    plan = plan.update_columns(ignored_columns or (), role="ignored").update_columns(
        confirmed_columns or (), confirmed=True
    )
    import_result = apply_import_plan(read_file(file, plan.sheet, plan.header), plan)
    for notice in import_result.list_notices():
        print(notice, file=sys.stderr)
    if import_result.warnings:
        print("Answer with --confirm COLUMN, --ignore COLUMN or a --plan.", file=sys.stderr)
    return import_result.dataset


def read_plan(path: Path | None) -> ImportPlan:
    """Return the import plan in the JSON file `path`, or the default plan if `path` is None."""
    from nearkin.tables.schema.plan import ImportPlan, parse_plan

    return parse_plan(_read_bytes(path)) if path else ImportPlan()


def read_file(path: Path, sheet: str | None = None, has_header: bool | None = None) -> Table:
    """Return the table in the file `path`. Raise InputError if it cannot be read."""
    from nearkin.tables.io.reader import read_table

    return read_table(_read_bytes(path), sheet, has_header)


def _read_bytes(path: Path) -> bytes:
    from nearkin.tables.schema.limits import MAX_BYTES

    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
