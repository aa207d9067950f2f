"""Rule learning from a dataset and its timelines, shared by the server and `nearkin concepts`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearkin.concepts.arrays import Ints
from nearkin.concepts.inputs import build_learner_records
from nearkin.concepts.learning import AcceptedRule, RuleLearningConfig, learn_rules
from nearkin.concepts.network import RulePatterns, TanClassifier
from nearkin.concepts.records import EventArrays
from nearkin.concepts.results import CodeLabel, PatternCounts, RuleLearningResult, RuleSet, SampleSizes
from nearkin.concepts.rules import Condition, EventCode, Rule, list_code_groups
from nearkin.concepts.settings import ConceptSettings
from nearkin.concepts.splitting import DataSplit
from nearkin.core.errors import InputError
from nearkin.core.types import UNKNOWN_LABEL, Bools, Floats, ProgressCallback
from nearkin.events.readers.kinds import get_canonical_kind
from nearkin.events.timelines import Timelines
from nearkin.tables.parsing.dataset import Dataset
from nearkin.tables.parsing.outcomes import get_level_of_interest
from nearkin.tables.schema.normalization import format_value, normalize_text
from nearkin.tables.schema.schema import Outcome, Schema


@dataclass(frozen=True)
class ConceptDiscovery:
    """The learned rules, and how they apply to the dataset that they were learned from."""

    result: RuleLearningResult
    used_for_selection: Bools  # (patient_count,): whose labels were used to select the rules
    coverage: Bools  # (patient_count, rule_count)

    def predict_probabilities(self) -> Floats:
        """Return probabilities of shape (patient_count, level_count).

        They come from a tree-augmented naive Bayes classifier, fitted to the selection and held-out patients together.
        """
        selection_counts, held_out_counts = self.result.model.get_patterns(len(self.result.levels))
        return TanClassifier.fit(selection_counts + held_out_counts).predict(self.coverage)


def discover_concepts(
    dataset: Dataset, timelines: Timelines, settings: ConceptSettings, seed: int, on_progress: ProgressCallback
) -> ConceptDiscovery:
    """Learn rules and code groups on a training and a tuning split, and evaluate them on a held-out split.

    Raises `InputError` if `settings` names an outcome, level or event kind that the data lacks.
    """
    outcome, level = resolve_target(dataset, settings)
    labels = dataset.labels[:, dataset.schema.outcomes.index(outcome)]
    is_known = labels != UNKNOWN_LABEL
    is_case = labels == outcome.levels.index(level)
    split = _split_patients(dataset, is_known, is_case, seed)

    on_progress("Indexing the events", 0.05)
    records = build_learner_records(timelines, settings.gap_days, dataset.schema.columns, dataset.values)
    plan = RuleLearningConfig(
        resolve_grouped_kinds(timelines, settings), settings.margin, settings.most_rules, settings.most_conditions
    )

    def learn_rule_set(plan: RuleLearningConfig, stage: str, start: float, end: float) -> RuleSet:
        def report_rule_count(rule_count: int) -> None:
            # The final rule count is unknown, so each rule completes a fixed fraction of the remaining progress.
            on_progress(f"{stage}: {rule_count} so far", end - (end - start) * 0.8**rule_count)

        is_learnable = all(is_case[part].any() and not is_case[part].all() for part in (split.training, split.tuning))
        accepted_rules = learn_rules(records, is_case, split, plan, report_rule_count) if is_learnable else []
        return _build_rule_set(accepted_rules, records, labels, len(outcome.levels), split)

    model = learn_rule_set(plan, "Searching for rules", 0.1, 0.75)
    ungrouped_plan = replace(plan, grouped_kinds=())
    result = RuleLearningResult(
        outcome=outcome.name,
        levels=outcome.levels,
        level=level,
        id_column=dataset.schema.id_column,
        gap_days=settings.gap_days,
        share_in_gap=int((timelines.rows["days_before"] < settings.gap_days).sum()) / max(len(timelines.rows), 1),
        margin=settings.margin,
        sizes=SampleSizes(
            patients=len(labels),
            cases=int(is_case.sum()),
            **{name: int(part.sum()) for name, part in vars(split).items()},
        ),
        model=model,
        without_groups=learn_rule_set(ungrouped_plan, "Comparing without groups", 0.75, 0.95)
        if plan.grouped_kinds
        else None,
        names=list(_iter_code_labels(model.rules, records, timelines, dataset.schema)),
        group_support=[
            int(records.compute_coverage(Rule((Condition(group),))).sum()) for group in list_code_groups(model.rules)
        ],
    )
    return ConceptDiscovery(result, split.used_for_selection, records.build_coverage_matrix(model.rules))


def resolve_target(dataset: Dataset, settings: ConceptSettings) -> tuple[Outcome, str]:
    """Return the outcome and the level of it to predict. Raises `InputError` for an unknown name."""
    names = [outcome.name for outcome in dataset.schema.outcomes]
    index = names.index(_resolve_name(settings.outcome or names[0], names, "an outcome"))
    outcome, labels = dataset.schema.outcomes[index], dataset.labels[:, index]
    if requested_level := settings.level or outcome.adverse:
        return outcome, _resolve_name(requested_level, outcome.levels, f"a level of {format_value(outcome.name)}")
    return outcome, outcome.levels[get_level_of_interest(outcome, labels)]


def _resolve_name(input_name: str, choices: list[str], description: str) -> str:
    for choice in choices:
        if normalize_text(choice) == normalize_text(input_name):
            return choice
    raise InputError(
        f"{format_value(input_name)} is not {description}. Choose from {', '.join(map(format_value, choices[:30]))}."
    )


def list_event_kinds(timelines: Timelines) -> list[str]:
    """Return the distinct event kinds, sorted."""
    return timelines.codes["kind"].unique().sort().to_list()


def resolve_grouped_kinds(timelines: Timelines, settings: ConceptSettings) -> frozenset[str]:
    """Return the event kinds whose codes may be grouped: by default, all but measurements."""
    kinds = list_event_kinds(timelines)
    if not settings.groups:
        return frozenset()
    if settings.kinds is None:
        return frozenset(kind for kind in kinds if get_canonical_kind(kind) != "measurement")
    return frozenset(_resolve_name(kind, kinds, "a kind of event in these records") for kind in settings.kinds)


def _split_patients(dataset: Dataset, is_known: Bools, is_case: Bools, seed: int) -> DataSplit:
    """Draw the split in order of the ids, so that it does not depend on the order of the file's rows."""
    order = np.array(sorted(range(len(is_known)), key=dataset.ids.__getitem__))
    person_ids = np.arange(len(is_known))
    if dataset.groups is not None:
        _, first_rows, person_indices = np.unique(dataset.groups[order], return_index=True, return_inverse=True)
        person_ids = first_rows[person_indices]
    sorted_split = DataSplit.draw_split(is_known[order], is_case[order], person_ids, seed)
    return DataSplit(*(part[np.argsort(order)] for part in vars(sorted_split).values()))


def _build_rule_set(
    accepted_rules: list[AcceptedRule], records: EventArrays, labels: Ints, level_count: int, split: DataSplit
) -> RuleSet:
    coverage = records.build_coverage_matrix([accepted_rule.rule for accepted_rule in accepted_rules])
    selection_counts, held_out_counts = (
        PatternCounts.from_patterns(RulePatterns.from_coverage(coverage[part], labels[part], level_count))
        for part in (split.used_for_selection, split.held_out)
    )
    return RuleSet(
        admitted=accepted_rules, support=coverage.sum(axis=0).tolist(), spent=selection_counts, held_out=held_out_counts
    )


def _iter_code_labels(
    rules: list[Rule], records: EventArrays, timelines: Timelines, schema: Schema
) -> Iterator[CodeLabel]:
    label_by_code = {
        EventCode(kind, text): (name if has_name else None, unit)
        for kind, text, name, has_name, unit in timelines.codes.select("kind", "code", "name", "named", "unit").rows()
    }
    columns = {column.name: (column.label, column.unit) for column in schema.columns}
    for code in sorted({code for rule in rules for code in rule.codes}):
        name, unit = columns[code.kind] if code.attribute else label_by_code[code]
        yield CodeLabel(
            code=code,
            name=name,
            unit=unit,
            patients=int(records.build_patient_mask(records.find_code_entries((code,))).sum()),
        )
