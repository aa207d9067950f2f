"""REST routes for questions and answers."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends, Query, Response

from nearkin.core.string_types import SingleLineText
from nearkin.services.annotation import answers, history, questions
from nearkin.services.annotation.answers import AnswerRequest, AnswerResult
from nearkin.services.annotation.cards import CardFilter, QuestionView
from nearkin.services.annotation.history import AnnotatorStats, QuestionHistory
from nearkin.web.dependencies import AnnotatorAccount, ContextDependency

router = APIRouter(tags=["Questions"])


async def _parse_card_filter(
    everything: Annotated[bool, Query(description="Return up to 250 features and codes, not the first few.")] = False,
    search: Annotated[SingleLineText, Query(description="Return only features and codes whose names contain it.")] = "",
) -> CardFilter:
    return CardFilter(everything, search)


CardFilterDependency = Annotated[CardFilter, Depends(_parse_card_filter)]


@router.post(
    "/cohorts/{cohort_id}/questions/next",
    response_model=QuestionView,
    responses={204: {"description": "No question is available."}},
)
def lease_next_question(
    context: ContextDependency,
    doctor: AnnotatorAccount,
    cohort_id: str,
    card_filter: CardFilterDependency,
    holding: Annotated[list[str] | None, Query(description="Ids of questions to omit, for prefetching.")] = None,
) -> QuestionView | Response:
    """Return the caller's oldest unanswered question, or lease a new one."""
    return questions.lease_next_question(context, doctor, cohort_id, holding or (), card_filter) or Response(
        status_code=204
    )


@router.get("/cohorts/{cohort_id}/questions/history")
def get_question_history(
    context: ContextDependency,
    doctor: AnnotatorAccount,
    cohort_id: str,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
) -> QuestionHistory:
    """Return the caller's own answers and skips, in pages of 50."""
    return history.get_history(context, doctor, cohort_id, offset)


@router.get("/cohorts/{cohort_id}/questions/tally")
def get_annotator_stats(context: ContextDependency, doctor: AnnotatorAccount, cohort_id: str) -> AnnotatorStats:
    """Return the caller's answer statistics for the cohort."""
    return history.get_annotator_stats(context, doctor, cohort_id)


@router.post("/cohorts/{cohort_id}/questions/release", status_code=204)
def release_questions(context: ContextDependency, doctor: AnnotatorAccount, cohort_id: str) -> None:
    """Release the leases on the caller's unanswered questions, so that other doctors can be asked immediately."""
    questions.release_leases(context, doctor, cohort_id)


@router.get("/questions/{question_id}")
def read_question(
    context: ContextDependency, doctor: AnnotatorAccount, question_id: str, card_filter: CardFilterDependency
) -> QuestionView:
    """Return one of the caller's own questions, answered or not."""
    return questions.get_question_view(context, doctor, question_id, card_filter)


@router.post("/questions/{question_id}/answer", status_code=201)
def answer_question(
    context: ContextDependency, doctor: AnnotatorAccount, question_id: str, answer: AnswerRequest
) -> AnswerResult:
    """Submit an answer. The call is idempotent: an identical retry gets the same response and counts once."""
    return answers.submit_answer(context, doctor, question_id, answer)


@router.put("/questions/{question_id}/answer")
def revise_answer(
    context: ContextDependency, doctor: AnnotatorAccount, question_id: str, answer: AnswerRequest
) -> AnswerResult:
    """Submit an answer that replaces any earlier answer to the question."""
    return answers.submit_answer(context, doctor, question_id, answer, revise=True)


@router.delete("/questions/{question_id}/answer", status_code=204)
def undo_answer(context: ContextDependency, doctor: AnnotatorAccount, question_id: str) -> None:
    """Retract an answer or a skip, which reopens the question."""
    answers.undo_answer(context, doctor, question_id)


@router.post("/questions/{question_id}/skip", status_code=204)
def skip_question(
    context: ContextDependency,
    doctor: AnnotatorAccount,
    question_id: str,
    reason: Annotated[SingleLineText | None, Body(embed=True)] = None,
) -> None:
    """Close the question without an answer, with an optional `reason`."""
    answers.skip_question(context, doctor, question_id, reason)
