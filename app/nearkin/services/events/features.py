"""The columns that a build derives from a cohort's events."""

from dataclasses import replace

import numpy as np
from sqlalchemy.orm import Session

from nearkin.core.types import Bools, ProgressCallback
from nearkin.events.design.attributes import is_demographic
from nearkin.events.features.encoding import COUNT_PREFIX, add_event_features
from nearkin.pipeline.settings import CohortSettings
from nearkin.services.context import AppContext
from nearkin.services.events import repository
from nearkin.services.state.patients import CohortPatients
from nearkin.services.state.replay import CohortState, cache_per_build


def add_features(
    context: AppContext,
    cohort_id: str,
    patients: CohortPatients,
    settings: CohortSettings,
    on_progress: ProgressCallback,
) -> CohortPatients:
    """Return `patients` with the event columns of the observation window, and store the window's summary."""
    stored_events = repository.load_events(context, cohort_id, patients)
    if stored_events is None:
        return patients
    on_progress("Turning events into findings", 0.06)
    window = stored_events.timelines.select_window(settings.events.from_days, settings.events.until_days)
    dataset, summary = add_event_features(patients.dataset, window, settings.events, stored_events.has_records)
    repository.save_result(context, cohort_id, summary)
    return replace(patients, dataset=dataset)


@cache_per_build
def get_empty_card_mask(session: Session, cohort_id: str, state: CohortState) -> Bools:
    """Return the mask, of shape (patient_count,), of patients whose card would show only demographics.

    It is all False in a cohort without events.
    """
    dataset = state.patients.dataset
    is_empty = np.full(len(dataset.ids), session.scalar(repository.build_entries_query(cohort_id).limit(1)) is not None)
    for column, values in zip(dataset.schema.columns, dataset.values, strict=True):
        if not is_empty.any():
            break
        if column.code_kind == "rule" or column.name.startswith(COUNT_PREFIX) or is_demographic(column.name):
            continue
        is_empty &= ~(values == 1 if column.code_kind else values.is_not_null()).fill_null(False).to_numpy()
    return is_empty
