"""A proof's cases, and the checks that need nothing but their text."""

import hmac
import re
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import msgspec

from learning.calibration.manifest import SET_SIZE
from learning.evidence.contents import read_contents
from learning.evidence.exchange import MAX_EXCHANGE_BYTES, Exchange
from learning.evidence.intake import check_logical_id
from learning.evidence.lanes import earlier_groups
from learning.evidence.reports import check_no_credentials
from learning.judges.cases import case_of, output_of
from learning.policies.config import MAX_IMAGES, EvidenceContract
from learning.release.gates import COHORT_SIZE
from learning.release.replay import can_replay
from ledger.database.rows import View
from ledger.errors import InvalidError, TooLargeError
from wire.scope import shape_of

SetName = Literal["development", "reference", "final"]

SET_SIZES: MappingProxyType[SetName, int] = MappingProxyType(
    {"development": 20, "reference": SET_SIZE, "final": COHORT_SIZE}
)
IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif")

_CASE_ID = re.compile(r"[!-~]{1,100}")


class ProofCase(View, frozen=True, forbid_unknown_fields=True):
    id: str
    set: SetName
    # A whole generateContent body, with no skill in it.
    request: dict[str, Any]
    # What the application answered: its text, or Google's whole reply. A final case's is not kept.
    answer: str | dict[str, Any] | None = None


class Identity(NamedTuple):
    """What tells a case from the others. The fingerprint is a hash of its conversation."""

    case_id: str
    set: SetName
    fingerprint: int
    # The fingerprints of the requests that led to it in its conversation.
    earlier: list[int]


def contract_for(model: str) -> EvidenceContract:
    return EvidenceContract(
        version=1,
        request_shape="any",
        model=model,
        image_mime_types=IMAGE_TYPES,
        min_images=0,
        max_images=MAX_IMAGES,
    )


def exchange_of(case: ProofCase) -> Exchange:
    """Raises if the case could not be stored, replayed or graded. No error quotes its content."""
    if not _CASE_ID.fullmatch(case.id):
        raise InvalidError("`id` is 1 to 100 ASCII characters, with no space.")
    check_logical_id(case.id)
    request, reply = msgspec.json.encode(case.request), _reply_of(case)
    if len(request) + len(reply) > MAX_EXCHANGE_BYTES:
        raise TooLargeError(f"A case can have {MAX_EXCHANGE_BYTES >> 20} MiB.")
    check_no_credentials([case.request, case.answer])
    _require_replayable(request)
    # Each case is a conversation of its own, which is what gives a rule its support.
    exchange = Exchange(request, None, case.id, 200 if reply else 0, "unary", reply)
    if case.set != "final" and output_of(case_of("", exchange)) is None:
        raise InvalidError(
            f"A {case.set} case needs the `answer` that the application gave: its text, or "
            "Google's whole reply."
        )
    return exchange


def identify(case: ProofCase, request: bytes, key: bytes = b"") -> Identity:
    contents, running, turn_keys = read_contents(request), hmac.new(key, digestmod="sha256"), []
    for turn in contents.turns:
        running.update(turn)
        turn_keys.append(int.from_bytes(running.digest()[:8]) >> 1)
    return Identity(case.id, case.set, turn_keys[-1], earlier_groups(turn_keys, contents.roles))


def find_overlap(identities: Iterable[Identity]) -> tuple[Identity, str] | None:
    """The first case that is not apart from those before it, and why."""
    ids: set[str] = set()
    whole: dict[int, Identity] = {}
    continued: dict[int, Identity] = {}
    for each in identities:
        if each.case_id in ids:
            return each, "Its `id` is taken by an earlier case."
        if twin := whole.get(each.fingerprint):
            return each, f"Its `contents` are those of {twin.set} case {twin.case_id}."
        for kin in (continued.get(each.fingerprint), *map(whole.get, each.earlier)):
            if kin:
                return each, f"It is of one conversation with {kin.set} case {kin.case_id}."
        ids.add(each.case_id)
        whole[each.fingerprint] = each
        continued |= dict.fromkeys(each.earlier, each)
    return None


def _reply_of(case: ProofCase) -> bytes:
    if case.set == "final" or case.answer is None:
        return b""
    if isinstance(case.answer, dict):
        return msgspec.json.encode(case.answer)
    content = {"role": "model", "parts": [{"text": case.answer}]}
    return msgspec.json.encode({"candidates": [{"content": content, "finishReason": "STOP"}]})


def _require_replayable(request: bytes) -> None:
    cause, shape = read_contents(request).not_replayable, shape_of("any", request)
    if cause and cause != "unreadable":
        raise InvalidError(f"`request` cannot be replayed, since it relies on {cause}.")
    if cause or shape is None or not can_replay(request):
        raise InvalidError("`request` is not a generateContent body with `contents`.")
    if not contract_for("any").scope.covers(shape):
        raise InvalidError(f"An image in `request` is not one of {', '.join(IMAGE_TYPES)}.")
