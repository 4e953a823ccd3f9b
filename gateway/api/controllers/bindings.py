"""Bindings, and the Google credentials in BYOK bindings and in the operator's pools."""

import asyncio
from typing import Any

import msgspec
from litestar import Controller, delete, get, post

from gateway.api.call import Call
from gateway.api.decoding import without_bom
from gateway.api.shapes import ORG, ROOT, Body, Id, Input, Items, Name
from ledger.accounts import bindings
from ledger.accounts.bindings import Binding, Funding
from ledger.accounts.credentials import (
    OwnBinding,
    Owner,
    Pool,
    StoredCredential,
    add_credential,
    list_credentials,
    remove_credential,
)
from ledger.accounts.google_secrets import Kind, read_secret


class NewBinding(Input, frozen=True):
    """Only the operator makes a managed binding, and only that kind names a pool."""

    name: Name
    funding: Funding = "byok"
    pool: Name | None = None


class NewCredential(Input, frozen=True):
    """`secret` is an API key, or a service account's JSON as an object or as a string."""

    secret: str | dict[str, Any]
    kind: Kind | None = None
    project: str | None = None
    location: str | None = None


class Bindings(Controller):
    path = f"{ORG}/bindings"

    @post()
    async def create_binding(self, request: Call, org_id: Id, data: Body[NewBinding]) -> Binding:
        """Create a binding."""
        return await request.write(
            bindings.create_binding, org_id, data.name, data.funding, data.pool
        )

    @get()
    async def list_bindings(self, request: Call, org_id: Id) -> Items[Binding]:
        """List the bindings."""
        return Items(await request.read(bindings.list_bindings, org_id))

    @post("/{binding_id:str}/credentials")
    async def add_credential(
        self, request: Call, org_id: Id, binding_id: Id, data: Body[NewCredential]
    ) -> StoredCredential:
        """Store a Google credential in a BYOK binding. No route gives it back."""
        request.user.require_admin(org_id)
        return await _add(request, OwnBinding(org_id, binding_id), data)

    @get("/{binding_id:str}/credentials")
    async def list_credentials(
        self, request: Call, org_id: Id, binding_id: Id
    ) -> Items[StoredCredential]:
        """List a BYOK binding's credentials."""
        return Items(await request.read(list_credentials, OwnBinding(org_id, binding_id)))

    @delete("/{binding_id:str}/credentials/{credential_id:str}")
    async def remove_credential(
        self, request: Call, org_id: Id, binding_id: Id, credential_id: Id
    ) -> None:
        """Erase one of a BYOK binding's credentials."""
        await request.write(remove_credential, OwnBinding(org_id, binding_id), credential_id)


class Pools(Controller):
    path = ROOT + "/pools/{pool:str}/credentials"

    @post()
    async def add_pool_credential(
        self, request: Call, pool: Id, data: Body[NewCredential]
    ) -> StoredCredential:
        """Store one of the operator's Google credentials. No route gives it back."""
        return await _add(request, Pool(pool), data)

    @get()
    async def list_pool_credentials(self, request: Call, pool: Id) -> Items[StoredCredential]:
        """List a pool's credentials."""
        return Items(await request.read(list_credentials, Pool(pool)))

    @delete("/{pool_credential_id:str}")
    async def remove_pool_credential(self, request: Call, pool: Id, pool_credential_id: Id) -> None:
        """Erase one of a pool's credentials."""
        await request.write(remove_credential, Pool(pool), pool_credential_id)


async def _add(request: Call, owner: Owner, new: NewCredential) -> StoredCredential:
    text = new.secret if isinstance(new.secret, str) else msgspec.json.encode(new.secret).decode()
    # Checking an RSA key takes too long for the loop that also serves model calls.
    secret = await asyncio.to_thread(
        read_secret, without_bom(text), new.kind, new.project, new.location
    )
    return await request.write(add_credential, request.keyring.master_keys(), owner, secret)
