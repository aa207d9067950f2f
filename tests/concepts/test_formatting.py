import pytest

from nearkin.concepts.formatting import RuleFormatter
from nearkin.concepts.learning import AcceptedRule, AucPrScores
from nearkin.concepts.results import (
    CodeLabel,
    ConceptDecision,
    RuleLearningResult,
    RuleSet,
    compute_concept_id,
    transfer_decisions,
)
from nearkin.concepts.rules import Condition, EventCode, Link, Rule, list_subgroups
from tests.concepts.synthetic_records import build_drug_codes

WARFARIN, POTASSIUM, SEX = EventCode("drug", "11289"), EventCode("lab test", "K"), EventCode("sex", "F", attribute=True)
GROUP = build_drug_codes(0, 1, 2, 3)


def build_formatter(rule, decisions):
    names = {WARFARIN: ("Warfarin", None), POTASSIUM: ("Potassium", "mmol/L"), SEX: ("sex", None)}
    labels = [CodeLabel(code=code, name=name, unit=unit, patients=9) for code, (name, unit) in names.items()]
    labels += [CodeLabel(code=code, name=None, unit=None, patients=count) for count, code in enumerate(GROUP)]
    model = RuleSet.model_construct(admitted=[AcceptedRule(rule, AucPrScores(0, 0), AucPrScores(1, 1))])
    return RuleFormatter(
        RuleLearningResult.model_construct(outcome="bleed", level="yes", model=model, names=labels), decisions
    )


@pytest.mark.parametrize(
    ("link", "phrase_template", "literals"),
    [
        (Link(1, 0, True, None), "{lab} at any time before Warfarin", "before(T2, T1)"),
        (Link(0, 1, True, 90), "Warfarin up to 90 days before {lab}", "before(T1, T2) ∧ within(T1, T2, 90)"),
        (Link(0, 1, False, 30), "Warfarin within 30 days of {lab}", "within(T1, T2, 30)"),
    ],
)
def test_formatter_orders_linked_conditions_by_time(link, phrase_template, literals):
    rule = Rule((Condition((WARFARIN,)), Condition((POTASSIUM,), 3.5, below=True), Condition((SEX,))), (link,))
    formatter, phrase = (
        build_formatter(rule, {}),
        phrase_template.format(lab="Potassium below 3.5 mmol/L") + " and sex = F",
    )
    assert (
        formatter.format_sentence(rule, True, True) == f"Patients with {phrase} were more likely to have bleed = yes."
    )
    assert (
        formatter.format_sentence(rule, False, False)
        == f"Patients with {phrase} seemed less likely to have bleed = yes."
    )
    assert formatter.format_clause(rule, True) == (
        f'drug(P, T1, "11289") ∧ "lab test"(P, T2, "K", V2) ∧ V2 < 3.5 ∧ sex(P, "F") ∧ {literals} ⇒ bleed(P, "yes")'
    )


def test_group_label_lists_frequent_members_unless_named():
    rule = Rule((Condition(GROUP, recent=30),))
    assert build_formatter(rule, {}).format_group_label(GROUP) == "Drug group 1 (R003, R002 and 2 more)"
    formatter = build_formatter(rule, {compute_concept_id(GROUP): ConceptDecision(name="Azoles")})
    assert (formatter.format_group_label(GROUP), formatter.format_rule_label(rule)) == (
        "Azoles",
        "Any of “Azoles” (in the last 30 days)",
    )


def test_transfer_decisions_matches_only_similar_group():
    decision, superset, dissimilar_group = (
        ConceptDecision(name="Azoles", rejected=True),
        build_drug_codes(0, 1, 2, 3, 4),
        build_drug_codes(0, 1, 8, 9),
    )
    assert transfer_decisions({compute_concept_id(GROUP): decision}, [GROUP], [dissimilar_group, superset]) == {
        compute_concept_id(superset): decision
    }
    assert compute_concept_id(dissimilar_group) not in transfer_decisions(
        {compute_concept_id(GROUP): decision}, [GROUP], [dissimilar_group]
    )


def test_list_subgroups_returns_maximal_subsets():
    groups = [build_drug_codes(0, 1), build_drug_codes(0, 1, 2), build_drug_codes(2, 3), build_drug_codes(3, 9), GROUP]
    assert list_subgroups(GROUP, groups) == [build_drug_codes(0, 1, 2), build_drug_codes(2, 3)]
