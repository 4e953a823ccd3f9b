"""A scripted gateway on a loopback socket, for the ways in which a real one fails."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from learning.observer import Observer
from loadtests.simulator_process import start_simulator
from wire.skill import Skill, hash_text, sign


class Stub(ThreadingHTTPServer):
    """It gives pins and receipts, after any steps in `script`: (status, body), or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.key = Ed25519PrivateKey.generate()
        self.skill = self.signed("Be kind.")
        self.script, self.calls = [], []
        self.ending = threading.Event()

    @property
    def options(self):
        return {
            "base_url": f"http://127.0.0.1:{self.server_port}",
            "organization_id": "org",
            "policy_id": "policy",
            "endpoint_id": "endpoint",
            "token": "secret-token",
            "trusted_keys": base64.b64encode(self.key.public_key().public_bytes_raw()).decode(),
        }

    def signed(self, text, key=None, **changes):
        fields = {"organization_id": "org", "endpoint_id": "endpoint", "hash": hash_text(text)}
        fields |= {"revision": 1, "expires_at_ms": int(time.time() * 1000) + 60_000}
        return msgspec.to_builtins(sign(Skill(text=text, **fields | changes), key or self.key))

    def refuse(self, status, code, times=1):
        error = {"code": code, "message": "No.", "correlationId": "c-1"}
        self.script += [(status, {"ok": False, "error": error})] * times

    def usual(self, method, path, body):
        if path.endswith("/skill"):
            return {
                "pinned": method == "POST",
                "pinId": "pin" if method == "POST" else None,
                "organizationId": "org",
                "policyId": "policy",
                "policyRevision": 1,
                "endpointId": "endpoint",
                "requestId": body["requestId"],
                "assignedAtMs": int(time.time() * 1000),
                "skill": self.skill,
            }
        sealed = body.get("kind") != "chunk"
        return {
            "logicalRequestId": body["logicalRequestId"],
            "sealed": sealed,
            "memberId": "member" if sealed else None,
            "captureHash": body.get("captureHash"),
            "verifiedSkillHash": None,
        }

    def evidence(self):
        """Each observation and capture that has been uploaded."""
        found, chunks = [], []
        for _, body, _ in self.calls:
            if body.get("kind") == "chunk":
                chunks.append(base64.b64decode(body["dataBase64"]))
            elif body.get("kind") == "seal":
                found.append(json.loads(b"".join(chunks)))
                chunks.clear()
            elif "schema" in body:
                found.append(body)
        return found

    def handle_error(self, request, client_address):
        """The observer hangs up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stub, url = self.server, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(data) if data else dict(parse_qsl(url.query))
        stub.calls.append((url.path, body, self.headers))
        usual = stub.usual(self.command, url.path, body)
        step = (stub.script.pop(0) if stub.script else None) or (200, usual)
        if step := step(self, usual) if callable(step) else step:
            self.send_response(step[0])
            self.send_header("retry-after", "0")
            self.end_headers()
            self.wfile.write(json.dumps(step[1]).encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


@pytest.fixture
def stub():
    with Stub() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.ending.set()
        server.shutdown()


@pytest.fixture
def new_observer(stub, tmp_path):
    """Patient unless told otherwise, so that a busy machine does not look like an outage."""
    made = []

    def new_observer(**changes):
        options = stub.options | {"outbox": tmp_path / "outbox", "timeout_seconds": 20}
        made.append(Observer(**options | changes))
        return made[-1]

    yield new_observer
    for each in made:
        each.close()


@pytest.fixture
def observer(new_observer):
    return new_observer()


@pytest.fixture(scope="session")
def observed_google(tmp_path_factory):
    with start_simulator(tmp_path_factory.mktemp("simulator")) as simulator:
        yield simulator.control


@pytest.fixture
def google(observed_google):
    observed_google.reset()
    return observed_google
