"""What `serve` prints as it starts: the address, the keys, and a call that works when pasted."""

import shlex
import shutil
import sys
import textwrap
from pathlib import Path

from gateway.cli.text import json_text
from gateway.console.snippets import curl_snippet
from gateway.keyring import write_private
from gateway.settings import Settings
from ledger.accounts.names import DEFAULT_NAME
from ledger.accounts.onboarding import NewInstallation

_FIND_KEY = "grep -Eo 'dharma_key_[0-9a-f]{48}'"


def welcome(
    settings: Settings,
    host: str,
    port: int,
    admin_port: int | None,
    first: NewInstallation | None,
    notes: list[str],
) -> str:
    base_url = (settings.public_url or _url(host, port)).rstrip("/")
    console = f"The console is at {base_url}/console"
    if admin_port is not None:
        console = (
            f"The admin API and /metrics are on port {admin_port}.\n"
            f"The console is at {_url(host, admin_port)}/console"
        )
    keys, key = _keys(settings, first)
    return "\n\n".join(
        [
            f"Dharma Gateway is serving.\n  Base URL: {base_url}\n  Data:     {settings.data_dir}",
            *notes,
            console,
            keys,
            "Try it:",
            textwrap.indent(curl_snippet(base_url, key), "  "),
            "For an SDK, set GOOGLE_GEMINI_BASE_URL and use the gateway key as the API key.\n",
        ]
    )


def _url(host: str, port: int) -> str:
    """Where a client on this machine reaches a listening socket."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _keys(settings: Settings, first: NewInstallation | None) -> tuple[str, str]:
    """What to say of the keys, and shell text that gives a gateway key."""
    file = settings.data_dir / "first-keys.json"
    if first is not None and sys.stdout.isatty():
        shown = (
            "These are shown once. Only their hashes are stored.\n"
            f"  Gateway key:    {first.gateway_key}\n"
            f"  Admin token:    {first.admin_token}\n"
            f"  Operator token: {first.operator_token}\n"
            f"  Organization:   {first.organization_id}"
        )
        return shown, first.gateway_key
    # With no terminal, this output goes to a log, where no secret may be.
    if first is not None:
        write_private(file, json_text(first).decode().strip(), replace=True)
    if file.exists():
        where = f"The first keys are in {file}\nDelete that file when they are safe elsewhere."
        return where, f"$({_FIND_KEY} {shlex.quote(str(file))})"
    create = (
        f"{_command()} key create --org {DEFAULT_NAME} --endpoint {DEFAULT_NAME} "
        f"--data-dir {shlex.quote(str(settings.data_dir))}"
    )
    return (
        "Use a gateway key that you have. This call makes a new one.",
        f"$({create} | {_FIND_KEY})",
    )


def _command() -> str:
    beside_python = shutil.which("dharma-gateway", path=Path(sys.executable).parent)
    if beside_python == shutil.which("dharma-gateway"):
        return "dharma-gateway"
    return shlex.quote(beside_python or "dharma-gateway")
