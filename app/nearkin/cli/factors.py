"""The `nearkin factors` command, which selects features from a file of any size without a server."""

import json
import math
import sys
from functools import partial
from typing import Annotated, Literal

import typer

from nearkin.cli.predict import FileArgument, IgnoreOption, PlanFileOption, read_plan
from nearkin.core.errors import InputError
from nearkin.factors.criterion_names import DEFAULT_TOP, CriterionName

FactorOutputFormat = Literal["json", "csv", "table"]


def factors(
    file: FileArgument,
    outcome: Annotated[str, typer.Option(help="The outcome column. Patients whose cell is empty are left out.")],
    id_column: Annotated[str | None, typer.Option("--id", help="The column of patient ids.")] = None,
    criterion: Annotated[CriterionName, typer.Option(case_sensitive=False, help="How columns are scored.")] = "jmi",
    top: Annotated[int, typer.Option(min=1, help="How many factors to pick.")] = DEFAULT_TOP,
    beta: Annotated[float, typer.Option(min=0, help="β, the weight of redundancy in mifs.")] = 1.0,
    ignored: IgnoreOption = None,
    categories: Annotated[list[str] | None, typer.Option("--category", help="A column of codes. Repeatable.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet to read, if a workbook has several tables.")] = None,
    header: Annotated[bool | None, typer.Option(help="Overrides the guess of whether the first row is names.")] = None,
    plan_file: PlanFileOption = None,
    output_format: Annotated[FactorOutputFormat, typer.Option("--format", case_sensitive=False)] = "json",
) -> None:
    """Select the columns with the most mutual information about an outcome. Scores are in bits."""
    from nearkin.core import cluster
    from nearkin.factors import criteria
    from nearkin.factors.selection import select_features
    from nearkin.factors.streaming import open_information
    from nearkin.tables.io.chunks import read_chunks

    if not math.isfinite(beta):
        raise InputError(f"--beta is {beta}. Give a number, usually between 0 and 1.")
    plan = read_plan(plan_file)
    plan = plan.apply_overrides(id_column=id_column, outcomes=[outcome], sheet=sheet, header=header)
    plan = plan.update_columns(categories or (), role="category").update_columns(ignored or (), role="ignored")
    chunks = read_chunks(file, plan.sheet, plan.header)
    with (
        cluster.connect_scheduler(),
        open_information(chunks, plan, partial(print, file=sys.stderr)) as (names, information),
    ):
        selection = select_features(information, criteria.build_criterion(criterion, beta), top)
    _print_factors([names[column] for column in selection.columns], selection.scores, output_format)


def _print_factors(names: list[str], scores: list[float], output_format: FactorOutputFormat) -> None:
    scored_features = list(zip(names, scores, strict=True))
    if output_format == "json":
        lines = (json.dumps({"feature": name, "score": score}) for name, score in scored_features)
        text = "[\n  " + ",\n  ".join(lines) + "\n]\n"
    elif output_format == "csv":
        import polars as pl

        from nearkin.pipeline.csv_export import iter_csv_chunks

        text = "".join(iter_csv_chunks(pl.DataFrame({"feature": names, "score": scores})))
    else:
        width = max(map(len, names))
        text = "".join(
            f"{rank:>3}  {name:<{width}} {score:>9.4f}\n" for rank, (name, score) in enumerate(scored_features, 1)
        )
    sys.stdout.buffer.write(text.encode())
