"""REST routes that rank and select critical factors."""

from fastapi import APIRouter

from nearkin.factors.results import RankingRequest
from nearkin.services.factors import service
from nearkin.services.factors.service import FactorSelectionRequest, FactorStatus
from nearkin.services.sources import COLUMN_SOURCES
from nearkin.web.dependencies import AdminAccount, ContextDependency

router = APIRouter(prefix="/cohorts/{cohort_id}/factors", tags=["Factors"])


@router.get("")
def get_factors(context: ContextDependency, _: AdminAccount, cohort_id: str) -> FactorStatus:
    """Return the latest ranking, the progress of a pending one, and the factors that the cohort is built on."""
    return service.get_factor_status(context, cohort_id, COLUMN_SOURCES)


@router.post("", status_code=202)
def rank_factors(
    context: ContextDependency, _: AdminAccount, cohort_id: str, request: RankingRequest | None = None
) -> FactorStatus:
    """Rank the factors in the background. Poll until `progress` is null. The model does not change."""
    service.start_ranking(context, cohort_id, request or RankingRequest())
    return service.get_factor_status(context, cohort_id, COLUMN_SOURCES)


@router.delete("/job", status_code=204)
def cancel_ranking(context: ContextDependency, _: AdminAccount, cohort_id: str) -> None:
    """Cancel the pending ranking job."""
    service.cancel_ranking(context, cohort_id)


@router.put("/kept", status_code=202)
def select_factors(
    context: ContextDependency, admin: AdminAccount, cohort_id: str, selection: FactorSelectionRequest
) -> FactorStatus:
    """Rebuild the cohort on only these factors. All answers are kept, and scoring still accepts the other columns."""
    service.select_factors(context, admin, cohort_id, selection)
    return service.get_factor_status(context, cohort_id, COLUMN_SOURCES)


@router.delete("/kept", status_code=204)
def clear_factor_selection(context: ContextDependency, admin: AdminAccount, cohort_id: str) -> None:
    """Rebuild the cohort on all its columns again."""
    service.clear_factor_selection(context, admin, cohort_id)
