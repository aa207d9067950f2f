"""Erasure from stored concepts: the keys of the patients used for selection, and values that only they had."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.concepts.results import RuleLearningResult, compute_concept_id
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry
from nearkin.db.snapshots import replace_snapshot
from nearkin.services.concepts import repository
from nearkin.services.erased_values import PLACEHOLDER, ErasedValues
from nearkin.services.state.entries import ConceptsPayload, rewrite_entry


def erase_patients(session: Session, cohort: Cohort, keys: Collection[int], erased_values: ErasedValues) -> None:
    """Remove `keys` from every learning run, and update the codes of its rules. Decisions are kept.

    A code whose spelling changed gets its new text. An erased code becomes a placeholder, which matches no event.
    """
    entries = session.scalars(select(LogEntry).filter_by(cohort_id=cohort.id, kind=EntryKind.concepts)).all()
    payloads = list(map(ConceptsPayload.from_entry, entries))
    new_ids: dict[str, str] = {}
    for sequence in {payload.learning_sequence for payload in payloads}:
        remaining_keys = [
            key for key in repository.load_selection_keys(session, cohort.id, sequence) if key not in keys
        ]
        replace_snapshot(
            session, cohort.id, sequence, repository.SELECTION_KEYS_SNAPSHOT, repository.serialize_keys(remaining_keys)
        )
        old_result = repository.load_learning_result(session, cohort.id, sequence)
        if (new_result := _redact_result(old_result, erased_values)) != old_result:
            replace_snapshot(
                session, cohort.id, sequence, repository.RESULT_SNAPSHOT, new_result.model_dump_json().encode()
            )
            new_ids |= zip(_list_concept_ids(old_result), _list_concept_ids(new_result), strict=True)
    for entry, payload in zip(entries, payloads, strict=True):
        decisions = {
            new_ids.get(concept_id, concept_id): decision.model_copy(
                update={"name": decision.name and erased_values.redact_identifiers(decision.name)}
            )
            for concept_id, decision in payload.decisions.items()
        }
        rewrite_entry(entry, payload.model_copy(update={"decisions": decisions}))


def _list_concept_ids(result: RuleLearningResult) -> list[str]:
    return [*map(compute_concept_id, result.model.rules), *map(compute_concept_id, result.groups)]


def _redact_result(result: RuleLearningResult, erased_values: ErasedValues) -> RuleLearningResult:
    stored_json, placeholders = result.model_dump_json(), dict[str, str]()

    def get_placeholder(text: str) -> str:
        """Return a placeholder that is unique across texts and erasures, so that no two rules become equal."""
        return placeholders.setdefault(text, f"{PLACEHOLDER} {stored_json.count(PLACEHOLDER) + len(placeholders) + 1}")

    def redact_code(code: list[Any]) -> None:
        kind, text, is_attribute = code
        if not is_attribute and (kind, text) in erased_values.renamed_codes:
            code[1] = erased_values.renamed_codes[kind, text] or get_placeholder(text)
        elif erased_values.is_erased_cell(kind, text) if is_attribute else erased_values.is_erased_code(text):
            code[1] = get_placeholder(text)
        if not is_attribute and erased_values.is_erased_code(kind):
            code[0] = get_placeholder(kind)

    def redact_level(level: str) -> str:
        return get_placeholder(level) if erased_values.is_erased_level(result.outcome, level) else level

    content = result.model_dump(mode="json")
    for rule_set in filter(None, (content["model"], content["without_groups"])):
        for accepted_rule in rule_set["admitted"]:
            for condition in accepted_rule["rule"]["conditions"]:
                for code in condition["codes"]:
                    redact_code(code)
                condition["codes"].sort()
    for label in content["names"]:
        redact_code(label["code"])
        label |= {key: None for key in ("name", "unit") if label[key] and erased_values.is_erased_code(label[key])}
    content |= {"levels": list(map(redact_level, result.levels)), "level": redact_level(result.level)}
    return RuleLearningResult.model_validate(content)
