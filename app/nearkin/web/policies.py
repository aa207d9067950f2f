"""The access, caching and audit policy of every route. No policy depends on a handler's name."""

import re
from dataclasses import dataclass

from fastapi.routing import APIRoute

from nearkin.db.models.audit import AuditKind
from nearkin.web.urls import API_PREFIX


@dataclass(frozen=True)
class RoutePolicy:
    """How middleware treats one route. The defaults require an account and forbid caching."""

    # The default audit action, which `audit.update_audit_record(action=...)` can replace. It is also the prefix of the
    # OpenAPI operationId, so changing it breaks generated clients.
    action: str
    kind: AuditKind
    commits: bool = False  # set for a view that commits a transaction; answers and changes always do
    is_public: bool = False  # needs no account; the handler checks any secret of its own
    is_rate_limited: bool = True
    cache_control: str = "no-store"

    @property
    def is_audited(self) -> bool:
        """Whether requests are recorded in the audit log. Of the public routes, only sign-ins are."""
        return not self.is_public or self.kind is AuditKind.sign_in

    @property
    def is_transactional(self) -> bool:
        """Whether the audit event is inserted in the request's own transaction."""
        return self.commits or self.kind in (AuditKind.answer, AuditKind.change)


_COHORT_API_POLICIES = {
    ("GET", ""): RoutePolicy("get cohort", AuditKind.view),
    ("PATCH", ""): RoutePolicy("rename cohort", AuditKind.change),
    ("DELETE", ""): RoutePolicy("delete cohort", AuditKind.change),
    ("GET", "/activity"): RoutePolicy("doctors activity", AuditKind.view),
    ("GET", "/answers"): RoutePolicy("export answers", AuditKind.view),
    ("GET", "/cards/slices.png"): RoutePolicy("card slices", AuditKind.view),
    ("GET", "/concepts"): RoutePolicy("get concepts", AuditKind.view),
    ("POST", "/concepts"): RoutePolicy("learn concepts", AuditKind.change),
    ("PATCH", "/concepts/groups/{group_id}"): RoutePolicy("decide on group", AuditKind.change),
    ("DELETE", "/concepts/job"): RoutePolicy("cancel learning", AuditKind.change),
    ("PATCH", "/concepts/rules/{rule_id}"): RoutePolicy("decide on rule", AuditKind.change),
    ("GET", "/concepts/tables.sqlite"): RoutePolicy("download tables", AuditKind.view),
    ("PATCH", "/doctors/{name}"): RoutePolicy("set answers aside", AuditKind.change),
    ("POST", "/erasures"): RoutePolicy("erase patient", AuditKind.change),
    ("GET", "/events"): RoutePolicy("describe events", AuditKind.view),
    ("POST", "/events"): RoutePolicy("add records", AuditKind.change),
    ("GET", "/factors"): RoutePolicy("get factors", AuditKind.view),
    ("POST", "/factors"): RoutePolicy("rank factors", AuditKind.change),
    ("DELETE", "/factors/job"): RoutePolicy("cancel ranking", AuditKind.change),
    ("PUT", "/factors/kept"): RoutePolicy("build on factors", AuditKind.change),
    ("DELETE", "/factors/kept"): RoutePolicy("build on all columns", AuditKind.change),
    ("GET", "/fhir/RiskAssessment"): RoutePolicy("search assessments", AuditKind.view),
    ("POST", "/fhir/RiskAssessment/_search"): RoutePolicy("search assessments by form", AuditKind.view),
    ("GET", "/fhir/RiskAssessment/{assessment_id}"): RoutePolicy("read assessment", AuditKind.view),
    ("GET", "/fhir/RiskAssessment/{assessment_id}/_history/{version_id}"): RoutePolicy(
        "read past assessment", AuditKind.view
    ),
    ("GET", "/fhir/metadata"): RoutePolicy("read capabilities", AuditKind.view),
    ("GET", "/members"): RoutePolicy("list members", AuditKind.view),
    ("POST", "/members"): RoutePolicy("add member", AuditKind.change),
    ("DELETE", "/members/{name}"): RoutePolicy("remove member", AuditKind.change),
    ("GET", "/outdated-answers"): RoutePolicy("outdated answers", AuditKind.view),
    ("GET", "/patients/{patient_id}/explanation"): RoutePolicy("explain patient", AuditKind.view),
    ("GET", "/patients/{patient_id}/neighbors"): RoutePolicy("patient neighbors", AuditKind.view),
    ("GET", "/patients/{patient_id}/risk"): RoutePolicy("patient risk", AuditKind.view),
    ("PUT", "/patients/{patient_id}/scans/{modality}"): RoutePolicy("put scan", AuditKind.change),
    ("GET", "/patients/{patient_id}/scans/{modality}/slice.png"): RoutePolicy("patient slice", AuditKind.view),
    ("GET", "/plan"): RoutePolicy("get plan", AuditKind.view),
    ("PUT", "/plan"): RoutePolicy("change plan", AuditKind.change),
    ("GET", "/preview"): RoutePolicy("preview cohort", AuditKind.view),
    ("POST", "/preview"): RoutePolicy("preview another plan", AuditKind.view),
    ("GET", "/quality"): RoutePolicy("read quality", AuditKind.view),
    ("POST", "/quality"): RoutePolicy("estimate quality", AuditKind.change),
    ("GET", "/questions/history"): RoutePolicy("question history", AuditKind.view),
    ("POST", "/questions/next"): RoutePolicy("next question", AuditKind.view, commits=True),
    ("POST", "/questions/release"): RoutePolicy("release questions", AuditKind.answer),
    ("GET", "/questions/tally"): RoutePolicy("question tally", AuditKind.view),
    ("POST", "/rebuild"): RoutePolicy("rebuild cohort", AuditKind.change),
    ("GET", "/report"): RoutePolicy("export report", AuditKind.view),
    ("GET", "/risks"): RoutePolicy("cohort risks", AuditKind.export),
    ("GET", "/row"): RoutePolicy("get row", AuditKind.view),
    ("POST", "/rows"): RoutePolicy("change patients", AuditKind.change),
    ("POST", "/rows/file"): RoutePolicy("change patients by file", AuditKind.change),
    ("GET", "/scans"): RoutePolicy("list scans", AuditKind.view),
    ("PUT", "/scans/atlas"): RoutePolicy("upload atlas", AuditKind.change),
    ("GET", "/scans/progress"): RoutePolicy("scan progress", AuditKind.view),
    ("POST", "/scans/uploads"): RoutePolicy("upload scans", AuditKind.change),
    ("GET", "/scans/uploads/{upload_id}"): RoutePolicy("upload report", AuditKind.view),
    ("DELETE", "/scans/uploads/{upload_id}"): RoutePolicy("discard upload", AuditKind.change),
    ("PATCH", "/scans/{scan_id}"): RoutePolicy("decide scan", AuditKind.change),
    ("DELETE", "/scans/{scan_id}"): RoutePolicy("delete scan", AuditKind.change),
    ("GET", "/scans/{scan_id}/overlay.png"): RoutePolicy("scan overlay", AuditKind.view),
    ("GET", "/schema"): RoutePolicy("input schema", AuditKind.view),
    ("POST", "/score"): RoutePolicy("score patients", AuditKind.score),
    ("POST", "/score/events"): RoutePolicy("score from events", AuditKind.score),
    ("POST", "/score/explanation"): RoutePolicy("explain newcomer", AuditKind.score),
    ("POST", "/score/scans"): RoutePolicy("score from scans", AuditKind.score),
    ("GET", "/settings"): RoutePolicy("get settings", AuditKind.view),
    ("PATCH", "/settings"): RoutePolicy("change settings", AuditKind.change),
    ("GET", "/similarity"): RoutePolicy("export similarity", AuditKind.view),
    ("GET", "/versions"): RoutePolicy("list versions", AuditKind.view),
    ("POST", "/versions"): RoutePolicy("publish version", AuditKind.change),
    ("GET", "/versions/comparison"): RoutePolicy("compare versions", AuditKind.view),
    ("DELETE", "/versions/published"): RoutePolicy("serve latest version", AuditKind.change),
}

_OTHER_API_POLICIES = {
    ("GET", "/accounts"): RoutePolicy("list accounts", AuditKind.view),
    ("POST", "/accounts"): RoutePolicy("add account", AuditKind.change),
    ("PATCH", "/accounts/{name}"): RoutePolicy("change account", AuditKind.change),
    ("POST", "/accounts/{name}/link"): RoutePolicy("new link", AuditKind.change),
    ("GET", "/accounts/{name}/tokens"): RoutePolicy("list account tokens", AuditKind.view),
    ("DELETE", "/accounts/{name}/tokens/{token_id}"): RoutePolicy("revoke account token", AuditKind.change),
    ("GET", "/audit"): RoutePolicy("search audit log", AuditKind.view),
    ("GET", "/audit.csv"): RoutePolicy("export audit log", AuditKind.view),
    ("GET", "/cohorts"): RoutePolicy("list cohorts", AuditKind.view),
    ("POST", "/cohorts"): RoutePolicy("create cohort", AuditKind.change),
    ("POST", "/event-uploads"): RoutePolicy("upload records", AuditKind.change),
    ("DELETE", "/event-uploads/{upload_id}"): RoutePolicy("discard upload", AuditKind.change),
    ("GET", "/event-uploads/{upload_id}/codes"): RoutePolicy("find codes", AuditKind.view),
    ("POST", "/event-uploads/{upload_id}/cohort"): RoutePolicy("create cohort from events", AuditKind.change),
    ("PUT", "/event-uploads/{upload_id}/layout"): RoutePolicy("correct layout", AuditKind.change),
    ("POST", "/event-uploads/{upload_id}/preview"): RoutePolicy("preview design", AuditKind.view),
    ("POST", "/previews"): RoutePolicy("preview file", AuditKind.view),
    ("GET", "/questions/{question_id}"): RoutePolicy("read question", AuditKind.view),
    ("POST", "/questions/{question_id}/answer"): RoutePolicy("answer question", AuditKind.answer),
    ("PUT", "/questions/{question_id}/answer"): RoutePolicy("revise answer", AuditKind.answer),
    ("DELETE", "/questions/{question_id}/answer"): RoutePolicy("undo answer", AuditKind.answer),
    ("POST", "/questions/{question_id}/skip"): RoutePolicy("skip question", AuditKind.answer),
    ("DELETE", "/session"): RoutePolicy("sign out", AuditKind.sign_in),
    ("GET", "/tokens"): RoutePolicy("list tokens", AuditKind.view),
    ("POST", "/tokens"): RoutePolicy("create token", AuditKind.change),
    ("DELETE", "/tokens/{token_id}"): RoutePolicy("revoke token", AuditKind.change),
}

_ROOT_POLICIES = {
    ("GET", "/"): RoutePolicy("home", AuditKind.view),
    ("GET", "/accounts"): RoutePolicy("all accounts", AuditKind.view),
    ("GET", "/audit"): RoutePolicy("audit log", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}"): RoutePolicy("risk table", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/concepts"): RoutePolicy("concepts", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/dashboard"): RoutePolicy("dashboard", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/data"): RoutePolicy("data", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/events"): RoutePolicy("events", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/factors"): RoutePolicy("factors", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/patients/{patient_id}"): RoutePolicy("patient page", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/people"): RoutePolicy("people", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/scans"): RoutePolicy("scans", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/settings"): RoutePolicy("settings", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/versions"): RoutePolicy("versions page", AuditKind.view),
    ("GET", "/cohorts/{cohort_id}/work"): RoutePolicy("workspace", AuditKind.view),
    ("GET", "/docs"): RoutePolicy("rest reference", AuditKind.view),
    ("GET", "/enter/{secret}"): RoutePolicy("enter", AuditKind.sign_in, is_public=True),
    ("GET", "/healthz"): RoutePolicy("health", AuditKind.view, is_public=True, is_rate_limited=False),
    ("GET", "/metrics"): RoutePolicy("metrics", AuditKind.view, is_public=True),
    ("GET", "/openapi.json"): RoutePolicy("openapi", AuditKind.view),
    ("GET", "/readyz"): RoutePolicy("readiness", AuditKind.view, is_public=True, is_rate_limited=False),
    ("GET", "/sign-in"): RoutePolicy("sign in form", AuditKind.view, is_public=True),
    ("POST", "/sign-in"): RoutePolicy("sign in", AuditKind.sign_in, is_public=True),
    ("GET", "/sso/callback"): RoutePolicy("single sign on", AuditKind.sign_in, is_public=True),
    ("GET", "/sso/start"): RoutePolicy("go to provider", AuditKind.view, is_public=True),
    ("GET", "/static/{path}"): RoutePolicy(
        "static file", AuditKind.view, is_public=True, is_rate_limited=False, cache_control="no-cache"
    ),
    ("GET", "/tokens"): RoutePolicy("own tokens", AuditKind.view),
    ("GET", "/upload"): RoutePolicy("new cohort", AuditKind.view),
    ("GET", "/upload/events"): RoutePolicy("new cohort from events", AuditKind.view),
    ("GET", "/welcome/{secret}"): RoutePolicy("password form", AuditKind.view, is_public=True),
    ("POST", "/welcome/{secret}"): RoutePolicy("set password", AuditKind.sign_in, is_public=True),
}

# Keyed by method and path template.
POLICIES = {
    (method, prefix + suffix): policy
    for prefix, policies in (
        (API_PREFIX + "/cohorts/{cohort_id}", _COHORT_API_POLICIES),
        (API_PREFIX, _OTHER_API_POLICIES),
        ("", _ROOT_POLICIES),
    )
    for (method, suffix), policy in policies.items()
}


def get_policy(method: str, template: str) -> RoutePolicy:
    """Return the route's policy, or the one for a request that matches no declared route."""
    default_kind = AuditKind.view if method == "GET" else AuditKind.change
    return POLICIES.get((method, template)) or RoutePolicy("unknown address", default_kind)


def build_operation_id(route: APIRoute) -> str:
    """Return the operationId in FastAPI's default format, with the policy's action for the handler's name."""
    [method] = route.methods or {"GET"}
    return re.sub(r"\W", "_", f"{get_policy(method, route.path_format).action}{route.path_format}_{method.lower()}")
