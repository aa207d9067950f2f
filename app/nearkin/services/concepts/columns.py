"""The names of the columns that rules and groups become, within one learning run and across runs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy.orm import Session

from nearkin.concepts.formatting import RuleFormatter
from nearkin.concepts.results import RuleLearningResult
from nearkin.concepts.rules import Condition, Rule
from nearkin.services.concepts import repository
from nearkin.tables.schema.normalization import normalize_text

RULE_KIND, GROUP_KIND = "rule", "group"
_NAME_PATTERN = re.compile(rf"concepts ([0-9]{{1,9}}): (?:{RULE_KIND}|{GROUP_KIND}) [0-9]+")


@dataclass(frozen=True)
class ConceptColumn:
    """The column name and display label of a rule or group."""

    name: str
    label: str


def get_definitions(result: RuleLearningResult, learning_sequence: int) -> dict[str, Rule]:
    """Return each column's rule by name, which includes `learning_sequence`: a build can predate a run."""
    suffixes = {rule: f"{RULE_KIND} {number}" for number, rule in enumerate(result.model.rules, 1)}
    # A rule that consists of one group shares that group's column.
    suffixes |= {Rule((Condition(group),)): f"{GROUP_KIND} {number}" for number, group in enumerate(result.groups, 1)}
    return {f"concepts {learning_sequence}: {suffix}": rule for rule, suffix in suffixes.items()}


def parse_learned_sequence(column_name: str) -> int | None:
    """Return the sequence number of the learning run in `column_name`, or None if it names no rule or group."""
    match = _NAME_PATTERN.fullmatch(normalize_text(column_name))
    return int(match[1]) if match else None


def get_code_column_name(rule: Rule, result: RuleLearningResult) -> str | None:
    """If `rule` only tests for the presence of one code, return the name of the column that holds that code."""
    if len(rule.codes) != 1:
        return None
    [code] = rule.codes
    if rule != Rule((Condition((code,)),)):
        return None
    if code.attribute:
        return code.kind if code.text else None
    return f"{code.kind}: {RuleFormatter(result, {}).get_code_name(code)}"


def resolve_concept_columns(session: Session, cohort_id: str, column_names: Iterable[str]) -> dict[str, ConceptColumn]:
    """Map those of `column_names` that name a rule or group of any learning run to its column in the latest run.

    One that the latest run did not find keeps its name.
    """
    sequences = {name: sequence for name in column_names if (sequence := parse_learned_sequence(name))}
    concepts = repository.load_current_concepts(session, cohort_id) if sequences else None
    if concepts is None:
        return {}
    latest_names = {
        rule: name for name, rule in get_definitions(concepts.result, concepts.content.learning_sequence).items()
    }
    columns = {}
    for name, sequence in sequences.items():
        if not repository.has_learning_result(session, cohort_id, sequence):
            continue
        result = repository.load_learning_result(session, cohort_id, sequence)
        if rule := get_definitions(result, sequence).get(normalize_text(name)):
            formatter = RuleFormatter(concepts.result if rule in latest_names else result, concepts.content.decisions)
            columns[name] = ConceptColumn(latest_names.get(rule, name), formatter.format_rule_label(rule))
    return columns


def resolve_column_names(session: Session, cohort_id: str, column_names: Iterable[str]) -> dict[str, str]:
    """Map each of `column_names` to the normalized name of that column in the next build."""
    names = {name: name for name in column_names}
    names |= {name: column.name for name, column in resolve_concept_columns(session, cohort_id, names).items()}
    return {name: normalize_text(latest_name) for name, latest_name in names.items()}
