"""Deriving a policy's evidence contract from its own traffic, for a person who has set none."""

import contextlib
from collections import Counter
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from learning.evidence.members import (
    MissingEvidenceError,
    decode_facts,
    find_rows,
    open_evidence,
    read_members,
)
from learning.evidence.stores import read_store
from learning.evidence.windows import newest_windows
from learning.policies.config import (
    MAX_CONTRACT_VERSION,
    MAX_IMAGE_TYPES,
    MAX_IMAGES,
    EvidenceContract,
    ImageType,
)
from learning.policies.editing import contracts_of, store_revision
from learning.policies.policy import Policy, load_policy
from ledger.accounts.actors import Actor
from ledger.accounts.names import MAX_NAME_LENGTH
from ledger.accounts.revision import raise_revision
from ledger.accounts.vault import MasterKeys
from wire.scope import Shape, shape_of

_DERIVER = Actor("learning", "operator")
_SAMPLE_STRIDE = 5


def derive_contract(
    tx: Connection, keys: MasterKeys, policy: Policy, at_ms: int
) -> EvidenceContract | None:
    """A contract that covers the newest window's commonest model, or None if none is needed.

    A policy needs one if it has none, or if its traffic has left the model of a derived one.
    """
    place = policy.organization_id, policy.endpoint_id
    member_ids = [each for window in newest_windows(tx, policy.id, 1) for each in window.member_ids]
    if not member_ids:
        return None
    store, current = read_store(tx, *place), policy.config.validation_evidence_contract
    if current is not None:
        sample = find_rows(tx, store, member_ids[::_SAMPLE_STRIDE])
        is_in_use = any(decode_facts(row.facts).model == current.model for row in sample)
        if is_in_use or contracts_of(tx, policy.id)[current] != _DERIVER.name:
            return None
    shapes = []
    for member in read_members(tx, store, member_ids, at_ms):
        if not (member.not_replayable or member.limitation):
            with contextlib.suppress(MissingEvidenceError):
                request = open_evidence(tx, keys, *place, member.id, at_ms).request
                shapes.append(shape_of(member.model, request))
    version = max((each.version for each in contracts_of(tx, policy.id)), default=0) + 1
    derived = _contract_covering(
        [shape for shape in shapes if shape and _fits_a_contract(shape)], version
    )
    return None if derived and current and derived.model == current.model else derived


def adopt_contract(tx: Connection, policy: Policy, contract: EvidenceContract) -> Policy:
    """Store it, unless the policy has changed meanwhile. `version` stays, and so does the batch."""
    raise_revision(tx, policy.organization_id)
    if (current := load_policy(tx, policy.id)).revision != policy.revision:
        return current
    config = msgspec.structs.replace(policy.config, validation_evidence_contract=contract)
    return store_revision(tx, _DERIVER, policy, config, policy.version)


def _contract_covering(shapes: Sequence[Shape], version: int) -> EvidenceContract | None:
    if not shapes or version > MAX_CONTRACT_VERSION:
        return None
    ((model, _),) = Counter(shape.model for shape in shapes).most_common(1)
    shapes = [shape for shape in shapes if shape.model == model]
    turns = {shape.multi_turn for shape in shapes}
    counts = [len(shape.image_mime_types) for shape in shapes]
    types = Counter(each for shape in shapes for each in shape.image_mime_types)
    return EvidenceContract(
        version=version,
        request_shape="any" if len(turns) > 1 else "multi_turn" if True in turns else "single_turn",
        model=model,
        image_mime_types=tuple(sorted(each for each, _ in types.most_common(MAX_IMAGE_TYPES))),
        min_images=min(counts),
        max_images=max(counts),
    )


def _fits_a_contract(shape: Shape) -> bool:
    """A client chooses these values, and a contract outside its bounds could not be read back."""
    if not 0 < len(shape.model) <= MAX_NAME_LENGTH or len(shape.image_mime_types) > MAX_IMAGES:
        return False
    try:
        msgspec.convert(shape.image_mime_types, tuple[ImageType, ...])
    except msgspec.ValidationError:
        return False
    return True
