"""The summary of a cohort's events for the Events tab."""

from pydantic import BaseModel, Field

from nearkin.db.models.cohorts import Cohort
from nearkin.db.models.jobs import JobResult
from nearkin.events.features.encoding import EventWindowSummary
from nearkin.events.settings import EventSettings
from nearkin.services.context import AppContext
from nearkin.services.events import repository
from nearkin.services.state.entries import EventOrigin


class EventSummary(BaseModel):
    """The origin, settings and observation window of a cohort's events."""

    origin: EventOrigin
    settings: EventSettings
    window: EventWindowSummary | None = Field(description="The events in the window at the last build.")


def get_event_summary(context: AppContext, cohort_id: str) -> EventSummary | None:
    """Return the summary, or None if the cohort has no events."""
    origin = repository.get_origin(context, cohort_id)
    if origin is None:
        return None
    with context.sessions() as session:
        cohort, result = (
            session.get_one(Cohort, cohort_id),
            session.get(JobResult, (cohort_id, repository.SUMMARY_RESULT_NAME)),
        )
        window = EventWindowSummary.model_validate(result.content) if result else None
        return EventSummary(
            origin=origin,
            settings=EventSettings.model_validate(cohort.settings["events"]),
            window=window,
        )
