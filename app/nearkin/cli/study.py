"""The `nearkin study` command, which compares query strategies on a fully labeled cohort."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.predict import ConfirmOption, FileArgument, IdColumnOption, IgnoreOption, PlanFileOption, read_cohort
from nearkin.core.errors import InputError

DEFAULT_CLINICIANS = ["outcome", "expert", "seer", "careless"]


def study(
    file: FileArgument,
    id_column: IdColumnOption,
    outcome: Annotated[str, typer.Option(help="The outcome column.")],
    ignored: IgnoreOption = None,
    confirmed: ConfirmOption = None,
    plan: PlanFileOption = None,
    clinician: Annotated[
        list[str], typer.Option(help="outcome, expert, seer, naive, careless, lazy or backwards. Repeatable.")
    ] = DEFAULT_CLINICIANS,
    answers: Annotated[int, typer.Option(min=1, help="Questions that each method asks.")] = 30,
    folds: Annotated[int, typer.Option(min=2, help="The number of folds. Each in turn is the labeled set.")] = 4,
    repeats: Annotated[int, typer.Option(min=1, max=1000)] = 1,
    patients: Annotated[int, typer.Option(min=20, max=5000, help="A larger cohort is sampled down to this.")] = 800,
    neighbors: Annotated[int, typer.Option(help="k, the neighbours of each patient.")] = 8,
    seed: int = 0,
    output: Annotated[Path, typer.Option(help="The directory for study.csv and study.html.")] = Path(),
) -> None:
    """Compare methods with simulated clinicians. Prints the final figures as CSV, and writes a report."""
    import polars as pl

    from nearkin.cli.progress import show_progress
    from nearkin.core import cluster
    from nearkin.evaluation import experiment
    from nearkin.evaluation.simulated_clinicians import CLINICIAN_TYPES
    from nearkin.evaluation.strategies import TRUE_OUTCOMES
    from nearkin.pipeline.prediction import build_training_data
    from nearkin.pipeline.settings import parse_settings
    from nearkin.web.rendering import render_document

    options = parse_settings({"neighbors": neighbors, "seed": seed})
    dataset = read_cohort(file, id_column, [outcome], ignored, confirmed, plan)
    if not dataset.schema.columns:
        raise InputError(f"{file.name} has no feature columns to compare patients by.")
    design = experiment.ExperimentConfig(list(dict.fromkeys(clinician)), answers, folds, repeats, patients, options)
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {output}: {error.strerror}.") from None

    with cluster.connect_scheduler(), show_progress(print_lines=True) as on_progress:
        features = build_training_data(dataset, options).features
        results = experiment.run_experiment(features, dataset.labels[:, 0], dataset.groups, design, on_progress)

    summary = experiment.summarize_results(results)
    html = render_document(
        "reports/study.html",
        source=file.name,
        outcome=outcome,
        design=design,
        curves=experiment.build_learning_curves(summary),
        kinds=CLINICIAN_TYPES,
        true_outcomes=TRUE_OUTCOMES,
    )
    results.write_csv(output / "study.csv")
    (output / "study.html").write_text(html, encoding="utf-8")
    print(summary.filter(pl.col("answers") == answers).write_csv(float_precision=4), end="")
    print(f"Wrote {output / 'study.csv'} and {output / 'study.html'}", file=sys.stderr)
