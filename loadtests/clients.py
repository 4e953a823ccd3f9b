"""Has gemini-cli and LangChain each finish a task with a tool, through a gateway on the simulator.

Run it as `python -m loadtests.clients`. Both are installed on first use.
"""

import json
import subprocess

import click

from gateway.simulator.control import Answer, Verbatim
from loadtests.bodies import MODEL
from loadtests.errors import LoadTestError
from loadtests.scratch import scratch_gateway
from loadtests.script import run_script
from loadtests.server import clean_environment
from loadtests.tools import gemini_cli_script, langchain_python, system_program

SKILL = "Name the file that you read."
CODE_WORD = "heliotrope"
TASK_SECONDS = 180
CLI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    # Otherwise it downloads ripgrep.
    "tools": {"useRipgrep": False},
}
LANGCHAIN_TASK = f'''
import os, pathlib
from langchain_core.tools import tool
from langchain_google_genai import ChatGoogleGenerativeAI, GoogleGenerativeAIEmbeddings

@tool
def read_note() -> str:
    """Read the note."""
    return pathlib.Path("note.txt").read_text()

url = os.environ["GOOGLE_GEMINI_BASE_URL"]
model = ChatGoogleGenerativeAI(model="{MODEL}", base_url=url).bind_tools([read_note])
messages = [("system", "Be brief."), ("user", "What is the code word?")]
messages.append(asking := model.invoke(messages))
messages += [read_note.invoke(call) for call in asking.tool_calls]
print("".join(chunk.text for chunk in model.stream(messages)))
assert GoogleGenerativeAIEmbeddings(model="gemini-embedding-2", base_url=url).embed_query("note")
'''


def gemini_cli(google, home):
    """The simulator would call the first of its many tools, so the script names the right one."""
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(CLI_SETTINGS))
    call = {"name": "read_file", "args": {"file_path": "note.txt"}}
    content = {"role": "model", "parts": [{"functionCall": call, "thoughtSignature": "c2ln"}]}
    event = {
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9000, "candidatesTokenCount": 10},
    }
    chunk = b"data: %b\r\n\r\n" % json.dumps(event).encode()
    google.script(Verbatim([chunk], headers={"content-type": "text/event-stream"}), Answer())
    node = system_program("node", package="nodejs")
    return [node, gemini_cli_script(), "--model", MODEL, "--prompt", "What is in note.txt?"]


def langchain(_google, _home):
    return [langchain_python(), "-c", LANGCHAIN_TASK]


def run_task(client, gateway, key, google):
    home = gateway.folder / client.__name__
    (work := home / "work").mkdir(parents=True)
    (work / "note.txt").write_text(f"The code word is {CODE_WORD}.\n")
    variables = {
        "GEMINI_API_KEY": key,
        "GOOGLE_GEMINI_BASE_URL": gateway.url,
        "LANGSMITH_TRACING": "false",
        "NO_UPDATE_NOTIFIER": "1",
    }
    google.reset()
    result = subprocess.run(
        client(google, home),
        cwd=work,
        env=clean_environment(home, variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TASK_SECONDS,
        check=False,
    )
    calls = google.calls()
    asked = [call.body.decode() for call in calls if "enerateContent" in call.path]
    checks = {
        "it printed the answer": result.returncode == 0 and "simulated" in result.stdout,
        "its tool's result reached the model": bool(asked) and CODE_WORD in asked[-1],
        "each generation had the skill": all(SKILL in body for body in asked),
        "each call was answered": all(call.status == 200 for call in calls),
    }
    if failed := [name for name, passed in checks.items() if not passed]:
        output = result.stdout + result.stderr
        raise LoadTestError(f"{client.__name__}: not true that {'; '.join(failed)}.\n{output}")
    print(f"{client.__name__}: {', '.join(call.path.rpartition(':')[2] for call in calls)}")


@click.command(help=__doc__)
def main():
    with scratch_gateway() as (gateway, google):
        key = gateway.init()["gatewayKey"]
        gateway.publish_skill(SKILL)
        gateway.start()
        for client in (gemini_cli, langchain):
            run_task(client, gateway, key, google)
        gateway.wait_until_drained()
        print(gateway.command("usage"), end="")


if __name__ == "__main__":
    run_script(main)
