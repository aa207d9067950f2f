"""The report of learned rules and groups, shared by the web page, REST and the command line."""

from itertools import compress

from pydantic import BaseModel, Field

from nearkin.concepts import sql
from nearkin.concepts.evidence import RuleEvidence, TwoByTwoTable, evaluate_rules
from nearkin.concepts.formatting import RuleFormatter
from nearkin.concepts.learning import AcceptedRule
from nearkin.concepts.network import NO_PARENT, TanClassifier
from nearkin.concepts.results import (
    ConceptDecisions,
    RuleLearningResult,
    RuleSet,
    SampleSizes,
    compute_concept_id,
    get_accepted_mask,
    is_rejected,
)
from nearkin.concepts.rules import CodeGroup, list_code_groups, list_subgroups
from nearkin.core.types import Bools

CAUTION_MESSAGE = (
    "These are associations in past records, not causes. A drug may only mark the illness that it is given for, "
    "and a group's members need share nothing but their link with the outcome."
)
MIN_RECOMMENDED_CASES = 40  # below this case count, the report warns of low statistical power


class AucPrGain(BaseModel):
    """AUC-PR without and with the rule, at the time it was accepted."""

    training: tuple[float, float]
    tuning: tuple[float, float]


class RuleView(BaseModel):
    """A learned rule as text, clause and SQL, with its held-out evidence and review status."""

    id: str
    number: int
    sentence: str
    label: str = Field(description="The text on patient cards, which omits the outcome.")
    clause: str
    sql: str = Field(description="A query over `patients` and `history` that returns the covered patients.")
    groups: list[str] = Field(description="The ids of the groups that the rule uses.")
    support: int = Field(description="The number of covered patients, including those with an unknown outcome.")
    raises_risk: bool
    held_out: TwoByTwoTable
    risk_ratio: float | None = Field(description="Among held-out patients. Null if they are too few to give one.")
    interval: tuple[float, float] | None = Field(description="The 95% confidence interval of `risk_ratio`.")
    p_value: float = Field(description="One-sided Fisher's exact test, Holm-adjusted for the number of rules.")
    supported: bool = Field(description="Whether the association is significant among held-out patients.")
    gain: AucPrGain
    rejected: bool
    accepted: bool = Field(description="Whether neither the rule nor any of its groups is rejected.")


class GroupMember(BaseModel):
    """A code in a group, with the number of patients who have it."""

    code: str
    name: str
    patients: int


class GroupView(BaseModel):
    """An invented group of codes, with its relations to other groups and to rules."""

    id: str
    name: str
    kind: str
    codes: list[str] = Field(description="All member codes, including those of nested groups.")
    members: list[GroupMember] = Field(description="The same codes, by descending patient count.")
    contains: list[str] = Field(description="The ids of the groups directly inside it.")
    overlaps: list[str] = Field(description="The ids of groups that share codes with it, neither containing the other.")
    rules: list[int] = Field(description="The numbers of the rules that use the group.")
    support: int
    rejected: bool


class NetworkNode(BaseModel):
    """An accepted rule in the classifier's tree. The outcome is an implicit second parent."""

    rule: int
    parent: int | None
    bits: float = Field(description="Conditional mutual information with the parent, given the outcome.")
    probabilities: list[list[float]] = Field(description="P(rule holds), by outcome level and then parent value.")


class NetworkView(BaseModel):
    """The tree-augmented naive Bayes classifier over the accepted rules."""

    prior: list[float] = Field(description="The prior probability of each outcome level.")
    nodes: list[NetworkNode]


class PrecisionRecallCurve(BaseModel):
    """The precision-recall curve on held-out patients, for a classifier fitted without them."""

    name: str
    auc_pr: float
    recall: list[float]
    precision: list[float]


class ConceptReport(BaseModel):
    """The learned rules, groups and classifier for one outcome level, with held-out evaluation."""

    outcome: str
    level: str
    levels: list[str]
    gap_days: float
    margin: float
    caution: str
    note: str | None
    sizes: SampleSizes
    rules: list[RuleView]
    groups: list[GroupView]
    network: NetworkView
    curves: list[PrecisionRecallCurve]
    base_rate: float | None = Field(description="The held-out case fraction, which is a random classifier's AUC-PR.")


def build_concept_report(result: RuleLearningResult, decisions: ConceptDecisions) -> ConceptReport:
    """Return the report for `result`. Rules that `decisions` reject are listed, but omitted from the classifier."""
    formatter, model, level = RuleFormatter(result, decisions), result.model, result.levels.index(result.level)
    selection_counts, held_out_counts = model.get_patterns(len(result.levels))
    is_accepted = get_accepted_mask(model.rules, decisions)
    evidence = evaluate_rules(selection_counts, held_out_counts, level)
    case_count = int(held_out_counts.counts[:, level].sum())
    return ConceptReport(
        **result.model_dump(include={"outcome", "level", "levels", "gap_days", "margin", "sizes"}),
        caution=CAUTION_MESSAGE,
        note=_build_note(result),
        rules=[
            _build_rule_view(index, *arguments, formatter, decisions)
            for index, arguments in enumerate(zip(model.admitted, evidence, strict=True))
        ],
        groups=[_build_group_view(group, formatter, decisions) for group in result.groups],
        network=_build_network_view(
            TanClassifier.fit((selection_counts + held_out_counts).select_rules(is_accepted)),
            (is_accepted.nonzero()[0] + 1).tolist(),
        ),
        curves=[
            _compute_pr_curve(*arguments, result)
            for arguments in _select_compared_rules(result, decisions)
            if case_count
        ],
        base_rate=case_count / result.sizes.held_out if case_count else None,
    )


def _select_compared_rules(result: RuleLearningResult, decisions: ConceptDecisions) -> list[tuple[str, RuleSet, Bools]]:
    """Return each curve's name, rules and mask of accepted rules. Two are compared only if one of them uses a group."""
    model, ungrouped_rules = result.model, result.without_groups
    is_accepted = get_accepted_mask(model.rules, decisions)
    if not is_accepted.any():
        return []
    if ungrouped_rules is None or not list_code_groups(compress(model.rules, is_accepted)):
        return [("Without groups", model, is_accepted)]
    return [
        ("With groups", model, is_accepted),
        ("Without groups", ungrouped_rules, get_accepted_mask(ungrouped_rules.rules, decisions)),
    ]


def _build_note(result: RuleLearningResult) -> str | None:
    if result.share_in_gap > 0.5:
        return (
            f"The gap of {result.gap_days:g} days before the index date leaves out {result.share_in_gap:.0%} "
            "of the events. If they were known when the prediction is due, set a shorter gap."
        )
    if result.sizes.cases < MIN_RECOMMENDED_CASES:
        return (
            f"The patients with {result.outcome} = {result.level} number {result.sizes.cases}. With fewer "
            f"than {MIN_RECOMMENDED_CASES}, only a very strong rule can be found and confirmed."
        )
    if not result.model.admitted:
        return "No rule stood out from chance and raised AUC-PR on both the training and the tuning patients."
    return None


def _build_rule_view(
    index: int,
    accepted_rule: AcceptedRule,
    evidence: RuleEvidence,
    formatter: RuleFormatter,
    decisions: ConceptDecisions,
) -> RuleView:
    rule, result = accepted_rule.rule, formatter.result
    return RuleView(
        id=compute_concept_id(rule),
        number=index + 1,
        sentence=formatter.format_sentence(rule, evidence.raises, evidence.supported),
        label=formatter.format_rule_label(rule),
        clause=formatter.format_clause(rule, evidence.raises),
        sql=sql.build_rule_query(rule, result.id_column, result.gap_days),
        groups=[compute_concept_id(group) for group in list_code_groups([rule])],
        support=result.model.support[index],
        raises_risk=evidence.raises,
        held_out=evidence.table,
        risk_ratio=evidence.risk_ratio,
        interval=evidence.interval,
        p_value=evidence.p_value,
        supported=evidence.supported,
        gain=AucPrGain(
            training=(accepted_rule.before.training, accepted_rule.after.training),
            tuning=(accepted_rule.before.tuning, accepted_rule.after.tuning),
        ),
        rejected=is_rejected(rule, decisions),
        accepted=bool(get_accepted_mask([rule], decisions)[0]),
    )


def _build_group_view(group: CodeGroup, formatter: RuleFormatter, decisions: ConceptDecisions) -> GroupView:
    result, codes = formatter.result, set(group)
    return GroupView(
        id=compute_concept_id(group),
        name=formatter.group_names[group],
        kind=group[0].kind,
        codes=[code.text for code in group],
        members=[
            GroupMember(
                code=code.text, name=formatter.get_code_name(code), patients=formatter.label_by_code[code].patients
            )
            for code in formatter.sort_by_frequency(group)
        ],
        contains=[compute_concept_id(subgroup) for subgroup in list_subgroups(group, result.groups)],
        overlaps=[
            compute_concept_id(other)
            for other in result.groups
            if 0 < len(codes & set(other)) < min(len(codes), len(other))
        ],
        rules=[number for number, rule in enumerate(result.model.rules, 1) if group in list_code_groups([rule])],
        support=result.group_support[result.groups.index(group)],
        rejected=is_rejected(group, decisions),
    )


def _build_network_view(network: TanClassifier, rule_numbers: list[int]) -> NetworkView:
    nodes = [
        NetworkNode(
            rule=number,
            parent=None if parent == NO_PARENT else rule_numbers[parent],
            bits=bits,
            probabilities=table[..., 1].tolist(),
        )
        for number, parent, bits, table in zip(
            rule_numbers, network.parents, network.information, network.tables, strict=True
        )
    ]
    return NetworkView(prior=network.prior.tolist(), nodes=nodes)


def _compute_pr_curve(
    name: str, rules: RuleSet, is_accepted: Bools, result: RuleLearningResult
) -> PrecisionRecallCurve:
    selection_counts, held_out_counts = (
        patterns.select_rules(is_accepted) for patterns in rules.get_patterns(len(result.levels))
    )
    network, level = TanClassifier.fit(selection_counts), result.levels.index(result.level)
    recall, precision = network.compute_pr_curve(held_out_counts, level)
    return PrecisionRecallCurve(
        name=name,
        auc_pr=network.compute_auc_pr(held_out_counts, level),
        recall=recall.tolist(),
        precision=precision.tolist(),
    )
