"""Erasure of a patient from all stored data, which is the only operation that rewrites a cohort's log."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.core.types import Bools
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, CohortStatus, EntryKind, LogEntry, Snapshot
from nearkin.db.models.jobs import Job, JobResult, JobState
from nearkin.db.models.questions import Question
from nearkin.services import jobs
from nearkin.services.cohorts import deletions, editing, versions
from nearkin.services.cohorts.table_updates import TableUpdate, TableUpdateResult
from nearkin.services.context import AppContext
from nearkin.services.erased_values import ErasedValues, redact_plan, redact_schema, remove_unused_levels
from nearkin.services.feature_source import PatientErasure
from nearkin.services.lifecycle import redaction
from nearkin.services.sources import FEATURE_SOURCES
from nearkin.services.state.entries import AnswerPayload, RetractionPayload, ScansPayload, rewrite_entry
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.replay import get_answer_table, get_table_by_build
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.editing.apply_updates import reparse_rows
from nearkin.tables.parsing.dataset import read_groups
from nearkin.tables.schema.normalization import format_value

_PATIENT_DATA_KINDS = (EntryKind.table, EntryKind.build, EntryKind.fit)
_REQUEST_SUFFIX = " request"  # of the name of a result that holds the arguments of a job


class ErasureResult(BaseModel):
    """What an erasure removed."""

    erased_ids: list[str] = Field(description="The id, and those of the same person's other rows.")
    answers_deleted: int = Field(description="Active answers to questions about the patient.")
    answers_trimmed: int = Field(
        description="Answers that showed the patient as a neighbour. Their other cards still count."
    )
    patients: int
    model_version: int | None = None
    overwrite_pending: bool = Field(
        False, description="A reader of the SQLite file delays overwriting the deleted bytes. The server retries."
    )


def erase_patient(
    context: AppContext, admin: Account, cohort_id: str, patient_id: str, whole_person: bool = True
) -> ErasureResult:
    """Erase `patient_id`, and with `whole_person` the other rows of their group, and queue a build.

    Every stored model depends on the patient and is deleted, so the cohort serves no risks until the build ends. Raises
    `NotFoundError` for an unknown id, and `ConflictError` if fewer than two patients would remain.
    """
    result = ErasureResult(erased_ids=[], answers_deleted=0, answers_trimmed=0, patients=0)
    after_commit: list[Callable[[], None]] = []

    def prepare_update(source_table: SourceTable, old_patients: CohortPatients) -> TableUpdate:
        erased_mask = _get_patient_row_mask(source_table, old_patients, patient_id, whole_person)
        keys, result.erased_ids = (
            source_table.keys[erased_mask].tolist(),
            source_table.ids.filter(erased_mask).drop_nulls().to_list(),
        )
        aliases = dict(zip(keys, source_table.take_rows(np.flatnonzero(erased_mask)).aliases, strict=True))
        values = ErasedValues.from_source_table(source_table, old_patients.dataset.schema, erased_mask)
        plan = redact_plan(source_table.plan, values)
        source_table = replace(source_table.take_rows(np.flatnonzero(~erased_mask)), plan=plan)
        rows = np.array(source_table.get_patient_rows(old_patients), dtype=np.int64)
        if len(rows) < 2:
            raise ConflictError("Fewer than two patients would be left. Delete the cohort instead.")
        source_rows = np.array([old_patients.position_by_key[key] for key in source_table.keys[rows].tolist()])
        dataset = reparse_rows(
            old_patients.dataset, source_table.table.select_rows(rows), plan, source_rows, keep_levels=False
        )
        dataset, values.levels = remove_unused_levels(dataset)
        dataset = replace(dataset, schema=redact_schema(dataset.schema, values))

        def purge_patient_data(session: Session, cohort: Cohort) -> None:
            entries = cohort_log.list_entries_after(session, cohort.id, 0)
            table_by_build = get_table_by_build(entries)
            result.answers_deleted, result.answers_trimmed = _purge_answers(session, entries, table_by_build, set(keys))
            _purge_questions(session, cohort, aliases)
            # An answer that has not been submitted yet names one of these builds as its `data_version`.
            update.table_by_build = list(table_by_build.items())
            _purge_models(session, cohort)
            erasure = PatientErasure(
                context, session, cohort, keys, result.erased_ids, values, after_commit=after_commit
            )
            for source in FEATURE_SOURCES:
                source.erase_patient(erasure)
            redaction.redact_cohort(session, cohort, dataset.schema, values)
            for key in keys:
                versions.erase_patient(context, session, cohort, key)
            for step in erasure.before_commit:
                step()

        update = TableUpdate(
            source_table,
            source_table.build_patients(rows, dataset),
            TableUpdateResult(patients=len(rows)),
            keys,
            before_commit=purge_patient_data,
            erased_count=len(keys),
        )
        return update

    update_result = editing.commit_table_update(context, admin, cohort_id, prepare_update)
    context.get_cohort_cache(cohort_id).invalidate_cache()
    for step in after_commit:
        step()
    result.overwrite_pending = not deletions.flush_deletions(context)
    return result.model_copy(update={"patients": update_result.patients, "model_version": update_result.model_version})


def _get_patient_row_mask(
    source_table: SourceTable, patients: CohortPatients, patient_id: str, whole_person: bool
) -> Bools:
    """Return the mask of the source rows to erase, including rows that the filters exclude."""
    mask = (source_table.ids == patient_id).fill_null(False).to_numpy()
    if not mask.any():
        raise NotFoundError(f"The cohort has no patient {format_value(patient_id)}.")
    if whole_person and (group_column := patients.dataset.schema.group_column):
        groups = read_groups(source_table.table, group_column)
        return np.isin(groups, groups[mask])
    return mask


def _purge_answers(
    session: Session, entries: list[LogEntry], table_by_build: dict[int, int], keys: set[int]
) -> tuple[int, int]:
    """Remove the patients with `keys` from `entries`. Return how many active answers were deleted, and trimmed."""
    deleted_sequences, trimmed_sequences, retracted_sequences = set(), set(), set()
    for entry in entries:
        if entry.kind is EntryKind.scans and ScansPayload.from_entry(entry).corrected_key in keys:
            rewrite_entry(entry, ScansPayload(corrected_key=None))
        elif entry.kind is EntryKind.retraction:
            answer_sequence = RetractionPayload.from_entry(entry).answer_sequence
            retracted_sequences.add(answer_sequence)
            if answer_sequence in deleted_sequences:
                session.delete(entry)
        elif entry.kind is EntryKind.answer:
            # The builds are deleted next: store the table that replay infers from them, and drop the row of S.
            answer = AnswerPayload.from_entry(entry)
            table_sequence = get_answer_table(entry, answer, table_by_build)
            answer = answer.model_copy(update={"table_sequence": table_sequence, "row_weights": []})
            if answer.patient_key in keys:
                deleted_sequences.add(entry.sequence)
                session.delete(entry)
                continue
            if not keys.isdisjoint(answer.displayed_keys):
                trimmed_sequences.add(entry.sequence)
                answer = answer.remove_neighbors(keys).model_copy(update={"has_erased_card": True})
            rewrite_entry(entry, answer)
    return len(deleted_sequences - retracted_sequences), len(trimmed_sequences - retracted_sequences)


def _purge_questions(session: Session, cohort: Cohort, aliases: dict[int, str]) -> None:
    """Delete the questions about the erased patients, and remove their cards from others. `aliases` is by key."""
    for question in session.scalars(select(Question).filter_by(cohort_id=cohort.id)).all():
        if question.patient_key in aliases:
            session.delete(question)
        elif erased_aliases := [aliases[key] for key in question.displayed_keys if key in aliases]:
            question.erased_aliases = question.erased_aliases + erased_aliases
            question.displayed_keys = [key for key in question.displayed_keys if key not in aliases]


def _purge_models(session: Session, cohort: Cohort) -> None:
    stale_conditions = (LogEntry.cohort_id == cohort.id, LogEntry.kind.in_(_PATIENT_DATA_KINDS))
    sequences = select(LogEntry.sequence).where(*stale_conditions)
    session.execute(delete(Snapshot).where(Snapshot.cohort_id == cohort.id, Snapshot.sequence.in_(sequences)))
    session.execute(delete(LogEntry).where(*stale_conditions))
    session.execute(delete(Job).filter_by(cohort_id=cohort.id, state=JobState.failed))  # its error may quote an id
    session.execute(delete(JobResult).filter_by(cohort_id=cohort.id).where(~JobResult.name.endswith(_REQUEST_SUFFIX)))
    # A running job may have read the patient already.
    for kind in (jobs.JobKind.build, jobs.JobKind.fit, jobs.JobKind.quality):
        jobs.cancel_job(session, cohort, kind)
    cohort.status, cohort.error = CohortStatus.building, None
