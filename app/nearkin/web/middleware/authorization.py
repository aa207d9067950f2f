"""The guard that checks the caller's role and cohort membership."""

from nearkin.services.accounts.permissions import require_permission
from nearkin.web.request_context import RequestContext


def authorize_request(request_context: RequestContext) -> None:
    """Set `granted_permission` if the account may perform the route's action.

    Raise `ForbiddenError` if its role does not allow the action, and `NotFoundError` if it cannot access the cohort.
    """
    if action := request_context.route.required_action:
        permission = action, request_context.path_parameters.get("cohort_id")
        require_permission(request_context.app_context, request_context.get_account(), *permission)
        request_context.granted_permission = permission
