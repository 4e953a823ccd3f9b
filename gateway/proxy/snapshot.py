"""All that a request needs from the database, held in memory and read without waiting."""

import msgspec

from gateway.upstream.credential import Credential
from learning.evidence.keys import EndpointKeys
from learning.policies.config import PolicyState
from learning.policies.consents import Consent
from learning.skills.lineup import Lineup
from ledger.accounts.bindings import Funding
from ledger.accounts.tokens import KeyLimits
from ledger.accounts.vault import Cipher
from ledger.budgets.standing import Cap
from ledger.prices.table import PriceTable


class Tenant(msgspec.Struct, frozen=True):
    id: str
    suspended: bool
    cipher: Cipher
    # What its managed runs are charged at, and what Google would charge for its own.
    prices: PriceTable
    list_prices: PriceTable
    markup_basis_points: int


class Enrolment(msgspec.Struct, frozen=True):
    state: PolicyState
    # None once it is withdrawn.
    consent: Consent | None
    encoded_terms: bytes
    encoded_reference_terms: bytes

    @property
    def is_capturing(self) -> bool:
        return self.state == "enabled" and self.consent is not None


class ServedEndpoint(msgspec.Struct, frozen=True):
    id: str
    keys: EndpointKeys
    funding: Funding
    # A managed binding names a pool; a BYOK binding has credentials of its own.
    pool: str | None
    credentials: tuple[Credential, ...]
    skills: Lineup
    enrolment: Enrolment | None = None
    allowed_origins: frozenset[str] = frozenset()


class Caller(msgspec.Struct, frozen=True):
    """A gateway key."""

    key_id: str
    tenant: Tenant
    endpoint: ServedEndpoint
    limits: KeyLimits
    caps: tuple[Cap, ...]
    may_send_references: bool = False


class Pool(msgspec.Struct, frozen=True):
    credentials: tuple[Credential, ...] = ()
    # Whether more than one organization reaches the Google projects behind it.
    shared: bool = False


class Update(msgspec.Struct, frozen=True):
    """The organizations that changed, each whole, with its callers by their keys' digests."""

    revision: int
    callers: dict[str, dict[bytes, Caller]]
    pools: dict[str, Pool]


class Snapshot:
    def __init__(self) -> None:
        self.revision = 0
        self.callers: dict[bytes, Caller] = {}
        self.pools: dict[str, Pool] = {}
        # When the database last confirmed it, on the monotonic clock.
        self.confirmed_at = 0.0
        self._digests: dict[str, list[bytes]] = {}

    def apply(self, update: Update, *, whole: bool) -> None:
        for organization_id in list(self._digests) if whole else update.callers:
            for digest in self._digests.pop(organization_id, ()):
                del self.callers[digest]
        for organization_id, callers in update.callers.items():
            self._digests[organization_id] = list(callers)
            self.callers.update(callers)
        self.pools = update.pools
        self.revision = update.revision
