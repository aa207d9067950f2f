"""FastAPI dependencies. A handler declares its permission through one of the account types below."""

import json
import re
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from nearkin.core.errors import InputError
from nearkin.db.models.accounts import Account
from nearkin.services.accounts.permissions import Action, can_view_unpublished, require_permission
from nearkin.services.cohorts import versions
from nearkin.services.context import AppContext
from nearkin.web.request_context import get_request_context


async def _get_context(request: Request) -> AppContext:
    return get_request_context(request.scope).app_context


ContextDependency = Annotated[AppContext, Depends(_get_context)]


# An escaped surrogate, one encoded as UTF-8, or a NUL byte of a body in UTF-16 or UTF-32, which `json` also accepts.
_SURROGATE_MARKERS = (re.compile(rb"\\u[dD][89a-fA-F]"), re.compile(rb"\xed[\xa0-\xbf]"), re.compile(rb"\x00"))


async def reject_unpaired_surrogates(request: Request) -> None:
    """Raise `InputError` if a JSON body has an unpaired surrogate, which the databases and Polars cannot encode."""
    if "json" not in request.headers.get("content-type", "").partition(";")[0].lower():
        return
    body = await request.body()
    if any(marker.search(body) for marker in _SURROGATE_MARKERS):
        try:
            json.dumps(await request.json(), ensure_ascii=False).encode()
        except ValueError, RecursionError:
            raise InputError("The JSON body is not valid Unicode. Check its strings for unpaired surrogates.") from None


@dataclass(frozen=True)
class PermissionDependency:
    """Provides the caller's account if it may perform `action`, on the cohort in the path if there is one."""

    action: Action

    async def __call__(self, request: Request) -> Account:
        request_context = get_request_context(request.scope)
        account, permission = request_context.get_account(), (self.action, request.path_params.get("cohort_id"))
        # `authorize_request` has checked the route that `RouteTable` matched. Check again if FastAPI matched another.
        if request_context.granted_permission != permission:
            await run_in_threadpool(require_permission, request_context.app_context, account, *permission)
        return account


AnyAccount = Annotated[Account, Depends(PermissionDependency(Action.use_account))]
MemberAccount = Annotated[Account, Depends(PermissionDependency(Action.see_cohort))]
AnnotatorAccount = Annotated[Account, Depends(PermissionDependency(Action.answer))]
RiskReaderAccount = Annotated[Account, Depends(PermissionDependency(Action.read_risks))]
AdminAccount = Annotated[Account, Depends(PermissionDependency(Action.manage))]

VersionNumber = Annotated[int, Field(ge=1, lt=2**31)]


async def resolve_served_version(
    request: Request,
    version: Annotated[
        VersionNumber | None,
        Query(description="By default, a client gets the published version if there is one, and an admin the latest."),
    ] = None,
) -> int | None:
    """Return the model version to serve to the caller, or None for the latest."""
    request_context = get_request_context(request.scope)
    account = request_context.get_account()
    if version is None and can_view_unpublished(account):
        return None
    context, cohort_id = request_context.app_context, request.path_params["cohort_id"]
    return await run_in_threadpool(versions.resolve_version, context, account, cohort_id, version)


# Every route that serves risks declares this after its account parameter. None means the latest version.
ServedVersion = Annotated[int | None, Depends(resolve_served_version)]
