"""The job that ranks a cohort's factors."""

from collections.abc import Sequence

from nearkin.core import cluster
from nearkin.core.types import ProgressCallback
from nearkin.db import cohort_log
from nearkin.db.models.cohorts import EntryKind
from nearkin.factors.settings import FactorSettings
from nearkin.services import provenance
from nearkin.services.context import AppContext
from nearkin.services.factors import features, service
from nearkin.services.feature_source import FeatureSource, apply_sources
from nearkin.services.state.entries import SettingsPayload
from nearkin.services.state.replay import load_patients


def run_ranking_job(
    input_sources: Sequence[FeatureSource], context: AppContext, cohort_id: str, on_progress: ProgressCallback
) -> None:
    """Rank every column of the table and of `input_sources`, selected or not, and store the ranking."""
    from nearkin.factors.analysis import rank_factors  # SciPy's statistics are slow to import

    with context.sessions() as session:
        request = service.get_last_request(session, cohort_id)
        model_version = provenance.get_model_version(session, cohort_id)
        patients = load_patients(session, cohort_log.get_latest_entry(session, cohort_id, EntryKind.table))
        settings = SettingsPayload.load_latest(session, cohort_id).parse_settings()
    settings = settings.model_copy(update={"factors": FactorSettings()})
    with cluster.connect_scheduler():
        patients = apply_sources(
            input_sources,
            context,
            cohort_id,
            patients,
            settings,
            lambda stage, fraction: on_progress(stage, fraction / 10),
        )
        ranking = rank_factors(
            patients.dataset,
            request,
            settings.seed,
            on_progress,
            is_eligible=features.get_selection_mask(patients, "two thirds" if request.set_aside else "all"),
            used_for_selection=patients.used_for_selection,
            enrolled_count=max(patients.keys) + 1,
        )
    on_progress("Saving", 1)
    service.save_ranking(context, cohort_id, ranking, model_version)
