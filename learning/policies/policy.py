"""A policy as it stands, and each revision that it has had."""

import msgspec
from sqlalchemy import Connection, select

from learning.policies.config import PolicyConfig
from learning.policies.tables import policies, policy_revisions
from ledger.database.rows import View, fetch_one
from ledger.errors import NotFoundError


class Policy(View, frozen=True):
    """Every change raises `revision`. One beyond state, name or caps raises `version` too."""

    id: str = msgspec.field(name="policyId")
    organization_id: str
    # The configured endpoint, or the managed agent's.
    endpoint_id: str
    # The endpoint whose gateway traffic it captures. A study has none.
    enrolled_endpoint_id: str | None
    revision: int
    version: int
    config: PolicyConfig
    created_at_ms: int
    updated_at_ms: int


class PolicyRevision(View, frozen=True):
    revision: int
    version: int
    config: PolicyConfig
    changed_by: str
    changed_at_ms: int


def find_enrolled_policy(tx: Connection, endpoint_id: str) -> Policy | None:
    return fetch_one(tx, select(policies).filter_by(enrolled_endpoint_id=endpoint_id), Policy)


def config_of_version(tx: Connection, policy_id: str, version: int) -> PolicyConfig:
    """The configuration that began a version. No later edit changes it."""
    query = select(policy_revisions).filter_by(policy_id=policy_id, version=version)
    if first := fetch_one(tx, query.order_by("revision").limit(1), PolicyRevision):
        return first.config
    raise NotFoundError("The policy has no such version.")
