"""A gateway key's limits, as `key` and `apply` both change and describe them."""

from collections.abc import Mapping

import msgspec

from ledger.accounts.tokens import KeyLimits
from ledger.errors import InvalidError


def limits_with(present: KeyLimits, changes: Mapping[str, object]) -> KeyLimits:
    """Hold each change to the bounds that the API's decoder would."""
    for field in msgspec.structs.fields(KeyLimits):
        try:
            msgspec.convert(changes.get(field.name), field.type)
        except msgspec.ValidationError as error:
            if field.name == "models":
                raise InvalidError(
                    "models: Give 1 to 200 model ids, or prefixes like gemini-2.5-*."
                ) from None
            raise InvalidError(f"{field.name}: {error}.") from None
    return msgspec.structs.replace(present, **changes)


def limits_text(limits: KeyLimits) -> str:
    parts = [
        limits.requests_per_minute and f"{limits.requests_per_minute} requests/min",
        limits.tokens_per_minute and f"{limits.tokens_per_minute} tokens/min",
        limits.concurrency and f"{limits.concurrency} at once",
        limits.models and "only " + " ".join(limits.models),
    ]
    return ", ".join(part for part in parts if part) or "none"
