"""Ids and aliases by patient key, including those of patients whom a filter excludes."""

from typing import NamedTuple

from sqlalchemy.orm import Session

from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind
from nearkin.services.state.replay import CohortState, cache_per_build
from nearkin.services.state.source_table import SourceTable


class PatientName(NamedTuple):
    """The two identifiers by which a patient is displayed."""

    id: str
    alias: str


def get_patient_name(session: Session, cohort_id: str, state: CohortState, key: int) -> PatientName | None:
    """Return the id and alias of the patient with `key`, or None if the patient was erased."""
    patients = state.patients
    if (position := patients.position_by_key.get(key)) is None:
        return get_excluded_names(session, cohort_id, state).get(key)
    return PatientName(patients.dataset.ids[position], patients.aliases[position])


@cache_per_build
def get_excluded_names(session: Session, cohort_id: str, state: CohortState) -> dict[int, PatientName]:
    """Return the names, by key, of the stored rows that are not in the build."""
    source_table = SourceTable.from_entry(session, cohort_log.get_latest_entry(session, cohort_id, EntryKind.table))
    rows = zip(source_table.keys.tolist(), source_table.ids, source_table.aliases, strict=True)
    return {key: PatientName(*names) for key, *names in rows if key not in state.patients.position_by_key}
