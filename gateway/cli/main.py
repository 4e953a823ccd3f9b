"""The top-level command. A command's module is imported only when that command is run."""

import gc
import importlib
import sys
from types import ModuleType
from typing import Any

import click

from gateway import __version__
from gateway.cli.text import printable
from ledger.errors import LedgerError

# Each command's place under gateway.cli, and its line in `--help`.
SECTIONS = {
    "Running": {
        "serve": ("serve:serve", "Run the gateway."),
        "worker": ("serve:worker", "Run background work alone, in a fleet."),
        "demo": ("demo:demo", "Watch the learning loop at work, offline."),
        "init": ("init:init", "Set up an empty installation."),
        "status": ("status:status", "Count what the installation holds."),
    },
    "Tenants": {
        "org": ("organizations:org", "Organizations: the tenants."),
        "endpoint": ("endpoints:endpoint", "Endpoints: one for each application."),
        "binding": ("bindings:binding", "Bindings, and the Google credentials behind them."),
        "key": ("keys:key", "Gateway keys and their limits."),
        "token": ("tokens:token", "Tokens for the admin API."),
        "resource": ("resources:resource", "Who owns which file, cache or bucket."),
        "apply": ("apply:apply", "Set up many tenants from a TOML file."),
    },
    "Money": {
        "budget": ("budgets:budget", "Caps on serving, and ceilings on learning."),
        "usage": ("usage:usage", "Tokens and cost, as a table, JSON or CSV."),
        "run": ("runs:run", "Receipts of runs."),
        "price": ("prices:price", "Prices, and overrides of them."),
        "ledger": ("ledger:ledger", "Verify the ledger, and reconcile uncertain runs."),
    },
    "Skills and learning": {
        "skill": ("skills:skill", "Publish and roll back signed skills."),
        "learning": ("learning:learning", "Enrol an endpoint, and see what learning has found."),
        "policy": ("policies:policy", "Learning policies in full."),
        "consent": ("policy_resources:consent", "Consent to keep requests and answers."),
        "evidence": ("evidence:evidence", "See and withdraw the requests kept for learning."),
        "calibration": ("calibration:calibration", "Test graders against signed labels."),
        "release": ("releases:release", "Releases of learned skills, and their receipts."),
        "history": ("history:history", "Browse the evidence behind each learning decision."),
        "proof": ("proofs:proof", "Test whether a learned skill helps, on sealed cases."),
    },
    "Evaluation": {
        "contract": ("policy_resources:contract", "Evaluation contracts."),
        "sidecar": ("evaluations:sidecar", "Calls that were reported for evaluation."),
        "analysis": ("evaluations:analysis", "Analyse a window of stored trajectories."),
        "agent": ("agents:agent", "Managed agents."),
        "tool": ("agents:tool", "Tool adapters, for agents in campaigns."),
        "campaign": ("campaigns:campaign", "Score an agent on a package of tasks."),
    },
    "Upkeep": {
        "secrets": ("secrets:secrets", "Make and rotate the master and signing keys."),
        "database": ("database:database", "Back up an embedded installation, or move it."),
    },
}
COMMANDS = {name: place for section in SECTIONS.values() for name, (place, _) in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            # Click would look for near misses only among the commands that are loaded.
            raise click.NoSuchCommand(cmd_name, possibilities=COMMANDS, ctx=ctx)
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(_import_for_good(f"gateway.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl((name.ljust(width), line) for name, (_, line) in section.items())

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            "".join(args).encode()
        except UnicodeEncodeError:
            raise click.UsageError("An argument is not UTF-8 text.") from None
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LedgerError as error:
            raise click.ClickException(printable(str(error))) from None


def _import_for_good(name: str) -> ModuleType:
    """Looking for garbage among what imports make would take a third of a command's time."""
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="dharma-gateway")
def main() -> None:
    """A Gemini gateway that accounts for every micro-dollar and serves signed skills."""
