"""The checks that an observation and a capture share."""

from ledger.clock import now_ms
from ledger.errors import InvalidError
from wire.credential_keys import find_credential_key
from wire.outcome import ProviderResult, Status

CLOCK_SKEW_MS = 60_000


def check_outcome(status: Status, result: ProviderResult, completed_at_ms: int) -> None:
    if completed_at_ms > now_ms() + CLOCK_SKEW_MS:
        raise InvalidError("`completedAtMs` is in the future. Check the sender's clock.")
    if result.contradicts(status):
        raise InvalidError(
            "The status is `completed` if Google gave a whole answer with HTTP 200, and only then. "
            "Report what really came back.",
            code="status_contradicted",
        )


def check_no_credentials(document: object) -> None:
    if name := find_credential_key(document):
        raise InvalidError(
            f"A field is named like a credential (`{name}`). Remove it before you send evidence.",
            code="credential_in_evidence",
        )
