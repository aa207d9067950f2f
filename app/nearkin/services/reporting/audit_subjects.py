"""Lookup of the aliases that identify patients in the audit log."""

from contextlib import suppress

from sqlalchemy import bindparam, select
from sqlalchemy.exc import NoResultFound

from nearkin.core.errors import ConflictError, NotFoundError
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind
from nearkin.db.models.questions import Question
from nearkin.services.context import AppContext
from nearkin.services.state.replay import load_patients

_QUESTION_QUERY = select(Question.cohort_id, Question.patient_key).where(Question.id == bindparam("question"))


def get_patient_alias(context: AppContext, cohort_id: str, patient_id: str) -> str:
    """Return the alias of `patient_id` from the current build or else the latest table, or raise `NotFoundError`."""
    with suppress(ConflictError, NotFoundError), context.get_cohort_cache(cohort_id).read_state() as state:
        return state.patients.aliases[state.patients.get_position(patient_id)]
    return get_alias_from_table(context, cohort_id, patient_id)  # the patient is not in a build yet


def get_alias_from_table(context: AppContext, cohort_id: str, patient_id: str) -> str:
    """Return the alias of `patient_id` in the latest `table` entry, or raise `NotFoundError`."""
    with context.sessions() as session:
        try:
            patients = load_patients(session, cohort_log.get_latest_entry(session, cohort_id, EntryKind.table))
        except NoResultFound:
            raise NotFoundError("There is no such cohort.") from None
    return patients.aliases[patients.get_position(patient_id)]


def get_question_subject(context: AppContext, question_id: str) -> tuple[str, list[str]]:
    """Return the question's cohort id, and a list of its query patient's alias, empty if the patient was removed.

    Raise `NotFoundError` if `question_id` is unknown.
    """
    with context.engine.connect() as connection:
        question = connection.execute(_QUESTION_QUERY, {"question": question_id}).first()
    if question is None:
        raise NotFoundError("There is no such question.")
    with context.get_cohort_cache(question.cohort_id).read_state() as state:
        position = state.patients.position_by_key.get(question.patient_key)
        return question.cohort_id, [] if position is None else [state.patients.aliases[position]]
