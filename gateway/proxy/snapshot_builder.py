"""Turning rows into a snapshot: opening credentials and verifying skills, off the event loop."""

import hashlib
import logging
import weakref
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from cryptography.exceptions import InvalidTag

from gateway.keyring import Keyring
from gateway.proxy.snapshot import Caller, Enrolment, Pool, ServedEndpoint, Tenant, Update
from gateway.proxy.snapshot_rows import AnyRow, SnapshotRows
from gateway.settings import Settings
from gateway.upstream.credential import Credential
from learning.evidence.exchange import Terms, encode_terms
from learning.evidence.keys import EndpointKeys
from learning.skills.lineup import Lineup, choose_skills
from ledger.accounts.credentials import open_secret
from ledger.accounts.google_secrets import read_secret
from ledger.accounts.names import DEFAULT_NAME
from ledger.accounts.tokens import KeyLimits, digest_of
from ledger.accounts.vault import Cipher
from ledger.budgets.standing import Cap
from ledger.errors import InvalidError, SetupError
from ledger.prices.table import PriceTable
from wire.skill import TrustedKeys

logger = logging.getLogger(__name__)

# An endpoint, a revision, and the check that the revision failed.
SkillFailure = tuple[str, int, str]


def configured_credential(settings: Settings) -> Credential | None:
    """GEMINI_API_KEY. It is never stored, and comes first in the default pool."""
    if settings.gemini_api_key is None:
        return None
    if settings.gemini_api_key.startswith("dharma_"):
        raise SetupError("GEMINI_API_KEY holds a key of this gateway's. It needs one of Google's.")
    try:
        secret = read_secret(settings.gemini_api_key, "developer_key")
    except InvalidError as error:
        raise SetupError(f"GEMINI_API_KEY is not valid. {error}") from None
    # Replicas with different keys must not share a cooldown.
    return Credential(
        f"env-{hashlib.sha256(secret.key.encode()).hexdigest()[:8]}", secret, settings
    )


def binding_key(organization_id: str, binding_id: str) -> bytes:
    return f"{organization_id}/{binding_id}".encode()


class SnapshotBuilder:
    def __init__(self, settings: Settings, keyring: Keyring, of_bindings: bool = False) -> None:
        """With `of_bindings` it builds learning's, whose callers are bindings and never keys."""
        self._of_bindings = of_bindings
        self._settings = settings
        self._keyring = keyring
        self._bundled_prices = PriceTable.bundled()
        self._configured = configured_credential(settings)
        # A credential outlives a reload, and its access token with it.
        self._credentials = weakref.WeakValueDictionary[str, Credential]()
        self._last_verified: dict[str, Lineup] = {}

    def build(self, rows: SnapshotRows, now_ms: int) -> tuple[Update, list[SkillFailure]]:
        master_keys, trusted = self._keyring.master_keys(), self._keyring.trusted_keys()
        list_prices = self._bundled_prices.with_overrides(rows.overrides.get(None, ()))
        failures: list[SkillFailure] = []
        callers: dict[str, dict[bytes, Caller]] = {}
        for row in rows.organizations:
            tenant = Tenant(
                row.id,
                row.suspended,
                master_keys.cipher(row.wrapped_key),
                list_prices.with_overrides(rows.overrides.get(row.id, ())),
                list_prices,
                row.markup_basis_points,
            )
            if self._of_bindings:
                callers[row.id] = dict(self._bound(rows, tenant, b) for b in rows.bindings[row.id])
                continue
            callers[row.id] = {}
            for each in rows.endpoints[row.id]:
                skills, failed = self._skills(rows, each.id, trusted, now_ms)
                failures += failed
                enrolment = _enrolment(rows, each.id) if row.learning_granted else None
                endpoint = self._endpoint(rows, tenant, each, skills, enrolment)
                callers[row.id] |= _callers(rows, tenant, endpoint)
        pools = self._pools(rows, master_keys.cipher(rows.operator_wrapped_key))
        return Update(rows.revision, callers, pools), failures

    def _endpoint(
        self,
        rows: SnapshotRows,
        tenant: Tenant,
        row: AnyRow,
        skills: Lineup,
        enrolment: Enrolment | None,
    ) -> ServedEndpoint:
        # A canary that nobody is watching must not be served.
        if skills.canary and not (enrolment and enrolment.is_capturing):
            skills = msgspec.structs.replace(skills, canary=None)
        return ServedEndpoint(
            row.id,
            EndpointKeys(tenant.cipher, row.id),
            row.funding,
            row.pool,
            self._open(rows.own_credentials[row.binding_id], tenant.cipher),
            skills,
            enrolment,
            frozenset(row.allowed_origins),
        )

    def _bound(self, rows: SnapshotRows, tenant: Tenant, binding: AnyRow) -> tuple[bytes, Caller]:
        keys = EndpointKeys(tenant.cipher, "")
        credentials = self._open(rows.own_credentials[binding.id], tenant.cipher)
        endpoint = ServedEndpoint("", keys, binding.funding, binding.pool, credentials, Lineup())
        caller = Caller("", tenant, endpoint, KeyLimits(), ())
        return digest_of(binding_key(tenant.id, binding.id)), caller

    def _skills(
        self, rows: SnapshotRows, endpoint_id: str, trusted: TrustedKeys, now_ms: int
    ) -> tuple[Lineup, list[SkillFailure]]:
        last = self._last_verified.get(endpoint_id, Lineup()).by_revision()
        choice = choose_skills(rows.skills[endpoint_id], trusted, now_ms, last)
        self._last_verified[endpoint_id] = choice.lineup
        return choice.lineup, [(endpoint_id, *failure) for failure in choice.failures.items()]

    def _pools(self, rows: SnapshotRows, cipher: Cipher) -> dict[str, Pool]:
        members = {
            name: self._open(rows.pool_credentials[name], cipher) for name in rows.pool_users
        }
        if self._configured and DEFAULT_NAME in members:
            stored = members[DEFAULT_NAME]
            alike = [each for each in stored if each.backend == self._configured.backend]
            # A stored Vertex credential was added on purpose, and cannot share a pool with a key.
            if len(alike) == len(stored):
                members[DEFAULT_NAME] = (self._configured, *stored)
        users: dict[bytes, set[str]] = defaultdict(set)
        for name, credentials in members.items():
            for credential in credentials:
                users[credential.fingerprint] |= rows.pool_users[name]
        several = len(set().union(*rows.pool_users.values())) > 1

        def is_shared(credential: Credential) -> bool:
            # A Vertex credential also opens the operator's buckets, which are no tenant's own.
            return len(users[credential.fingerprint]) > 1 or (
                several and credential.backend == "vertex"
            )

        return {name: Pool(found, any(map(is_shared, found))) for name, found in members.items()}

    def _open(self, rows: Sequence[AnyRow], cipher: Cipher) -> tuple[Credential, ...]:
        opened = []
        for row in rows:
            if (credential := self._credentials.get(row.id)) is None:
                try:
                    secret = open_secret(cipher, row.id, row.sealed)
                except (InvalidTag, ValueError):
                    # One damaged row must not keep every other change from being served.
                    logger.error("A credential cannot be decrypted.", extra={"credential": row.id})
                    continue
                credential = self._credentials[row.id] = Credential(row.id, secret, self._settings)
            opened.append(credential)
        return tuple(opened)


def _enrolment(rows: SnapshotRows, endpoint_id: str) -> Enrolment | None:
    policy = rows.policies.get(endpoint_id)
    if policy is None:
        return None
    terms = Terms(policy.id, policy.version, policy.config.evidence_policy_id)
    encoded = encode_terms(terms), encode_terms(msgspec.structs.replace(terms, calibration=True))
    return Enrolment(policy.config.state, rows.consents.get(terms.consent_id), *encoded)


def _callers(rows: SnapshotRows, tenant: Tenant, endpoint: ServedEndpoint) -> dict[bytes, Caller]:
    callers = {}
    for key in rows.keys[endpoint.id]:
        applying = (*rows.caps[key.id], *rows.caps[endpoint.id], *rows.caps[tenant.id])
        caps = dict.fromkeys(Cap(tenant.id, c.scope, c.scope_id, c.period) for c in applying)
        limits = msgspec.convert(key.limits, KeyLimits)
        calibrates = "learning:calibration-ingest" in key.scopes
        callers[key.digest] = Caller(key.id, tenant, endpoint, limits, tuple(caps), calibrates)
    return callers
