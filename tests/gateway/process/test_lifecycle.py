import contextlib
import json
import os
import signal
import socket

import httpx
import psutil
import pytest

from gateway.simulator.control import Answer, Fault
from loadtests.server import free_port
from tests.gateway.console.browsing import Session
from tests.gateway.harness import MODEL, eventually

SSE = "streamGenerateContent?alt=sse"


def refuses_connections(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", gateway.port)) != 0


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def receipt_at_rest(gateway, tenant, reply):
    """From the database alone, with no gateway running to drain anything."""
    run_id = reply.headers["x-dharma-run-id"]
    return json.loads(gateway.command("run", "show", run_id, "--org", tenant.id, "--json"))


@pytest.mark.parametrize(
    "stop",
    [lambda pid: os.kill(pid, signal.SIGTERM), lambda pid: os.killpg(pid, signal.SIGINT)],
    ids=["SIGTERM", "Ctrl-C"],
)
def test_stopping_finishes_a_stream_and_drains_the_journal(start_gateway, stop):
    gateway = start_gateway()
    tenant = gateway.new_tenant()
    tenant.script(Answer(chunk_delay_seconds=0.3))
    processes = gateway.server.processes()
    with contextlib.closing(tenant.call(SSE, stream=True)) as reply:
        stop(processes[0].pid)
        eventually(lambda: refuses_connections(gateway))
        assert b"finishReason" in reply.read()
    eventually(lambda: not any(map(is_running, processes)))
    assert gateway.server.stop() == 0
    assert [line for line in gateway.log_lines() if line["level"] != "info"] == []
    receipt = receipt_at_rest(gateway, tenant, reply)
    assert (receipt["status"], receipt["billingStatus"]) == ("completed", "settled")


def test_a_stream_that_outlasts_the_grace_is_broken_off_and_uncertain(start_gateway):
    gateway = start_gateway(DHARMA_SHUTDOWN_SECONDS="1")
    tenant = gateway.new_tenant()
    tenant.script(Answer(chunk_delay_seconds=20))
    with contextlib.closing(tenant.call(SSE, stream=True)) as reply:
        assert gateway.server.stop() == 0
        with pytest.raises(httpx.RemoteProtocolError):
            reply.read()
    receipt = receipt_at_rest(gateway, tenant, reply)
    assert receipt["status"] == "interrupted"
    assert receipt["uncertainMicrousd"] > 0


def test_dead_children_are_replaced_and_a_killed_supervisor_leaves_no_orphans(start_gateway):
    gateway = start_gateway("--simulate")
    tenant = gateway.new_tenant()
    supervisor, *children = gateway.server.processes()
    for child in children:
        child.kill()
    # Reaped, and not just a zombie: until its last thread ends, our old connection looks open.
    eventually(lambda: not any(child.is_running() for child in children))
    eventually(lambda: tenant.call().status_code == 200)
    assert tenant.receipt(tenant.call())["status"] == "completed"

    replacements = supervisor.children()
    assert len(replacements) == len(children)
    supervisor.kill()
    eventually(lambda: not any(map(is_running, replacements)))
    assert refuses_connections(gateway)


def test_each_run_and_refusal_is_one_json_line_and_is_counted(gateway, tenant):
    def counts():
        return [
            gateway.metric("dharma_runs_total", operation="generateContent", status="completed"),
            gateway.metric("dharma_runs_total", status="failed"),
            gateway.metric("dharma_refusals_total", code="400", reason="INVALID_JSON"),
            gateway.metric("dharma_run_duration_seconds_count"),
            gateway.metric("dharma_cost_microusd_total", kind="settled"),
        ]

    before = counts()
    tenant.script(Fault("bad_region"))
    tenant.call()
    tenant.call(body=b"{")
    reply = tenant.call()
    run_id, cost = reply.headers["x-dharma-run-id"], int(reply.headers["x-dharma-cost-microusd"])
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 1, 2, cost]
    eventually(lambda: run_id in [line.get("runId") for line in gateway.log_lines()])
    lines = gateway.log_lines()
    failed, answered = (line for line in lines if line.get("organizationId") == tenant.id)
    assert [line["reason"] for line in lines if line["message"] == "refused"][-1] == "INVALID_JSON"
    assert (failed["httpStatus"], answered["model"]) == (400, MODEL)
    assert answered["settledMicrousd"] == cost


def test_an_admin_port_takes_the_api_and_metrics_and_serves_no_models(start_gateway):
    admin_port = free_port()
    gateway = start_gateway("--admin-port", str(admin_port))
    gateway.admin_url = f"http://127.0.0.1:{admin_port}"
    headers = {"x-goog-api-key": gateway.new_tenant().key}
    expected = {
        "/healthz": [200, 200],
        "/readyz": [200, 200],
        "/": [404, 302],
        "/metrics": [404, 200],
        "/api/v1/orgs": [404, 401],
        "/console/sign-in": [404, 200],
        "/v1beta/models": [200, 404],
    }
    for path, statuses in expected.items():
        urls = (gateway.url + path, gateway.admin_url + path)
        assert [gateway.http.get(url, headers=headers).status_code for url in urls] == statuses
    assert f"curl {gateway.url}/v1beta/" in Session(gateway, gateway.first.admin_token).home


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one core to choose")
def test_the_two_busy_threads_share_a_core_and_the_others_are_free(gateway, tenant):
    def placed():
        assert tenant.call().status_code == 200
        for process in gateway.server.processes():
            cores = {each.id: os.sched_getaffinity(each.id) for each in process.threads()}
            confined = [each for each in cores.values() if each != os.sched_getaffinity(0)]
            if len(confined) == 2 and confined[0] == confined[1] == cores[process.pid]:
                return len(confined[0]) == 1
        return False

    eventually(placed)
