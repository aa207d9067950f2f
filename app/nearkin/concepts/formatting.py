"""Formatting of rules and code groups as English text and as first-order clauses."""

import json
from collections import Counter

from nearkin.concepts.results import ConceptDecision, ConceptDecisions, RuleLearningResult, compute_concept_id
from nearkin.concepts.rules import CodeGroup, Condition, EventCode, Link, Rule

EXAMPLE_COUNT = 2  # members listed in the label of an unnamed group


def format_number(value: float) -> str:
    """Return the shortest decimal text that round-trips to `value`, without a trailing `.0`."""
    return repr(float(value)).removesuffix(".0")


def _join_phrases(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _format_predicate(name: str) -> str:
    return name if name.isidentifier() else _quote_text(name)


class RuleFormatter:
    """Formats the rules and groups of `result`, using any group names in `decisions`."""

    def __init__(self, result: RuleLearningResult, decisions: ConceptDecisions) -> None:
        self.result = result
        self.label_by_code = {label.code: label for label in result.names}
        self.custom_names = {
            group: decisions.get(compute_concept_id(group), ConceptDecision()).name for group in result.groups
        }
        self.group_names: dict[CodeGroup, str] = {}
        kind_counts: Counter[str] = Counter()
        for group, custom_name in self.custom_names.items():
            kind_counts[group[0].kind] += 1
            self.group_names[group] = (
                custom_name or f"{_capitalize_first(group[0].kind)} group {kind_counts[group[0].kind]}"
            )

    def get_code_name(self, code: EventCode) -> str:
        """Return the display name of `code`, or its text if it has no name."""
        return self.label_by_code[code].name or code.text

    def sort_by_frequency(self, group: CodeGroup) -> list[EventCode]:
        """Return the codes of `group` by descending patient count."""
        return sorted(group, key=lambda code: -self.label_by_code[code].patients)

    def format_group_label(self, group: CodeGroup) -> str:
        """Return a group's label for patient cards: its custom name, or a default name with its most frequent codes."""
        if self.custom_names[group]:
            return self.group_names[group]
        members = [self.get_code_name(code) for code in self.sort_by_frequency(group)]
        if len(members) > EXAMPLE_COUNT + 1:
            members[EXAMPLE_COUNT:] = [f"{len(members) - EXAMPLE_COUNT} more"]
        return f"{self.group_names[group]} ({_join_phrases(members)})"

    def format_rule_label(self, rule: Rule) -> str:
        """Return a rule's label for patient cards, which omits the outcome to keep doctors blinded."""
        return _capitalize_first(self._format_phrase(rule))

    def format_sentence(self, rule: Rule, raises_risk: bool, is_supported: bool) -> str:
        """Return a sentence that states the rule's association with the outcome, hedged unless `is_supported`."""
        verb = f"{'were' if is_supported else 'seemed'} {'more' if raises_risk else 'less'} likely"
        return f"Patients with {self._format_phrase(rule)} {verb} to have {self.result.outcome} = {self.result.level}."

    def _format_phrase(self, rule: Rule) -> str:
        parts = [self._format_condition(condition) for condition in rule.conditions]
        for link in rule.links:
            parts[link.first], parts[link.second] = (
                f"{parts[link.first]} {_format_relation(link)} {parts[link.second]}",
                "",
            )
        return _join_phrases([part for part in parts if part])

    def _format_condition(self, condition: Condition) -> str:
        code = condition.codes[0]
        label = self.label_by_code[code]
        if len(condition.codes) > 1:
            text = f"any of “{self.group_names[condition.codes]}”"
        elif condition.limit is not None:
            limit = " ".join(filter(None, [format_number(condition.limit), label.unit]))
            text = self.get_code_name(code) + (f" below {limit}" if condition.below else f" of {limit} or more")
        elif code.attribute:
            text = f"{label.name} = {code.text}" if code.text else f"a recorded {label.name}"
        else:
            text = label.name or f"{code.kind} {code.text}"
        return f"{text} (in the last {condition.recent} days)" if condition.recent else text

    def format_clause(self, rule: Rule, raises_risk: bool) -> str:
        """Return `rule` as a first-order clause, with variables P (patient), T (time), C (code) and V (value)."""
        literals = [
            text
            for number, condition in enumerate(rule.conditions, 1)
            for text in self._format_literals(number, condition)
        ]
        for link in rule.links:
            times = f"T{link.first + 1}, T{link.second + 1}"
            literals += [f"before({times})"] * link.ordered + [f"within({times}, {link.within})"] * bool(link.within)
        head = (
            f"{'' if raises_risk else '¬'}{_format_predicate(self.result.outcome)}(P, {_quote_text(self.result.level)})"
        )
        return f"{' ∧ '.join(literals)} ⇒ {head}"

    def _format_literals(self, number: int, condition: Condition) -> list[str]:
        code, is_group = condition.codes[0], len(condition.codes) > 1
        if code.attribute:
            arguments = ["P", _quote_text(code.text) if code.text else f"V{number}"]
        else:
            arguments = ["P", f"T{number}", f"C{number}" if is_group else _quote_text(code.text)]
            arguments += [f"V{number}"] * (condition.limit is not None)
        literals = [f"{_format_predicate(code.kind)}({', '.join(arguments)})"]
        if is_group:
            literals.append(f"in_group(C{number}, {_quote_text(self.group_names[condition.codes])})")
        if condition.limit is not None:
            literals.append(f"V{number} {'<' if condition.below else '≥'} {format_number(condition.limit)}")
        if condition.recent:
            literals.append(f"within(T{number}, Index, {condition.recent})")
        return literals


def _format_relation(link: Link) -> str:
    if not link.ordered:
        return f"within {link.within} days of"
    return f"up to {link.within} days before" if link.within else "at any time before"
