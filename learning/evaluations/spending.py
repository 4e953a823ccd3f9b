"""What the jobs of campaigns, analyses and the sidecar share about their paid calls."""

from sqlalchemy import Connection

from learning.calls.model import BudgetEmptyError, PausedError, ProviderBusyError
from learning.policies.access import require_grant
from ledger.errors import ForbiddenError

# These are not about one call: the payer's next call on that binding would meet them too.
BINDING_WAITS = BudgetEmptyError, PausedError, ProviderBusyError

_GRANT_RETRY_MS = 60_000


def require_spending_granted(tx: Connection, organization_id: str, at_ms: int) -> None:
    """No serving or learning cap covers an evaluation, so each call needs the operator's grant."""
    try:
        require_grant(tx, organization_id)
    except ForbiddenError as refusal:
        raise PausedError(refusal.code, str(refusal), at_ms + _GRANT_RETRY_MS) from None
