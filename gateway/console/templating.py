"""The templates' environment. Everything is escaped, and a misspelt name is an error."""

import secrets
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from gateway import __version__
from gateway.cli.text import counted
from gateway.console import formats
from gateway.console.assets import Asset
from gateway.console.diffs import diff_lines
from gateway.console.sections import OPERATOR_SECTIONS, ORGANIZATION_SECTIONS

# Litestar answers a failure on the event loop, which must not be where these are compiled.
_FAILURE_PAGE = (
    "failure.html",
    "layout.html",
    "document.html",
    "ui.html",
    "forms.html",
    "chart.html",
)


def create_templates(assets: Mapping[str, Asset]) -> Environment:
    templates = Environment(
        loader=PackageLoader("gateway.console"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        usd=formats.usd,
        exact_usd=formats.exact_usd,
        typed_usd=formats.typed_usd,
        number=formats.number,
        counted=counted,
        percent=formats.percent,
        duration=formats.duration,
        time=formats.time,
        day=formats.day,
        words=formats.words,
        json=formats.pretty_json,
    )
    templates.globals.update(
        asset=lambda name: assets[name].url,
        unique_id=lambda: f"u{secrets.token_hex(8)}",
        organization_sections=ORGANIZATION_SECTIONS,
        operator_sections=OPERATOR_SECTIONS,
        diff_lines=diff_lines,
        gateway_version=__version__,
    )
    for name in _FAILURE_PAGE:
        templates.get_template(name)
    return templates
