"""The rule language. Rules refer to codes by text rather than index, so they apply to any patient's records."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple


class EventCode(NamedTuple):
    """An event's kind and code. For an attribute, its column and its level, which is empty for a number."""

    kind: str
    text: str
    attribute: bool = False


CodeGroup = tuple[EventCode, ...]  # sorted; two or more are a group, and are of one kind


@dataclass(frozen=True)
class Condition:
    """A literal that holds if the patient has an event with one of `codes` that passes the value and time tests."""

    codes: CodeGroup
    limit: float | None = None
    below: bool = False  # value < limit, or else value ≥ limit
    recent: int | None = None  # at most this many days before the index date

    @property
    def is_attribute(self) -> bool:
        """Whether the condition tests a patient attribute rather than an event."""
        return self.codes[0].attribute


@dataclass(frozen=True)
class Link:
    """A temporal constraint between the events that satisfy the conditions at indices `first` and `second`."""

    first: int
    second: int
    ordered: bool  # the first is strictly earlier
    within: int | None  # at most this many days apart


@dataclass(frozen=True)
class Rule:
    """A conjunction of conditions and links.

    A condition is in at most one link, and linked conditions share no code.
    """

    conditions: tuple[Condition, ...] = ()
    links: tuple[Link, ...] = ()

    @property
    def codes(self) -> set[EventCode]:
        """The set of codes in all conditions."""
        return {code for condition in self.conditions for code in condition.codes}

    def get_link(self, index: int) -> Link | None:
        """Return the link that involves the condition at `index`, or None."""
        return next((link for link in self.links if index in (link.first, link.second)), None)

    def get_linked_condition(self, index: int) -> Condition | None:
        """Return the condition that is linked to the one at `index`, or None."""
        link = self.get_link(index)
        return self.conditions[link.first + link.second - index] if link else None

    def add_condition(self, condition: Condition) -> Rule:
        """Return a copy with `condition` appended."""
        return Rule((*self.conditions, condition), self.links)

    def merge_rule(self, other: Rule) -> Rule:
        """Return the conjunction of this rule and `other`."""
        offset = len(self.conditions)
        links = (replace(link, first=link.first + offset, second=link.second + offset) for link in other.links)
        return Rule(self.conditions + other.conditions, (*self.links, *links))

    def update_condition(self, index: int, **changes: object) -> Rule:
        """Return a copy with the field `changes` applied to the condition at `index`."""
        condition = replace(self.conditions[index], **changes)  # type: ignore[arg-type]
        return Rule((*self.conditions[:index], condition, *self.conditions[index + 1 :]), self.links)

    def remove_condition(self, index: int) -> Rule:
        """Return a copy without the condition at `index` and its link."""
        links = tuple(
            replace(link, first=link.first - (link.first > index), second=link.second - (link.second > index))
            for link in self.links
            if index not in (link.first, link.second)
        )
        return Rule(self.conditions[:index] + self.conditions[index + 1 :], links)


def list_code_groups(rules: Iterable[Rule]) -> list[CodeGroup]:
    """Return the distinct groups of two or more codes in `rules`, in order of first use."""
    return list(
        dict.fromkeys(condition.codes for rule in rules for condition in rule.conditions if len(condition.codes) > 1)
    )


def list_subgroups(group: CodeGroup, groups: Iterable[CodeGroup]) -> list[CodeGroup]:
    """Return the maximal proper subsets of `group` among `groups`."""
    subsets = [other_group for other_group in groups if set(other_group) < set(group)]
    return [subset for subset in subsets if not any(set(subset) < set(other_group) for other_group in subsets)]
