"""Interactions that Google keeps: recording whose each is, and which chat it belongs to."""

import contextlib
import logging

from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import find_holdings, record, record_pending
from gateway.proxy.refusal import RefusalError
from ledger.clock import DAY_MS, now_ms

logger = logging.getLogger(__name__)

# Google keeps one for 55 days.
KEPT_MS = 60 * DAY_MS


async def join_conversation(gateway: Gateway, call: Call, earlier: str) -> None:
    """A chain of interactions is one session, named for its first, unless the client names one."""
    call.first_interaction = earlier
    # Its references have passed their check, so an error here costs it only its conversation.
    with contextlib.suppress(RefusalError):
        holding = (await find_holdings(gateway, call, [earlier])).get(earlier)
        call.first_interaction = (holding and holding.first_interaction) or earlier
    call.session_id = call.session_id or call.first_interaction


async def record_interaction(gateway: Gateway, call: Call, interaction_id: str) -> None:
    """Await it before the client hears the id."""
    name, expires_at_ms = f"interactions/{interaction_id}", now_ms() + KEPT_MS
    if call.request.stored == "in_background":
        await record_pending(gateway, call, name, expires_at_ms=expires_at_ms)
        return
    try:
        await record(gateway, call, name, expires_at_ms=expires_at_ms)
    except RefusalError:
        # The answer has been paid for, and an error would only have the client buy another.
        logger.warning("An interaction could not be recorded, since the database is down.")
