"""Organizations, and the Google resources that each owns behind a shared credential."""

from litestar import Controller, delete, get, patch, post

from gateway.api.call import Call
from gateway.api.shapes import ORG, ROOT, Body, Id, Input, Items, Name, Query
from ledger.accounts import organizations, resources
from ledger.accounts.bindings import Funding
from ledger.accounts.onboarding import NewTenant, create_tenant
from ledger.accounts.organizations import Organization, OrganizationChange
from ledger.accounts.resources import Resource


class NewOrganization(Input, frozen=True):
    name: Name
    funding: Funding
    pool: Name | None = None


class ResourceName(Input, frozen=True):
    name: str


class Organizations(Controller):
    path = f"{ROOT}/orgs"

    @post()
    async def create_organization(self, request: Call, data: Body[NewOrganization]) -> NewTenant:
        """Create an organization with a binding, an endpoint, a gateway key and an admin token."""
        keys = request.keyring.master_keys()
        return await request.write(create_tenant, keys, data.name, data.funding, data.pool)

    @get()
    async def list_organizations(self, request: Call) -> Items[Organization]:
        """List the organizations."""
        return Items(await request.read(organizations.list_organizations))

    @get("/{org_id:str}")
    async def get_organization(self, request: Call, org_id: Id) -> Organization:
        """Read an organization."""
        return await request.read(organizations.get_organization, org_id)

    @patch("/{org_id:str}")
    async def change_organization(
        self, request: Call, org_id: Id, data: Body[OrganizationChange]
    ) -> Organization:
        """Suspend an organization, grant it learning, or set its markup."""
        return await request.write(organizations.change_organization, org_id, data)


class Resources(Controller):
    path = f"{ORG}/resources"

    @post()
    async def assign_resource(
        self, request: Call, org_id: Id, data: Body[ResourceName]
    ) -> Resource:
        """Record that a file, cache or `gs://` prefix is the organization's."""
        return await request.write(resources.assign_resource, org_id, data.name)

    @get()
    async def list_resources(self, request: Call, org_id: Id) -> Items[Resource]:
        """List the resources on record as the organization's."""
        return Items(await request.read(resources.list_resources, org_id))

    @delete()
    async def unassign_resource(
        self, request: Call, org_id: Id, params: Query[ResourceName]
    ) -> None:
        """Take a resource away from the organization."""
        await request.write(resources.unassign_resource, org_id, params.name)
