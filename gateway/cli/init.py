"""`init`."""

import click

from gateway.cli.session import Report, with_settings
from gateway.cli.text import SHOWN_ONCE, aligned
from gateway.installation import set_up
from gateway.settings import Settings
from ledger.accounts.onboarding import NewInstallation, NewTenant
from ledger.errors import ConflictError


@click.command()
@with_settings
async def init(settings: Settings) -> Report:
    """Set up an empty installation, and print its first ids and tokens."""
    first = await set_up(settings)
    if first is None:
        place = settings.data_dir if settings.embedded else "The database"
        raise ConflictError(
            f"{place} is already set up, and its first tokens cannot be shown again. "
            "`dharma-gateway key create` and `token create` make new ones."
        )
    return Report(first, tenant_lines(first))


def tenant_lines(tenant: NewTenant) -> list[str]:
    rows = [
        ("Organization", tenant.organization_id),
        ("Endpoint", tenant.endpoint_id),
        ("Gateway key", tenant.gateway_key),
        ("Admin token", tenant.admin_token),
    ]
    if isinstance(tenant, NewInstallation):
        rows.append(("Operator token", tenant.operator_token))
    return [*aligned(rows), SHOWN_ONCE]
