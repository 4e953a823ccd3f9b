"""Endpoints, the bindings that they call Google through, and the credentials in those."""

import asyncio

import msgspec
from litestar import Controller, get, post

from gateway.api.shapes import Id, Input
from gateway.console.sections import ORG
from gateway.console.visit import Page, Visit
from ledger.accounts import credentials
from ledger.accounts.bindings import Binding, Funding, create_binding, get_binding, list_bindings
from ledger.accounts.credentials import StoredCredential, backend_of, owner_of
from ledger.accounts.endpoints import change_endpoint, create_endpoint, list_endpoints
from ledger.accounts.google_secrets import Kind, read_secret
from ledger.accounts.names import DEFAULT_NAME


class NewBinding(Input, frozen=True):
    name: str = ""
    funding: Funding = "byok"
    pool: str | None = None


class NewCredential(Input, frozen=True):
    secret: str = ""
    kind: Kind | None = None
    location: str | None = None


class EndpointForm(Input, frozen=True):
    binding_id: str
    name: str = ""


class Supply(msgspec.Struct, frozen=True):
    """A binding, with as much of its credentials as the visitor may see."""

    binding: Binding
    # None for a pool, unless the visitor is the operator.
    credentials: list[StoredCredential] | None
    has_configured_key: bool = False


class Bindings(Controller):
    path = ORG + "/bindings"

    @get()
    async def show(self, request: Visit, org_id: Id) -> Page:
        bindings = await request.read(list_bindings, org_id)
        return await request.page(
            "bindings.html",
            supplies=[await read_supply(request, binding) for binding in bindings],
            choices=[(binding.id, binding.name) for binding in bindings],
            endpoints=await request.read(list_endpoints, org_id),
        )

    @post()
    async def create(self, request: Visit, org_id: Id) -> Page:
        new = await request.fields(NewBinding)
        binding = await request.write(create_binding, org_id, new.name, new.funding, new.pool)
        return _done(request, f"Binding {binding.name} is created.")

    @post("/{binding_id:str}/credentials")
    async def add_credential(self, request: Visit, org_id: Id, binding_id: Id) -> Page:
        await store_credential(request, await request.read(get_binding, org_id, binding_id))
        return _done(request, "The credential is stored.")

    @post("/{binding_id:str}/credentials/{credential_id:str}/remove")
    async def remove_credential(
        self, request: Visit, org_id: Id, binding_id: Id, credential_id: Id
    ) -> Page:
        owner = owner_of(await request.read(get_binding, org_id, binding_id))
        await request.write(credentials.remove_credential, owner, credential_id)
        return _done(request, "The credential is erased.")

    @post("/endpoints")
    async def create_endpoint(self, request: Visit, org_id: Id) -> Page:
        new = await request.fields(EndpointForm)
        endpoint = await request.write(create_endpoint, org_id, new.name, new.binding_id)
        return _done(request, f"Endpoint {endpoint.name} is created.")

    @post("/endpoints/{endpoint_id:str}")
    async def bind(self, request: Visit, org_id: Id, endpoint_id: Id) -> Page:
        form = await request.fields(EndpointForm)
        endpoint = await request.write(change_endpoint, org_id, endpoint_id, form.binding_id)
        return _done(request, f"Endpoint {endpoint.name} is bound.")


async def read_supply(request: Visit, binding: Binding) -> Supply:
    if binding.pool and not request.user.is_operator:
        return Supply(binding, None)
    stored = await request.read(credentials.list_credentials, owner_of(binding))
    takes_it = binding.pool == DEFAULT_NAME and all(
        backend_of(each.kind) == "developer" for each in stored
    )
    return Supply(binding, stored, takes_it and bool(request.installation.settings.gemini_api_key))


async def store_credential(request: Visit, binding: Binding) -> None:
    new = await request.fields(NewCredential)
    # Checking an RSA key takes too long for the loop that also serves model calls.
    secret = await asyncio.to_thread(read_secret, new.secret, new.kind, None, new.location)
    keys = request.keyring.master_keys()
    await request.write(credentials.add_credential, keys, owner_of(binding), secret)


def _done(request: Visit, notice: str) -> Page:
    return request.redirect(f"{request.base}/bindings", notice)
