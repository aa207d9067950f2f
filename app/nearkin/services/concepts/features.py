"""Accepted rules and groups as 0/1 columns, for a cohort's patients and for external samples."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl
from sqlalchemy.orm import Session

from nearkin.concepts.formatting import RuleFormatter
from nearkin.concepts.inputs import build_learner_records
from nearkin.concepts.results import (
    ConceptDecisions,
    RuleLearningResult,
    compute_concept_id,
    get_accepted_mask,
    is_rejected,
)
from nearkin.concepts.rules import Condition, Rule, list_code_groups
from nearkin.core.types import ProgressCallback
from nearkin.events.features.scoring_input import ExternalEventSamples
from nearkin.events.timelines import Timelines
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.cohorts import cohorts
from nearkin.services.concepts import repository
from nearkin.services.concepts.columns import (
    GROUP_KIND,
    RULE_KIND,
    get_code_column_name,
    get_definitions,
    parse_learned_sequence,
    resolve_column_names,
    resolve_concept_columns,
)
from nearkin.services.context import AppContext
from nearkin.services.events import repository as events
from nearkin.services.state.patients import CohortPatients
from nearkin.tables.parsing.dataset import append_numeric_columns
from nearkin.tables.parsing.scoring_input import read_patients
from nearkin.tables.schema.normalization import normalize_text
from nearkin.tables.schema.schema import Column, Schema

# A one-code rule differs from the code's column only by `gap_days`. It is a duplicate if it covers this fraction of
# the patients who have the code.
MIN_DUPLICATE_COVERAGE = 0.9


def add_features(
    context: AppContext,
    cohort_id: str,
    patients: CohortPatients,
    settings: CohortSettings,
    on_progress: ProgressCallback,
) -> CohortPatients:
    """Return `patients` with a column for each active rule and group, and with `used_for_selection` updated."""
    with context.sessions() as session:
        concepts = repository.load_current_concepts(session, cohort_id) if settings.concepts.in_model else None
        if concepts is None:
            return patients
        used_for_selection = np.isin(
            patients.keys, repository.load_selection_keys(session, cohort_id, concepts.content.learning_sequence)
        )
        factor_names = set(resolve_column_names(session, cohort_id, settings.factors.keep).values())
    result, decisions, learning_sequence = (
        concepts.result,
        concepts.content.decisions,
        concepts.content.learning_sequence,
    )
    definitions, label_by_rule = get_definitions(result, learning_sequence), label_active_rules(result, decisions)
    stored_events = events.load_events(context, cohort_id, patients) if label_by_rule else None
    if stored_events is None:
        return patients

    on_progress("Applying the rules", 0.15)
    selected_rules = {name: rule for name, rule in definitions.items() if rule in label_by_rule}
    attributes = _list_attribute_columns(selected_rules.values(), patients.dataset.schema)
    timelines = stored_events.timelines.select_window(settings.events.from_days, settings.events.until_days)
    columns = _compute_rule_columns(selected_rules, timelines, result.gap_days, attributes, patients.dataset.values)
    for name, rule in selected_rules.items():
        code_column = _find_column(patients.dataset.schema, get_code_column_name(rule, result))
        if code_column is None:
            continue
        has_code = patients.dataset.values[code_column.name] == 1 if not rule.conditions[0].is_attribute else None
        if has_code is not None and columns[name].filter(has_code).to_numpy().mean() < MIN_DUPLICATE_COVERAGE:
            label_by_rule[rule] = (RULE_KIND, f"{label_by_rule[rule][1]} (at least {result.gap_days:g} days earlier)")
        elif name not in factor_names or normalize_text(code_column.name) in factor_names:
            columns = columns.drop(name)
    if not columns.width:
        return patients
    # The value is missing, not 0, for a patient whose events were never uploaded.
    dataset = append_numeric_columns(
        patients.dataset, columns.select(pl.when(pl.Series(stored_events.has_records)).then(pl.all()))
    )
    for column in dataset.schema.columns:
        if column.name in selected_rules:
            column.code_kind, column.label = label_by_rule[selected_rules[column.name]]
    if dataset.groups is not None:  # a person's other rows, including later ones, would leak the same outcome
        used_for_selection = np.isin(dataset.groups, dataset.groups[used_for_selection])
    return replace(
        patients,
        dataset=dataset,
        used_for_selection=used_for_selection
        if patients.used_for_selection is None
        else used_for_selection | patients.used_for_selection,
    )


def label_active_rules(result: RuleLearningResult, decisions: ConceptDecisions) -> dict[Rule, tuple[str, str]]:
    """Return the column kind and label of each rule and group that `decisions` leave as a feature."""
    formatter = RuleFormatter(result, decisions)
    active_groups = list_code_groups(rule for rule in result.model.rules if not is_rejected(rule, decisions))
    accepted_groups = [group for group in active_groups if not is_rejected(group, decisions)]
    return {
        rule: (RULE_KIND, formatter.format_rule_label(rule))
        for rule in compress(result.model.rules, get_accepted_mask(result.model.rules, decisions))
    } | {Rule((Condition(group),)): (GROUP_KIND, formatter.format_group_label(group)) for group in accepted_groups}


def has_active_factor(
    session: Session, cohort_id: str, concepts: repository.StoredConcepts, factor_names: Collection[str]
) -> bool:
    """Return whether one of `factor_names` is not a concept, or is a concept that `concepts` leaves active."""
    columns = resolve_concept_columns(session, cohort_id, factor_names)
    definitions = get_definitions(concepts.result, concepts.content.learning_sequence)
    active_rules = label_active_rules(concepts.result, concepts.content.decisions)
    return any(name not in columns or definitions.get(columns[name].name) in active_rules for name in factor_names)


def list_feature_rule_ids(context: AppContext, cohort_id: str) -> set[str]:
    """Return the ids of the rules that a build with the present settings uses, as a column or through their code's."""
    settings = cohorts.get_settings(context, cohort_id)
    with context.sessions() as session:
        concepts = repository.load_current_concepts(session, cohort_id) if settings.concepts.in_model else None
        factor_names = set(resolve_column_names(session, cohort_id, settings.factors.keep).values())
    if concepts is None:
        return set()
    result = concepts.result
    accepted_rules = set(
        compress(result.model.rules, get_accepted_mask(result.model.rules, concepts.content.decisions))
    )
    return {
        compute_concept_id(rule)
        for name, rule in get_definitions(result, concepts.content.learning_sequence).items()
        if rule in accepted_rules
        and (not factor_names or factor_names & {name, normalize_text(get_code_column_name(rule, result) or name)})
    }


def compute_scoring_features(
    context: AppContext, cohort_id: str, schema: Schema, samples: ExternalEventSamples
) -> dict[str, list[float]]:
    """Return the value of each rule and group column of the built `schema` for `samples`, by column name."""
    names = [column.name for column in schema.columns if column.code_kind in (RULE_KIND, GROUP_KIND)]
    learning_sequence = next(filter(None, map(parse_learned_sequence, names)), None)
    if learning_sequence is None:
        return {}
    with context.sessions() as session:
        result = repository.load_learning_result(session, cohort_id, learning_sequence)
    selected_rules = {name: rule for name, rule in get_definitions(result, learning_sequence).items() if name in names}
    table_schema = cohorts.get_uploaded_schema(context, cohort_id)
    attributes = _list_attribute_columns(selected_rules.values(), table_schema)
    required_names = {normalize_text(column.name) for column in attributes}
    attribute_records = [
        {key: value for key, value in record.items() if normalize_text(key) in required_names}
        for record in samples.attributes
    ]
    values, _ = read_patients(table_schema.model_copy(update={"columns": attributes}), attribute_records)
    return _compute_rule_columns(selected_rules, samples.timelines, result.gap_days, attributes, values).to_dict(
        as_series=False
    )


def _find_column(schema: Schema, name: str | None) -> Column | None:
    return (
        next((column for column in schema.columns if normalize_text(column.name) == normalize_text(name)), None)
        if name
        else None
    )


def _list_attribute_columns(rules: Iterable[Rule], schema: Schema) -> list[Column]:
    names = {condition.codes[0].kind for rule in rules for condition in rule.conditions if condition.is_attribute}
    return [column for column in schema.columns if column.name in names]


def _compute_rule_columns(
    rules: Mapping[str, Rule], timelines: Timelines, gap_days: float, attributes: list[Column], values: pl.DataFrame
) -> pl.DataFrame:
    records = build_learner_records(timelines, gap_days, attributes, values)
    return pl.DataFrame({name: records.compute_coverage(rule).astype(float) for name, rule in rules.items()})
