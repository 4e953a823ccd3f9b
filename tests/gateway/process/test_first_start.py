"""`serve` in an empty folder, and the snippet that it prints, pasted into a shell."""

import contextlib
import json
import os
import pty
import re
import socket
import subprocess

import pytest

from loadtests.gateway_process import PROGRAM
from loadtests.server import clean_environment

LAST_WORDS = "as the API key."
SECRET = re.compile(r"dharma_(?:key|org|op)_[0-9a-f]{48}")


@pytest.fixture
def environment(google, tmp_path):
    """The default data folder, under a home whose name needs quoting."""
    home = tmp_path / "Jo's home"
    home.mkdir()
    upstream = {"DHARMA_GEMINI_URL": google.base_url, "DHARMA_TOKEN_URL": google.token_url}
    return clean_environment(home, upstream)


@contextlib.contextmanager
def serving(environment, *arguments, terminal=False):
    """Gives what it printed on starting."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    command = [PROGRAM, "serve", "--port", "0", *arguments]
    with (
        subprocess.Popen(command, env=environment, stdout=theirs) as process,
        os.fdopen(ours) as output,
    ):
        os.close(theirs)
        try:
            printed = ""
            while LAST_WORDS not in printed:
                line = output.readline()
                assert line, f"It stopped after printing: {printed}"
                printed += line
            yield printed
        finally:
            process.terminate()
    assert process.returncode == 0


def paste(printed, environment):
    snippet = printed.partition("Try it:")[2].strip().partition("\n\n")[0]
    pasted = subprocess.run(["sh", "-c", snippet], env=environment, capture_output=True, check=True)
    return json.loads(pasted.stdout)


def failure_of(environment, *arguments):
    command = [PROGRAM, "serve", *arguments]
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=10, check=False
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_terminal_sees_the_keys_once_and_a_snippet_that_works_each_time(environment, google):
    with serving(environment, "--simulate", terminal=True) as printed:
        assert len(set(SECRET.findall(printed))) == 3
        assert "candidates" in paste(printed, environment)
        another = [PROGRAM, "org", "create", "another", "--byok"]
        subprocess.run(another, env=environment, capture_output=True, check=True)
    with serving(environment, "--simulate", terminal=True) as printed:
        assert not SECRET.search(printed)
        for _ in range(2):
            assert "candidates" in paste(printed, environment)
    assert google.calls() == [], "--simulate has a simulator of its own"


def test_with_no_terminal_the_keys_go_to_a_private_file(environment, google, tmp_path):
    with serving(environment) as printed:
        assert not SECRET.search(printed)
        message = paste(printed, environment)["error"]["message"]
    (file,) = tmp_path.rglob("first-keys.json")
    assert str(file) in printed
    assert file.stat().st_mode & 0o777 == 0o600
    for advice in (printed, message):
        assert "GEMINI_API_KEY" in advice
        assert "--simulate" in advice
    assert google.calls() == []

    with serving(environment | {"GEMINI_API_KEY": "my-google-key"}) as printed:
        assert "candidates" in paste(printed, environment)
    assert google.calls()[0].headers["x-goog-api-key"] == "my-google-key"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DHARMA_CA_FILE", "~/absent.pem"),
        ("DHARMA_CA_FILE", __file__),
        ("DHARMA_REDIS_URL", "not-a-url"),
    ],
    ids=["absent", "no certificate", "redis"],
)
def test_a_bad_setting_is_named_before_any_key_is_made(environment, tmp_path, name, value):
    assert name in failure_of(environment | {name: value}, "--port", "0")
    assert list(tmp_path.rglob("dharma.db")) == []


def test_a_port_that_is_taken_is_named(environment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}" in failure_of(environment, "--port", port)
