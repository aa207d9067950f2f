"""The event section of a cohort's settings."""

from typing import Any

from nearkin.events.design.design import EventSelection


class EventSettings(EventSelection):
    """The lookback window before the index time, and the filters that select which codes become columns."""

    def get_build_settings(self) -> dict[str, Any]:
        """Return the settings whose change requires a new build, which is all of them."""
        return self.model_dump()
