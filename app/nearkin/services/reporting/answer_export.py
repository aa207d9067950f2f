"""Export of the answers and of the similarity matrix S."""

import io
from collections.abc import Iterator
from typing import Any

import polars as pl
from scipy.io import mmwrite
from sqlalchemy import select

from nearkin.db.models.accounts import Account
from nearkin.model.graph.graph import build_similarity_matrix
from nearkin.services.context import AppContext
from nearkin.services.reporting.activity import list_active_answers
from nearkin.services.state.entries import AnswerPayload
from nearkin.services.state.patient_names import get_patient_name

_ANSWER_SCHEMA = {"answer": int, "doctor": str, "answered_at": str, "seconds": float, "in_use": bool, "patient_id": str}


def export_orderings(context: AppContext, cohort_id: str) -> pl.DataFrame:
    """Return a row for each displayed neighbor. Rank 1 is the most similar, ties share a rank, and unranked is null."""
    return pl.DataFrame(
        list(_iter_ordering_rows(context, cohort_id)), _ANSWER_SCHEMA | {"neighbor_id": str, "rank": int}, orient="row"
    )


def export_triplets(context: AppContext, cohort_id: str) -> pl.DataFrame:
    """Return a row for each ordered pair of an answer: the patient is more similar to `nearer_id` than `farther_id`."""
    ranked_rows = export_orderings(context, cohort_id).drop_nulls("rank")
    farther_rows = ranked_rows.select("answer", farther_id="neighbor_id", farther_rank="rank", farther_in_use="in_use")
    pairs = ranked_rows.join(farther_rows, on="answer", maintain_order="left_right").filter(
        pl.col("rank") < pl.col("farther_rank")
    )
    pairs = pairs.with_columns(pl.col("in_use") & pl.col("farther_in_use"))
    return pairs.select(*_ANSWER_SCHEMA, pl.col("neighbor_id").alias("nearer_id"), "farther_id")


def export_similarity_matrix(context: AppContext, cohort_id: str) -> bytes:
    """Return the latest S, of shape (patient_count, patient_count), in Matrix Market format."""
    with context.get_cohort_cache(cohort_id).read_state() as state:
        similarity, version = build_similarity_matrix(state.model.graph.neighbors, state.model.weights), state.version
    comment = f"S at model version {version}. Rows and columns are the patients in the order of the risks CSV."
    buffer = io.BytesIO()
    mmwrite(buffer, similarity, comment, symmetry="general")
    return buffer.getvalue()


def _iter_ordering_rows(context: AppContext, cohort_id: str) -> Iterator[tuple[Any, ...]]:
    """Yield at least one row for each active answer. An answer in use omits neighbors that a filter excludes."""
    with context.sessions() as session:
        account_names = {account.id: account.name for account in session.scalars(select(Account))}
        entries = list_active_answers(session, cohort_id)
    payloads = list(map(AnswerPayload.from_entry, entries))
    keys = {key for payload in payloads for key in (payload.patient_key, *payload.displayed_keys)}
    with context.get_cohort_cache(cohort_id).read_state() as state, context.sessions() as session:
        ids = {key: name.id for key in keys if (name := get_patient_name(session, cohort_id, state, key))}
        sequences_in_use, stale_answers = set(state.model.orderings), dict(state.stale_answers)
    for entry, payload in zip(entries, payloads, strict=True):
        is_in_use = entry.sequence in sequences_in_use
        if entry.author_id is None or payload.patient_key not in ids:
            continue
        stale = stale_answers.get(entry.sequence)
        absent_keys, corrected_keys = (stale.absent_keys, stale.corrected_keys) if stale and is_in_use else ([], [])
        rank_by_key = {key: rank for rank, tier in enumerate(payload.tiers, start=1) for key in tier}
        answered_at, patient_id = entry.created_at.isoformat(timespec="seconds"), ids[payload.patient_key]
        answer = (entry.sequence, account_names[entry.author_id], answered_at, payload.duration_seconds)
        neighbor_keys = [key for key in payload.displayed_keys if key in ids and key not in absent_keys]
        for key in neighbor_keys:
            yield *answer, is_in_use and key not in corrected_keys, patient_id, ids[key], rank_by_key.get(key)
        if not neighbor_keys:
            yield *answer, False, patient_id, None, None
