"""The `nearkin concepts` command, which learns rules and code groups from two files without a server."""

import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli.predict import FileArgument, IdColumnOption, IgnoreOption, read_file
from nearkin.core.errors import InputError

if TYPE_CHECKING:
    from nearkin.concepts.report import ConceptReport, RuleView
    from nearkin.events.timelines import Timelines
    from nearkin.tables.parsing.dataset import Dataset


class ConceptOutputFormat(StrEnum):
    """The values of `--format`."""

    text = "text"
    json = "json"
    csv = "csv"


def concepts(
    patients: FileArgument,
    events: Annotated[Path, typer.Argument(help="A table of patient_id, date, kind, code and value.")],
    id_column: IdColumnOption,
    outcome: Annotated[str, typer.Option(help="The outcome column; empty is unknown.")],
    index_date: Annotated[str, typer.Option(help="The column of the dates that predictions are made on.")],
    level: Annotated[str | None, typer.Option(help="The level to predict. By default 'yes', or the rarest.")] = None,
    ignored: IgnoreOption = None,
    person: Annotated[str | None, typer.Option(help="The column that is the same on all rows of one person.")] = None,
    groups: Annotated[bool, typer.Option(help="Invent groups of codes, or run plain VISTA.")] = True,
    kinds: Annotated[
        list[str] | None, typer.Option("--group-kind", help="A kind of code that may be grouped. Repeatable.")
    ] = None,
    gap_days: Annotated[float | None, typer.Option(help="Cut events off this long before the index date (7).")] = None,
    margin: Annotated[float | None, typer.Option(help="The minimum relative gain in AUC-PR per rule (0.01).")] = None,
    most_rules: Annotated[int | None, typer.Option(help="The maximum number of rules (20).")] = None,
    most_conditions: Annotated[int | None, typer.Option(help="The maximum number of conditions per rule (3).")] = None,
    seed: Annotated[int, typer.Option(help="Decides which patients are held out.")] = 0,
    output: Annotated[
        ConceptOutputFormat, typer.Option("--format", help="csv is the risks alone; json has everything.")
    ] = ConceptOutputFormat.text,
    database: Annotated[Path | None, typer.Option(help="Write a new SQLite file that the rules' SQL runs on.")] = None,
) -> None:
    """Learn rules associated with an outcome, and groups of drugs and diagnoses, from patients' events."""
    from nearkin.cli.progress import show_progress
    from nearkin.concepts import sql
    from nearkin.concepts.discovery import discover_concepts
    from nearkin.concepts.report import build_concept_report
    from nearkin.pipeline.concept_risks import build_risk_frame
    from nearkin.pipeline.csv_export import iter_csv_chunks
    from nearkin.pipeline.settings import parse_settings

    overrides = {"level": level, "groups": groups, "kinds": kinds, "gap_days": gap_days, "margin": margin}
    overrides |= {"most_rules": most_rules, "most_conditions": most_conditions}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    settings = parse_settings({"seed": seed, "concepts": overrides})
    dataset, timelines = _read_inputs(patients, events, id_column, outcome, index_date, ignored or [], person)

    with show_progress() as on_progress:
        discovery = discover_concepts(dataset, timelines, settings.concepts, settings.seed, on_progress)
    report = build_concept_report(discovery.result, {})
    if report.note and output is not ConceptOutputFormat.text:
        print(_escape_control_characters(report.note), file=sys.stderr)
    if database:
        _write_new_file(database, sql.export_sqlite_database(dataset, timelines, discovery.result.model.rules))
    chunks: Iterable[str]
    if output is ConceptOutputFormat.text:
        chunks = (f"{_escape_control_characters(line)}\n" for line in _iter_report_lines(report))
    elif output is ConceptOutputFormat.csv:
        chunks = iter_csv_chunks(build_risk_frame(discovery, dataset))
    else:
        risks = build_risk_frame(discovery, dataset).write_json()
        chunks = [report.model_dump_json().removesuffix("}"), ',"risks":', risks, "}\n"]
    sys.stdout.buffer.writelines(chunk.encode() for chunk in chunks)


def _read_inputs(
    patients: Path,
    events: Path,
    id_column: str,
    outcome: str,
    index_date: str,
    ignored_columns: list[str],
    person_column: str | None,
) -> tuple[Dataset, Timelines]:
    """Return the dataset and timelines.

    Columns without a role become attributes, a birth date becomes an age, and a death date is excluded.
    """
    from nearkin.events.design.attributes import AGE_COLUMN
    from nearkin.events.design.cohort_builder import read_study
    from nearkin.events.readers.layout_detection import find_birth_death_columns
    from nearkin.tables.schema.normalization import ColumnNameResolver, format_value

    headers = read_file(patients).cells.columns
    vital_columns = find_birth_death_columns(headers)
    role_columns = filter(None, [id_column, outcome, index_date, person_column, *ignored_columns])
    excluded_columns = {*map(ColumnNameResolver(headers).resolve_name, role_columns), *vital_columns.values()}
    attributes = [name for name in headers if name not in excluded_columns] + [AGE_COLUMN] * (
        vital_columns["birth"] is not None
    )
    dataset, timelines = read_study(
        patients, events, id_column, outcome, index_date, list(dict.fromkeys(attributes)), person_column
    )
    for column in dataset.schema.excluded:
        if column.name in attributes:
            print(
                _escape_control_characters(f"Column {format_value(column.name)} is not used: {column.reason}."),
                file=sys.stderr,
            )
    return dataset, timelines


def _write_new_file(path: Path, data: bytes) -> None:
    try:
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def _escape_control_characters(line: str) -> str:
    """Return `line` with control characters escaped, so that a code or name cannot inject terminal sequences."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in line
    )


def _iter_report_lines(report: ConceptReport) -> Iterator[str]:
    sizes = report.sizes
    yield f"Rules for {report.outcome} = {report.level}, from events at least {report.gap_days:g} days before the index"
    yield f"Patients: {sizes.training:,} for training, {sizes.tuning:,} for tuning, {sizes.held_out:,} held out"
    for rule in report.rules:
        yield from ("", f"{rule.number}. {rule.sentence}", *(f"   {line}" for line in _iter_rule_lines(rule)))
    group_by_id = {group.id: group for group in report.groups}
    for group in report.groups:
        subgroups = [group_by_id[subgroup] for subgroup in group.contains]
        yield from ("", f"{group.name}: {len(group.codes)} codes, {group.support:,} patients")
        yield from (f"   all of {subgroup.name}" for subgroup in subgroups)
        direct_members = (
            member for member in group.members if not any(member.code in subgroup.codes for subgroup in subgroups)
        )
        yield from (f"   {member.code}{f'  {member.name}' * (member.name != member.code)}" for member in direct_members)
    yield ""
    yield from (f"Held-out AUC-PR {curve.name.lower()}: {curve.auc_pr:.3f}" for curve in report.curves)
    if report.base_rate:
        yield f"Held-out AUC-PR of guessing: {report.base_rate:.3f}"
    yield from filter(None, [report.note, report.caution])


def _iter_rule_lines(rule: RuleView) -> Iterator[str]:
    ratio = "none, as the patients are too few"
    if rule.interval:
        ratio = f"{rule.risk_ratio:.2f} (95% interval {rule.interval[0]:.2f} to {rule.interval[1]:.2f})"
    support_text = "Supported" if rule.supported else "Not confirmed"
    yield f"Covers {rule.support:,} patients. Held-out risk ratio: {ratio}. {support_text}."
    yield rule.clause
    yield from f"{rule.sql};".split("\n")
