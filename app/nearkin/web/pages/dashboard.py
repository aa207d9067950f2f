"""The Dashboard tab, and the series of its charts."""

from collections.abc import Sequence
from datetime import timedelta
from urllib.parse import quote

import numpy as np
from fastapi import APIRouter, Request, Response

from nearkin.db.models.cohorts import CohortStatus
from nearkin.services.cohorts import cohorts
from nearkin.services.predictions import risks
from nearkin.services.reporting import activity, chart_data, quality
from nearkin.services.reporting.activity import AnswerEvent
from nearkin.services.reporting.chart_data import GraphEmbedding
from nearkin.web.charts import Axis, Series
from nearkin.web.dependencies import AdminAccount, ContextDependency
from nearkin.web.rendering import build_redirect, format_percent, render_page
from nearkin.web.urls import build_path

router = APIRouter()

MAX_TIMELINE_POINTS = 200  # the answer timeline is subsampled to this many points
BIN_WIDTH_SECONDS, MAX_DURATION_BINS = 5, 24  # of the answer duration histogram; the last bin is open-ended


@router.get("/cohorts/{cohort_id}/dashboard")
def render_dashboard_page(request: Request, context: ContextDependency, _: AdminAccount, cohort_id: str) -> Response:
    """Render annotator activity, model quality, risk histograms and the graph embedding."""
    cohort = cohorts.get_summary(context, cohort_id)
    if cohort.status is not CohortStatus.ready:
        return build_redirect(request, f"/cohorts/{cohort_id}")
    cohort_activity = activity.get_cohort_activity(context, cohort_id)
    _patients, predictor = risks.load_predictor(context, cohort_id)
    embedding = chart_data.compute_graph_embedding(predictor)
    return render_page(
        request,
        "dashboard/page.html",
        cohort=cohort,
        activity=cohort_activity,
        answer_timeline=_build_timeline_series(cohort_activity.timeline) if cohort_activity.timeline else None,
        durations=_build_duration_histogram(cohort_activity.timeline),
        quality=quality.get_quality_status(context, cohort_id),
        distributions=chart_data.compute_risk_histograms(predictor),
        embedding_series=embedding
        and _build_embedding_series(embedding, build_path(request, f"/cohorts/{cohort_id}/patients/")),
        max_embedded_patients=chart_data.MAX_EMBEDDED_PATIENTS,
    )


def _build_timeline_series(timeline: Sequence[AnswerEvent]) -> tuple[Axis, Series]:
    start_time, span = timeline[0].at, timeline[-1].at - timeline[0].at
    unit = "days" if span > timedelta(days=2) else "hours" if span > timedelta(hours=2) else "minutes"
    indices = np.unique(np.linspace(0, len(timeline) - 1, MAX_TIMELINE_POINTS).round().astype(int)).tolist()
    elapsed_times = [(timeline[index].at - start_time) / timedelta(**{unit: 1}) for index in indices]
    axis = Axis(f"{unit.capitalize()} since the first answer, {start_time:%Y-%m-%d %H:%M} UTC")
    return axis, Series("", [0, *elapsed_times], [0, *(index + 1 for index in indices)])


def _build_duration_histogram(timeline: Sequence[AnswerEvent]) -> Series:
    bin_indices = np.minimum(
        [int(answer.seconds // BIN_WIDTH_SECONDS) for answer in timeline], MAX_DURATION_BINS - 1
    ).astype(int)
    counts = np.bincount(bin_indices, minlength=6).tolist()
    return Series("", [BIN_WIDTH_SECONDS * (index + 0.5) for index in range(len(counts))], counts, "bars")


def _build_embedding_series(embedding: GraphEmbedding, patient_path: str) -> list[Series]:
    """Return the edges and points, with predictions colored by risk tertile so that a rare outcome stays legible."""
    level, points = embedding.level, embedding.points
    other_label = " or ".join(embedding.other_levels) if len(embedding.other_levels) <= 2 else "another level"
    low, high = np.quantile([point.risk for point in points if not point.is_known] or [0], [1 / 3, 2 / 3])
    groups = [
        (f"Risk up to {format_percent(low)}", 7, [p for p in points if not p.is_known and p.risk <= low]),
        ("In between", 9, [p for p in points if not p.is_known and low < p.risk <= high]),
        (f"Risk over {format_percent(high)}", 2, [p for p in points if not p.is_known and p.risk > high]),
        (f"Known: {other_label}", 3, [p for p in points if p.is_known and not p.risk]),
        (f"Known: {level}", 4, [p for p in points if p.is_known and p.risk]),
    ]
    edges = embedding.edges.reshape(-1, 2)
    return [
        Series("", edges[:, 0].tolist(), edges[:, 1].tolist(), "segments"),
        *(
            Series(
                name,
                [point.x for point in members],
                [point.y for point in members],
                "points",
                links=[patient_path + quote(point.patient_id, safe="") for point in members],
                tooltips=[
                    f"{p.patient_id}: {name if p.is_known else f'{format_percent(p.risk)} {level}'}" for p in members
                ],
                color=color,
            )
            for name, color, members in groups
            if members
        ),
    ]
