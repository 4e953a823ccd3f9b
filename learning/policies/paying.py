"""A policy as the payer of its learning."""

from sqlalchemy import Connection

from learning.calls.limits import Limit, Payer
from learning.calls.model import PausedError
from learning.policies.access import require_intake
from learning.policies.policy import Policy, load_policy
from ledger.budgets.standing import Cap, Period
from ledger.clock import day_of
from ledger.errors import ConflictError, ForbiddenError


def payer_of(policy: Policy) -> Payer:
    """Its state and caps are read afresh for each call."""

    def limits(tx: Connection, at_ms: int) -> list[Limit]:
        current = load_policy(tx, policy.id)
        require_running(tx, current)
        return [limit_of(current, "monthly", at_ms), limit_of(current, "daily", at_ms)]

    return Payer(policy.organization_id, policy.endpoint_id, policy.id, limits)


def require_running(tx: Connection, policy: Policy) -> None:
    """Whatever stops a policy's intake stops its paid work."""
    try:
        require_intake(tx, policy)
    except (ConflictError, ForbiddenError) as refusal:
        raise PausedError(refusal.code, str(refusal)) from None


def limit_of(policy: Policy, period: Period, at_ms: int) -> Limit:
    config = policy.config
    cap_microusd = config.daily_cap_microusd if period == "daily" else config.monthly_cap_microusd
    return Limit(
        name=f"{period} cap",
        cap_microusd=cap_microusd,
        key_ids=(policy.id,),
        days=Cap(policy.organization_id, "key", policy.id, period).days(day_of(at_ms)),
    )
