"""Health records as a feature source."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import override

from nearkin.db.models.cohorts import EntryKind
from nearkin.events.features.scoring_input import ExternalEventSamples
from nearkin.services.context import AppContext
from nearkin.services.events import erasure as event_erasure
from nearkin.services.events import features, uploads
from nearkin.services.feature_source import FeatureSource, PatientErasure
from nearkin.services.state.revisions import CohortRevision
from nearkin.tables.schema.schema import Schema


class EventSource(FeatureSource):
    """Adds columns for the codes and measurements in the observation window."""

    add_features = staticmethod(features.add_features)
    delete_expired_files = staticmethod(uploads.delete_expired_uploads)

    @override
    def get_data_version(self, revision: CohortRevision) -> object:
        """Return the sequence number of the last `events` entry, and the settings that turn events into columns."""
        return revision.get_last_sequence(EntryKind.events), revision.settings.events.get_build_settings()

    @override
    def erase_patient(self, erasure: PatientErasure) -> None:
        """Delete the patients' events and the pending uploads that list them, and record the codes only they had."""
        event_erasure.erase_patients(erasure.session, erasure.cohort, erasure.keys, erasure.values)
        erasure.after_commit.append(partial(event_erasure.discard_uploads, erasure.context, erasure.patient_ids))

    @override
    def compute_scoring_features(
        self, context: AppContext, cohort_id: str, schema: Schema, samples: ExternalEventSamples
    ) -> Mapping[str, Sequence[float | None]]:
        """Return the event columns, which were encoded when `samples` was parsed."""
        return samples.columns
