"""What all commands share: help, errors, choosing a tenant, and output."""

import os
import subprocess
import sys

import click
import pytest

from gateway.cli.main import COMMANDS, main

PROCESSES = ("serve", "worker")


@pytest.fixture
def database_url():
    return None


def imported_by(cli, *arguments):
    command = [sys.executable, "-X", "importtime", "-m", "gateway", *arguments]
    done = subprocess.run(
        command, env=os.environ | cli.environment, capture_output=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return {line.rsplit("|", 1)[-1].strip() for line in done.stderr.decode().splitlines()}


def leaves_of(path, command):
    if not isinstance(command, click.Group):
        yield path
        return
    for name, inner in command.commands.items():
        yield from leaves_of(f"{path} {name}", inner)


def test_help_imports_neither_the_database_nor_the_server(blank):
    imported = imported_by(blank, "--help")
    assert "click" in imported
    assert not imported & {"sqlalchemy", "msgspec", "cryptography", "litestar"}


def test_an_ordinary_command_imports_neither_the_server_nor_the_migrator(cli):
    imported = imported_by(cli, "status")
    assert "sqlalchemy" in imported
    assert not imported & {"litestar", "uvicorn", "alembic", "asyncpg"}


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in PROCESSES])
def test_every_command_has_help_and_takes_json_and_a_data_folder(blank, name):
    for leaf in leaves_of(name, main.get_command(click.Context(main), name)):
        shown = blank.text(f"{leaf} --help")
        assert "--json" in shown
        assert "--data-dir" in shown


def test_an_installation_is_set_up_once(blank):
    fields = {"organizationId", "endpointId", "gatewayKey", "adminToken", "operatorToken"}
    assert blank.json("init").keys() == fields
    assert "already set up" in blank.refusal("init")


def test_a_misspelt_command_gets_a_suggestion(blank):
    result = blank.run("budgets list")
    assert (result.exit_code, "Did you mean 'budget'?" in result.stderr) == (2, True)


def test_an_argument_that_is_not_text_is_refused(blank):
    result = blank.run(["run", "show", os.fsdecode(b"\xff")])
    assert (result.exit_code, "not UTF-8" in result.stderr) == (2, True)


def test_the_data_folder_flag_beats_the_variable_and_creates_nothing(cli, tmp_path):
    assert "Run `dharma-gateway init`" in cli.refusal("status --data-dir elsewhere")
    assert not (tmp_path / "elsewhere").exists()


def test_with_several_organizations_the_error_lists_them(cli):
    acme = cli.json("org create acme --byok")
    assert f"--org: acme ({acme['organizationId']}), default (" in cli.refusal("skill list")
    assert "no such organization" in cli.refusal("skill list --org acne")


def test_a_long_list_of_choices_is_cut_short(cli):
    cli.text("apply -", "".join(f"[tenants.t{number}]\n" for number in range(20)))
    assert cli.refusal("key list").endswith(", and 9 more.")


def test_an_endpoint_id_needs_no_organization_but_a_name_does(cli):
    cli.text("org create acme --byok")
    chat = cli.json("endpoint create chat --org acme")
    assert cli.json(f"key create --endpoint {chat['id']}")["endpointId"] == chat["id"]
    assert cli.json("key create --org acme --endpoint chat")["endpointId"] == chat["id"]
    assert "--org" in cli.refusal("key create --endpoint chat")
    assert f"--endpoint: chat ({chat['id']})" in cli.refusal("key create --org acme")
    assert "no such endpoint" in cli.refusal(f"key create --org default --endpoint {chat['id']}")


def test_names_are_shown_as_written_and_columns_line_up(cli):
    cli.text("org create '[red]x[/red] :smile:' --byok")
    cli.text("org create 東京 --byok")
    _, marked, _, wide = cli.text("org list").splitlines()
    assert "[red]x[/red] :smile:  no" in marked
    assert wide.index(" no") == marked.index(" no") - len("東京")


def test_control_characters_are_spelled_out(cli):
    cli.text("skill publish -", "one\tcafé\r\x1b]0;title\x07two")
    assert cli.text("skill show") == "one\tcafé\n\\x1b]0;title\\x07two\n"
    assert "a\\nb\\x1b" in cli.refusal(["skill", "publish", "a\nb\x1b"])
