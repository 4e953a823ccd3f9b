"""The console as one ASGI application."""

from collections.abc import Awaitable, Callable

from litestar import Litestar

from gateway.api.admin_app import AdminApp
from gateway.console.assets import load_assets, serve_asset
from gateway.console.failures import show_failure
from gateway.console.guard import admit
from gateway.console.pages.atlas import Atlas
from gateway.console.pages.bindings import Bindings
from gateway.console.pages.budgets import Budgets
from gateway.console.pages.campaigns import Campaigns
from gateway.console.pages.charges import AllCharges, Charges
from gateway.console.pages.history import History
from gateway.console.pages.keys import Keys
from gateway.console.pages.launching import Launching
from gateway.console.pages.learning import Learning
from gateway.console.pages.overview import Overview
from gateway.console.pages.releases import Releases, Skills
from gateway.console.pages.runs import Runs
from gateway.console.pages.sign_in import SignIn
from gateway.console.pages.start import Start
from gateway.console.pages.tenants import Tenants
from gateway.console.templating import create_templates
from gateway.console.visit import Visit
from gateway.installation import Installation

PAGES = (
    Overview,
    Runs,
    Charges,
    AllCharges,
    Budgets,
    Keys,
    Bindings,
    Start,
    Tenants,
    Learning,
    Atlas,
    Releases,
    Skills,
    Campaigns,
    Launching,
    History,
    SignIn,
)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


def create_console(
    installation: Installation, on_change: Callable[[], Awaitable[None]], serving_port: int | None
) -> Litestar:
    """`serving_port` is where model calls go, if the console has a port of its own."""
    assets = load_assets()
    state = {
        "installation": installation,
        "on_change": on_change,
        "serving_port": serving_port,
        "assets": assets,
        "templates": create_templates(assets),
    }
    return AdminApp([*PAGES, serve_asset], Visit, admit, show_failure, state, _HEADERS)
