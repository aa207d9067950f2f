"""Storage of concepts in the log. Each entry holds all decisions, and refers to the entry of the learning run."""

from dataclasses import dataclass

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from nearkin.concepts.results import ConceptDecision, RuleLearningResult
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry, Snapshot
from nearkin.db.snapshots import read_snapshot
from nearkin.services.state.entries import ConceptsPayload, append_entry

RESULT_SNAPSHOT, SELECTION_KEYS_SNAPSHOT = "findings", "spent"


@dataclass(frozen=True)
class StoredConcepts:
    """The latest `concepts` entry, and the learning result that it refers to."""

    content: ConceptsPayload
    result: RuleLearningResult


def load_current_concepts(session: Session, cohort_id: str) -> StoredConcepts | None:
    """Return the latest concepts, or None if no rules have been learned."""
    query = select(LogEntry).where(LogEntry.cohort_id == cohort_id, LogEntry.kind == EntryKind.concepts)
    entry = session.scalar(query.order_by(LogEntry.sequence.desc()).limit(1))
    if entry is None:
        return None
    content = ConceptsPayload.from_entry(entry)
    return StoredConcepts(content, load_learning_result(session, cohort_id, content.learning_sequence))


def has_learning_result(session: Session, cohort_id: str, sequence: int) -> bool:
    """Return whether entry `sequence` holds a learning run, without reading its snapshot."""
    query = select(Snapshot.name).filter_by(cohort_id=cohort_id, sequence=sequence, name=RESULT_SNAPSHOT)
    return session.scalar(query) is not None


def load_learning_result(session: Session, cohort_id: str, learning_sequence: int) -> RuleLearningResult:
    """Return the result of the learning run in entry `learning_sequence`."""
    return RuleLearningResult.model_validate_json(read_snapshot(session, cohort_id, learning_sequence, RESULT_SNAPSHOT))


def load_selection_keys(session: Session, cohort_id: str, learning_sequence: int) -> list[int]:
    """Return the keys of the patients whose labels that learning run used for selection."""
    return list(
        cohort_log.deserialize_arrays(read_snapshot(session, cohort_id, learning_sequence, SELECTION_KEYS_SNAPSHOT))[
            "keys"
        ].tolist()
    )


def serialize_keys(keys: list[int]) -> bytes:
    """Return `keys` as an npz snapshot."""
    return cohort_log.serialize_arrays({"keys": np.array(keys, dtype=np.int64)})


def record_learning_result(
    session: Session,
    cohort: Cohort,
    result: RuleLearningResult,
    selection_keys: list[int],
    covered_sequence: int,
    decisions: dict[str, ConceptDecision],
) -> None:
    """Append an entry with a new learning run, which read the log up to `covered_sequence`."""
    content = ConceptsPayload(
        learning_sequence=cohort.version + 1, covered_sequence=covered_sequence, decisions=decisions
    )
    snapshots = {
        RESULT_SNAPSHOT: result.model_dump_json().encode(),
        SELECTION_KEYS_SNAPSHOT: serialize_keys(selection_keys),
    }
    append_entry(session, cohort, content, snapshots=snapshots)


def record_decisions(session: Session, cohort: Cohort, content: ConceptsPayload, author_id: int) -> None:
    """Append an entry with new decisions about an existing learning run."""
    append_entry(session, cohort, content, author_id)
