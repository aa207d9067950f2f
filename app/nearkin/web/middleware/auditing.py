"""One audit event for each request, written before the response starts. If the write fails, no data is sent."""

import re
from collections.abc import Mapping
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearkin.core.errors import UserError
from nearkin.db.models.audit import AuditKind
from nearkin.services import audit
from nearkin.services.audit import AuditRecord
from nearkin.services.reporting import audit_subjects
from nearkin.web import problems
from nearkin.web.middleware.base import HttpMiddleware
from nearkin.web.middleware.rate_limit import RateCounter
from nearkin.web.policies import RoutePolicy
from nearkin.web.request_context import RequestContext, get_request_context

# Path parameters that are copied to an event's `detail`. None identifies a patient.
AUDITED_PARAMETERS = ("name", "modality", "token_id", "scan_id", "group_id", "rule_id")
_BOOLEAN_ADAPTER = TypeAdapter(bool)


class AuditMiddleware(HttpMiddleware):
    """Creates the request's `AuditRecord`, and writes it unless the request's own transaction has done so."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app)
        self._recent_events = RateCounter()

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the application, and replace its response with an error if the audit event cannot be written."""
        request_context = get_request_context(scope)
        request_context.audit_record = _build_record(request_context)
        is_replaced = False

        async def send_after_audit(message: Message) -> None:
            nonlocal is_replaced
            if message["type"] == "http.response.start" and _is_event_pending(request_context, message["status"]):
                try:
                    await run_in_threadpool(self._write_event, request_context, message)
                except Exception as error:
                    is_replaced = True
                    await problems.build_error_response(request_context.request, error)(scope, receive, send)
            if not is_replaced:
                await send(message)

        with audit.current_record.set(request_context.audit_record):
            await self.app(scope, receive, send_after_audit)

    def _write_event(self, request_context: RequestContext, response_start: Message) -> None:
        context, record = request_context.app_context, request_context.audit_record
        headers = Headers(raw=response_start["headers"])
        _complete_record(request_context, response_start["status"], headers)
        is_repetitive = _is_repetitive(record, headers)
        cohort_id = record.account and record.cohort_id  # an anonymous caller could vary it to fill the log
        event_key = (record.account, record.address, record.route, record.status, cohort_id, *record.patients)
        if is_repetitive and self._recent_events.increment_count(event_key, 0):
            return
        is_read_only = record.kind in (AuditKind.view, AuditKind.score)
        audit.write_audit_record(context.async_commit_engine if is_read_only else context.engine, record)
        if is_repetitive:
            self._recent_events.increment_count(event_key)


def resolve_audit_subject(request_context: RequestContext) -> None:
    """Look up the patients of a transactional event before the handler commits it, and possibly erases them."""
    if request_context.audit_record.is_transactional:
        _set_subject(request_context, request_context.path_parameters)


def _build_record(request_context: RequestContext) -> AuditRecord:
    route = request_context.route
    policy = route.policy
    if route.has_dry_run and _is_dry_run(request_context):
        policy = RoutePolicy(f"{policy.action} (dry run)", AuditKind.view)
    cohort_id = request_context.path_parameters.get("cohort_id", "")
    return AuditRecord(
        policy.kind,
        f"{route.method} {route.template}",
        policy.action,
        route.success_status,
        address=request_context.client_address,
        cohort_id=cohort_id if re.fullmatch("[0-9a-f]{16}", cohort_id) else "",
        request_id=request_context.request_id,
        is_transactional=policy.is_transactional,
    )


def _is_dry_run(request_context: RequestContext) -> bool:
    try:
        return _BOOLEAN_ADAPTER.validate_python(request_context.request.query_params.get("dry_run", False))
    except ValidationError:
        return False  # FastAPI rejects the request


def _is_event_pending(request_context: RequestContext, status: int) -> bool:
    """Return whether the response needs an event. An error does even after a commit; an outage cannot be recorded."""
    is_unrecorded = status >= 400 or not request_context.audit_record.is_written
    return request_context.route.policy.is_audited and is_unrecorded and status not in problems.OUTAGE_STATUSES


def _complete_record(request_context: RequestContext, status: int, headers: Headers) -> None:
    """Set the fields that depend on the response's `status` and `headers`."""
    record, query = request_context.audit_record, request_context.request.query_params
    record.status = status
    if record.kind is AuditKind.view and "attachment" in headers.get("content-disposition", ""):
        record.kind = AuditKind.export
    if record.account and not record.patients and status != 429:
        patient_id, parameters = query.get("patient_id") or query.get("patient"), request_context.path_parameters
        _set_subject(request_context, {"patient_id": patient_id, **parameters} if patient_id else parameters)
    if status >= 400:
        record.detail = ""  # rejected input is unvalidated, and may contain patient data
    elif _is_image(headers):
        record.patients += [card.partition(":")[0] for card in query.getlist("scan") if card]


def _is_repetitive(record: AuditRecord, headers: Headers) -> bool:
    """Return whether identical events are recorded only once a minute, to bound the audit log's size.

    This applies to image requests, polls, and 401 or 429 responses other than a failed sign-in.
    """
    if record.status >= 400:
        return record.status == 429 or (record.status == 401 and record.kind is not AuditKind.sign_in)
    return record.kind is AuditKind.view and (_is_image(headers) or not (record.patients or record.model_version))


def _is_image(headers: Headers) -> bool:
    return headers.get("content-type", "").startswith("image/")


def _set_subject(request_context: RequestContext, parameters: Mapping[str, str]) -> None:
    """Set the record's detail, cohort and patient aliases from the request's `parameters`."""
    context, record = request_context.app_context, request_context.audit_record
    record.detail = record.detail or " ".join(
        parameters[name][:100] for name in AUDITED_PARAMETERS if name in parameters
    )
    with suppress(UserError):
        if "question_id" in parameters:
            record.cohort_id, record.patients = audit_subjects.get_question_subject(context, parameters["question_id"])
        elif "patient_id" in parameters and record.cohort_id:
            record.patients = [audit_subjects.get_patient_alias(context, record.cohort_id, parameters["patient_id"])]
