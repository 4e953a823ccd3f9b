"""Bringing the installation up to what a tenants file says. It adds and changes; never deletes."""

from typing import Literal

from sqlalchemy import Connection

from gateway.cli.choices import choose
from gateway.cli.limits import limits_text
from gateway.cli.tenants_file import (
    BindingSection,
    Capped,
    EndpointSection,
    KeySection,
    TenantSection,
    within,
)
from gateway.cli.text import percent
from learning.skills.publishing import list_skills, publish_skill
from learning.skills.signing import Signer
from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Binding, create_binding, list_bindings
from ledger.accounts.credentials import OwnBinding, add_credential, list_credentials
from ledger.accounts.endpoints import Endpoint, change_endpoint, create_endpoint, list_endpoints
from ledger.accounts.organizations import (
    Organization,
    OrganizationChange,
    change_organization,
    create_organization,
)
from ledger.accounts.origins import checked_origins
from ledger.accounts.tokens import NO_LIMITS, Token, issue_token, limit_key, list_tokens
from ledger.accounts.vault import MasterKeys
from ledger.budgets.caps import CapChange, list_budgets, set_caps
from ledger.budgets.standing import CapScope
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.errors import ConflictError
from ledger.money import format_usd

Kind = Literal["organization", "binding", "endpoint", "key"]


class Change(View, frozen=True):
    tenant: str
    kind: Kind
    name: str
    id: str | None
    change: str
    # A new gateway key, shown only this once.
    secret: str | None = None


class Provisioner:
    """Sets up one tenant, and notes each change that it makes."""

    def __init__(
        self,
        tx: Connection,
        actor: Actor,
        keys: MasterKeys,
        signer: Signer,
        name: str,
        present: Organization | None,
    ) -> None:
        self._tx, self._actor, self._keys, self._signer = tx, actor, keys, signer
        self._organization = present or create_organization(tx, actor, keys, name)
        self._id = self._organization.id
        # The first three arguments of most service functions.
        self._scope = tx, actor, self._id
        self._changes: list[Change] = []
        self._bindings: dict[str, Binding] = {}
        self._endpoints: dict[str, Endpoint] = {}
        self._live_keys: dict[tuple[str | None, str], list[Token]] = {}
        self._ceilings: dict[tuple[str, str], int | None] = {}
        if present:
            self._load()
        else:
            self._note("organization", name, self._id, "created")

    def provide(self, tenant: TenantSection) -> list[Change]:
        self._provide_organization(tenant)
        for name, binding in tenant.bindings.items():
            with within(f"binding {name!r}"):
                self._provide_credentials(self._provide_binding(name, binding), binding)
        for name, wanted in tenant.endpoints.items():
            with within(f"endpoint {name!r}"):
                endpoint = self._provide_endpoint(name, wanted)
                self._provide_caps("endpoint", name, endpoint.id, wanted)
                if wanted.allowed_origins is not None:
                    self._provide_origins(endpoint, checked_origins(wanted.allowed_origins))
                if wanted.skill is not None:
                    self._provide_skill(endpoint, str(wanted.skill))
                for key_name, key in wanted.keys.items():
                    with within(f"key {key_name!r}"):
                        self._provide_key(endpoint, key_name, key)
        return self._changes

    def _load(self) -> None:
        self._bindings = {each.name: each for each in list_bindings(*self._scope)}
        self._endpoints = {each.name: each for each in list_endpoints(*self._scope)}
        for token in list_tokens(*self._scope):
            if token.revoked_at_ms is None:
                self._live_keys.setdefault((token.endpoint_id, token.name), []).append(token)
        for budget in list_budgets(*self._scope, now_ms()):
            self._ceilings[budget.scope_id, budget.period] = budget.ceiling_microusd

    def _provide_organization(self, wanted: TenantSection) -> None:
        present, granted = self._organization, wanted.learning_granted
        if wanted.markup is not None and wanted.markup != present.markup_basis_points:
            change = OrganizationChange(markup_basis_points=int(wanted.markup))
            self._change_organization(change, f"markup {percent(wanted.markup)}")
        if granted is not None and granted != present.learning_granted:
            change = OrganizationChange(learning_granted=granted)
            self._change_organization(change, f"learning {'granted' if granted else 'withdrawn'}")
        self._provide_caps("organization", present.name, self._id, wanted)

    def _change_organization(self, change: OrganizationChange, in_words: str) -> None:
        change_organization(*self._scope, change)
        self._note("organization", self._organization.name, self._id, in_words)

    def _provide_binding(self, name: str, wanted: BindingSection) -> Binding:
        binding = self._bindings.get(name)
        if binding is None:
            binding = self._bindings[name] = create_binding(
                *self._scope, name, wanted.funding, wanted.pool
            )
            self._note("binding", name, binding.id, f"created, {_funding_text(binding)}")
        elif binding.funding != wanted.funding or wanted.pool not in (None, binding.pool):
            raise ConflictError(
                f"It is {_funding_text(binding)}, and its `funding` and `pool` cannot change. "
                "Add a binding under another name."
            )
        return binding

    def _provide_credentials(self, binding: Binding, wanted: BindingSection) -> None:
        owner = OwnBinding(self._id, binding.id)
        for index, credential in enumerate(wanted.credentials):
            with within(f"credentials[{index}]"):
                before = list_credentials(self._tx, self._actor, owner)
                stored = add_credential(self._tx, self._actor, self._keys, owner, credential.secret)
            if stored not in before:
                added = f"added {stored.kind} {stored.hint}"
                self._note("binding", binding.name, binding.id, added)

    def _provide_endpoint(self, name: str, wanted: EndpointSection) -> Endpoint:
        endpoint = self._endpoints.get(name)
        if endpoint and wanted.binding is None:
            return endpoint
        choices = list(self._bindings.values())
        binding = choose(choices, wanted.binding, "binding", "with `binding`")
        if endpoint is None:
            endpoint = create_endpoint(*self._scope, name, binding.id)
            self._note("endpoint", name, endpoint.id, f"created, on binding {binding.name}")
        elif endpoint.binding_id != binding.id:
            change_endpoint(*self._scope, endpoint.id, binding.id)
            self._note("endpoint", name, endpoint.id, f"moved to binding {binding.name}")
        return endpoint

    def _provide_origins(self, endpoint: Endpoint, origins: tuple[str, ...]) -> None:
        if origins != endpoint.allowed_origins:
            change_endpoint(*self._scope, endpoint.id, origins=origins)
            listed = f"origins: {', '.join(origins) or 'none'}"
            self._note("endpoint", endpoint.name, endpoint.id, listed)

    def _provide_skill(self, endpoint: Endpoint, text: str) -> None:
        place = (self._id, endpoint.id)
        before = list_skills(self._tx, self._actor, self._signer.trusted, *place, now_ms())
        # Not the one being served: an unchanged file must not undo a rollback or a learned skill.
        if text != next((each.text for each in before if each.origin == "manual"), None):
            serving = publish_skill(self._tx, self._actor, self._signer, *place, text, now_ms())
            if serving not in before:
                published = f"published skill revision {serving.revision}"
                self._note("endpoint", endpoint.name, endpoint.id, published)

    def _provide_key(self, endpoint: Endpoint, name: str, wanted: KeySection) -> None:
        label = f"{endpoint.name}/{name}"
        match self._live_keys.get((endpoint.id, name)):
            case None:
                limits = wanted.limits_over(NO_LIMITS)
                issued = issue_token(
                    *self._scope, "gateway", name, endpoint_id=endpoint.id, limits=limits
                )
                key_id, created = issued.id, f"created, limits: {limits_text(limits)}"
                self._note("key", label, key_id, created, issued.secret)
            case [key]:
                key_id, limits = key.id, wanted.limits_over(key.limits)
                if limits != key.limits:
                    limit_key(*self._scope, key_id, limits)
                    self._note("key", label, key_id, f"limits: {limits_text(limits)}")
            case _:
                raise ConflictError("The endpoint has several keys of that name. Revoke the rest.")
        self._provide_caps("key", label, key_id, wanted)

    def _provide_caps(self, scope: CapScope, name: str, scope_id: str, wanted: Capped) -> None:
        changes = {}
        for period, limit in (("daily", wanted.daily_usd), ("monthly", wanted.monthly_usd)):
            if limit is not None and limit != self._ceilings.get((scope_id, period)):
                changes[f"{period}_microusd"] = int(limit)
                self._note(scope, name, scope_id, f"{period} cap {format_usd(limit)}")
        if changes:
            change = CapChange(**changes)
            set_caps(*self._scope, scope, scope_id, change, now_ms())

    def _note(
        self, kind: Kind, name: str, subject_id: str, change: str, secret: str | None = None
    ) -> None:
        self._changes.append(
            Change(self._organization.name, kind, name, subject_id, change, secret)
        )


def _funding_text(binding: Binding) -> str:
    return f"managed from pool {binding.pool}" if binding.pool else "BYOK"
