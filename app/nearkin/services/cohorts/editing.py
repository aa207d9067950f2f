"""Changes to a cohort's table: new patients, corrections, outcomes and the import plan. Each queues a build."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy import delete, select
from sqlalchemy.exc import NoResultFound
from sqlalchemy.orm import Session

from nearkin.core.errors import ConflictError, InputError, StaleVersionError
from nearkin.db import cohort_log
from nearkin.db.models.accounts import Account
from nearkin.db.models.cohorts import Cohort, EntryKind, LogEntry, Snapshot
from nearkin.db.models.questions import Question, QuestionState
from nearkin.pipeline.settings import CohortSettings, OutcomeSettings, validate_settings
from nearkin.services import audit
from nearkin.services.cohorts import cohorts, table_updates
from nearkin.services.cohorts.table_updates import TableUpdate, TableUpdateResult
from nearkin.services.context import AppContext
from nearkin.services.state.entries import SettingsPayload, append_entry
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.replay import load_patients
from nearkin.services.state.source_table import SourceTable
from nearkin.tables.editing.row_updates import RowUpdates
from nearkin.tables.io.reader import Table
from nearkin.tables.schema.normalization import format_value
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Schema

MAX_AUDITED_PATIENTS = 1000
MAX_STORED_TABLES = 4  # older table snapshots are deleted; a few remain for jobs that are about to load them


def update_patients(
    context: AppContext,
    admin: Account,
    cohort_id: str,
    input_rows: Sequence[Mapping[str, object]] | Table,
    *,
    clear_blanks: bool = False,
    dry_run: bool = False,
    only_new: bool = False,
    corrected_ids: Collection[str] = (),
    before_commit: Callable[[Session, Cohort, CohortPatients], None] | None = None,
    expected_versions: Collection[str] | None = None,
) -> TableUpdateResult:
    """Atomically add the rows with new ids and update the given cells of the others. Return the counts.

    In a record, null clears a value. In a file, a blank cell does so only with `clear_blanks`. `before_commit` receives
    the new patients in the same transaction, even if no cell changed, and `corrected_ids` are the patients whose data
    it changes.
    """

    def prepare_update(source_table: SourceTable, patients: CohortPatients) -> TableUpdate:
        schema = patients.dataset.schema
        if isinstance(input_rows, Table):
            changes = RowUpdates.from_file(schema, input_rows, clear_blanks)
        else:
            changes = RowUpdates.from_records(schema, input_rows)
        if only_new and (existing_ids := set(changes.ids).intersection(source_table.ids.drop_nulls())):
            raise ConflictError(
                f"The cohort already has a patient {format_value(existing_ids.pop())}. Choose another id."
            )
        update = table_updates.prepare_row_update(source_table, patients, changes, set(corrected_ids))
        if before_commit:
            update.has_changes = True
            update.before_commit = lambda session, cohort: before_commit(session, cohort, update.patients)
        return update

    return commit_table_update(context, admin, cohort_id, prepare_update, dry_run, expected_versions)


def update_plan(
    context: AppContext,
    admin: Account,
    cohort_id: str,
    plan: ImportPlan,
    expected_versions: Collection[str] | None = None,
) -> TableUpdateResult:
    """Import the stored rows again by `plan`. Answers about rows that it filters out apply again if they return."""

    def prepare_update(source_table: SourceTable, old_patients: CohortPatients) -> TableUpdate:
        update = table_updates.prepare_plan_update(source_table, old_patients, plan)

        def reconcile_outcome_settings(session: Session, cohort: Cohort) -> None:
            update.result.notices += _drop_invalid_outcome_settings(
                session, cohort, admin, update.patients.dataset.schema
            )

        return replace(update, before_commit=reconcile_outcome_settings)

    return commit_table_update(context, admin, cohort_id, prepare_update, expected_versions=expected_versions)


def _drop_invalid_outcome_settings(session: Session, cohort: Cohort, admin: Account, schema: Schema) -> list[str]:
    settings = CohortSettings.model_validate(cohort.settings)
    valid_outcomes: dict[str, OutcomeSettings] = {}
    notices = []
    for name, config in settings.outcomes.items():
        try:
            valid_outcomes |= validate_settings(
                settings.model_copy(update={"outcomes": {name: config}}), schema
            ).outcomes
        except InputError:
            if any(outcome.name == name for outcome in schema.outcomes):
                valid_outcomes[name] = config.model_copy(update={"adverse": None, "prevalence": None})
                notices.append(
                    f"The levels of {format_value(name)} changed. Set its adverse level and prevalence again."
                )
    if valid_outcomes != settings.outcomes:
        cohort.settings = settings.model_copy(update={"outcomes": valid_outcomes}).model_dump(mode="json")
        append_entry(session, cohort, SettingsPayload(settings_document=cohort.settings), admin.id)
    return notices


def commit_table_update(
    context: AppContext,
    admin: Account,
    cohort_id: str,
    prepare_update: Callable[[SourceTable, CohortPatients], TableUpdate],
    dry_run: bool = False,
    expected_versions: Collection[str] | None = None,
) -> TableUpdateResult:
    """Store the table from `prepare_update`, and return its result. Retry after a concurrent update.

    With `expected_versions`, raise `StaleVersionError` unless the latest table's version is one of them.
    """
    with context.get_cohort_cache(cohort_id).edit_lock:
        while True:
            source_table, old_patients = load_latest_table(context, cohort_id)
            if expected_versions is not None and str(old_patients.table_sequence) not in expected_versions:
                raise StaleVersionError(
                    "The cohort's rows or plan have changed since the version in If-Match. Nothing was saved."
                )
            update = prepare_update(source_table, old_patients)
            with context.sessions() as session:
                update.result.answers_outdated = _count_affected_answers(session, cohort_id, update.stale_keys)
            if dry_run or not update.has_changes:
                return update.result
            payload, snapshots = cohorts.serialize_table_entry(update.patients, update.source_table)
            aliases = dict(zip(source_table.keys.tolist(), source_table.aliases, strict=True))
            aliases |= zip(update.patients.keys, update.patients.aliases, strict=True)
            with context.sessions() as session:
                cohort = cohort_log.lock_cohort(session, cohort_id)
                table_query = select(LogEntry.sequence).filter_by(cohort_id=cohort_id, kind=EntryKind.table)
                if _query_table_version(session, cohort_id) != old_patients.table_sequence:
                    continue
                if update.before_commit:
                    update.before_commit(session, cohort)
                superseded_query = table_query.order_by(LogEntry.sequence.desc()).offset(MAX_STORED_TABLES - 1)
                session.execute(
                    delete(Snapshot).filter_by(cohort_id=cohort_id).where(Snapshot.sequence.in_(superseded_query))
                )
                entry = append_entry(session, cohort, update.complete_payload(payload), admin.id, snapshots)
                cohorts.update_table_summary(session, cohort, update.patients)
                cohorts.enqueue_build(session, cohort)
                changed_aliases = [aliases[key] for key in update.changed_keys[:MAX_AUDITED_PATIENTS] if key in aliases]
                audit.update_audit_record(aliases=changed_aliases, version=entry.sequence)
                session.commit()
            update.result.model_version = entry.sequence
            return update.result


def get_table_version(context: AppContext, cohort_id: str) -> int:
    """Return the sequence number of the latest table entry. Every change of rows or plan appends one."""
    with context.sessions() as session:
        return _query_table_version(session, cohort_id)


def _query_table_version(session: Session, cohort_id: str) -> int:
    sequences = select(LogEntry.sequence).filter_by(cohort_id=cohort_id, kind=EntryKind.table)
    return session.scalars(sequences.order_by(LogEntry.sequence.desc()).limit(1)).one()


def load_latest_table(context: AppContext, cohort_id: str) -> tuple[SourceTable, CohortPatients]:
    """Return the latest source table and its patients, which may be newer than the build in use."""
    with context.sessions() as session:
        while True:
            entry = cohort_log.get_latest_entry(session, cohort_id, EntryKind.table)
            try:
                return SourceTable.from_entry(session, entry), load_patients(session, entry)
            except NoResultFound:
                if cohort_log.get_latest_entry(session, cohort_id, EntryKind.table).sequence == entry.sequence:
                    raise  # otherwise an erasure has just replaced it


def _count_affected_answers(session: Session, cohort_id: str, keys: set[int]) -> int:
    if not keys:
        return 0
    query = select(Question.patient_key, Question.displayed_keys).filter_by(
        cohort_id=cohort_id, state=QuestionState.answered
    )
    return sum(
        patient_key in keys or not keys.isdisjoint(displayed_keys)
        for patient_key, displayed_keys in session.execute(query)
    )
