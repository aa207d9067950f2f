"""The stored JSON of log entries."""

import json

import pytest

from nearkin.core.errors import StorageFormatError
from nearkin.db.models.cohorts import EntryKind, LogEntry
from nearkin.services.state import entries

SOURCE_TABLE = {"plan": {}, "columns": ["id"], "decimal_mark": None, "units": {}}
RELEASED_ANSWER = {"question": "q", "patient": 1, "shown": [2, 3], "tiers": [[3], [2]]}
ANSWER_EFFECT = {"seconds": 1.5, "row": [0.25, 0.75], "changed": True}


def read_payload(payload_class, content):
    return payload_class.from_entry(LogEntry(cohort_id="c", sequence=7, kind=payload_class.kind, content=content))


def test_every_entry_kind_has_one_payload_class():
    classes = [value for value in vars(entries).values() if isinstance(value, type)]
    kinds = [cls.kind for cls in classes if issubclass(cls, entries.EntryPayload) and hasattr(cls, "kind")]
    assert sorted(kinds) == sorted(EntryKind)


@pytest.mark.parametrize(
    ("payload_class", "content"),
    [
        (entries.TablePayload, {"schema": {}}),
        (entries.TablePayload, {"schema": {}, "register": SOURCE_TABLE, "next_key": 3, "recorded": {"y": {"1": None}}}),
        (entries.TablePayload, {"schema": {}, "erased": 1, "table_by_build": [[3, 1]]}),
        (entries.BuildPayload, {"schema": {}, "table": 1, "settings": {"k": 5}}),
        (entries.SettingsPayload, {"k": 5}),
        (
            entries.AnswerPayload,
            RELEASED_ANSWER | {"table": 1, "data_version": 3, "has_erased_card": False} | ANSWER_EFFECT,
        ),
        (entries.RetractionPayload, {"answer": 5}),
        (entries.FitPayload, {"covers": 5}),
        (entries.ScansPayload, {"corrected_key": None}),
        (entries.ConceptsPayload, {"learned": 4, "covers": 3, "decisions": {"a": {"name": None, "rejected": True}}}),
    ],
)
def test_payload_round_trip_preserves_stored_json(payload_class, content):
    assert json.dumps(read_payload(payload_class, content).to_json()) == json.dumps(content)


def test_answer_payload_reads_released_format():
    answer = read_payload(entries.AnswerPayload, RELEASED_ANSWER | ANSWER_EFFECT)
    assert (answer.displayed_keys, answer.table_sequence, answer.data_version) == ([2, 3], None, None)


@pytest.mark.parametrize(
    ("payload_class", "content", "expected"),
    [
        (entries.AnswerPayload, RELEASED_ANSWER | {"seconds": 1, "changed": True}, "key 'row' is missing"),
        (entries.FitPayload, {"covered_sequence": 5}, "key 'covers' is missing"),
        (entries.FitPayload, {"covers": "MRN-1"}, "key 'covers' is invalid"),
        (entries.TablePayload, {"schema": {}, "register": SOURCE_TABLE}, "key 'next_key' is missing"),
    ],
)
def test_from_entry_error_names_key_without_value(payload_class, content, expected):
    with pytest.raises(StorageFormatError) as error:
        read_payload(payload_class, content)
    assert str(error.value) == f"Cannot read {payload_class.kind} entry 7 of cohort c: {expected}."
