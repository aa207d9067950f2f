"""Role-based authorization. All permission rules are in this module."""

from enum import Enum
from functools import lru_cache

from sqlalchemy import Select, bindparam, select

from nearkin.core.errors import ForbiddenError, NotFoundError
from nearkin.db.models.accounts import Account, Role
from nearkin.db.models.cohorts import Cohort, Membership
from nearkin.services.context import AppContext


class Action(Enum):
    """An operation that needs permission. Each value completes "An account with this role may not ..."."""

    use_account = "use its own account"
    see_cohort = "see cohorts"
    answer = "answer questions"
    read_risks = "read risks or outcomes"
    manage = "manage cohorts or accounts"


ACTIONS_BY_ROLE = {
    Role.admin: set(Action),
    # Clinicians are blinded to outcomes, risks and weights.
    Role.clinician: {Action.use_account, Action.see_cohort, Action.answer},
    Role.client: {Action.use_account, Action.see_cohort, Action.read_risks},
}


def has_permission(account: Account, action: Action) -> bool:
    """Return whether the role of `account` allows `action`."""
    return action in ACTIONS_BY_ROLE[account.role]


def can_view_patient_ids(account: Account) -> bool:
    """Return whether `account` is shown patient ids instead of aliases."""
    return has_permission(account, Action.read_risks)


def can_read_patient_records(account: Account) -> bool:
    """Return whether risk responses may include stored values and the ids of similar patients."""
    return has_permission(account, Action.manage)


def can_view_unpublished(account: Account) -> bool:
    """Return whether `account` may read unpublished versions of a cohort that has a published one."""
    return has_permission(account, Action.manage)


def build_accessible_cohorts_query(account: Account) -> Select[Cohort]:
    """Return a query of all cohorts for an admin, and otherwise of the account's memberships."""
    if account.role is Role.admin:
        return select(Cohort)
    return select(Cohort).join(Membership).where(Membership.account_id == account.id)


@lru_cache(1024)  # caches the statement, which is slower to build than to run, and never its result
def _build_access_query(account_id: int, role: Role) -> Select[bool]:
    return (
        build_accessible_cohorts_query(Account(id=account_id, role=role))
        .where(Cohort.id == bindparam("cohort"))
        .exists()
        .select()
    )


def require_permission(context: AppContext, account: Account, action: Action, cohort_id: str | None = None) -> None:
    """Raise `ForbiddenError` if the role disallows `action`, or `NotFoundError` if the cohort is inaccessible."""
    if not has_permission(account, action):
        raise ForbiddenError(f"An account with the role {account.role} may not {action.value}.")
    if cohort_id is not None:
        with context.engine.connect() as connection:
            if not connection.scalar(_build_access_query(account.id, account.role), {"cohort": cohort_id}):
                raise NotFoundError("There is no such cohort, or you are not a member of it.")
