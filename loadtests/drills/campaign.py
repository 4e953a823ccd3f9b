"""SIGKILL for every replica in the middle of a campaign, which must pay for nothing twice."""

import uuid
from collections import Counter

from loadtests.drills.audit import charged_microusd, check_verification
from loadtests.drills.deployment import together
from loadtests.server import wait_for

# One in the direct arm, and two in the stateful one.
CALLS_PER_TASK = 3
# A killed worker's lease must run out first.
PATIENCE_SECONDS = 300


def campaign(deployment, size, findings, after_kill=lambda: None):
    google, tenant, tasks = deployment.google, deployment.new_tenant(), size.campaign_tasks
    google.reset()
    google.configure(recording=True, delay_seconds=0.05)
    path, maximum_microusd = launch(deployment, tenant, tasks)

    def read():
        return deployment.api("GET", path)["campaign"]

    for kill in range(1, size.campaign_kills + 1):
        due = tasks * CALLS_PER_TASK * kill // (size.campaign_kills + 1)
        wait_for(lambda due=due: _is_midway(google.tally(), due), "calls", PATIENCE_SECONDS)
        together(lambda replica: replica.kill(), deployment.replicas)
        after_kill()
        together(lambda replica: replica.start(), deployment.replicas)
    wait_for(lambda: _is_at_rest(read()), "the campaign to go as far as it can", PATIENCE_SECONDS)

    rested, uncertain = read(), [each["subjectId"] for each in deployment.uncertain(tenant)]
    sent, charged = (
        Counter(call.body for call in google.calls()),
        charged_microusd(deployment, tenant),
    )
    settled, doubted = rested["costMicrousd"], rested["uncertainMicrousd"]
    findings.note(f"{tasks} tasks, {size.campaign_kills} kills: {sent.total()} calls arrived")
    findings.note(f"{len(uncertain)} uncertain; {settled} settled of {charged} charged")
    findings.check("the kills caught calls in flight", uncertain)
    findings.check_none("no call was sent twice", [n for n in sent.values() if n > 1])
    findings.check("settled <= charged <= settled + uncertain", 0 <= charged - settled <= doubted)
    unscored = sum(each["unscored"] for each in rested["results"])
    findings.check("only an uncertain call held up a trajectory", unscored == len(uncertain))
    if uncertain:
        release = {"subjectIds": uncertain, "resolution": "release", "reason": "A drill."}
        deployment.api("POST", f"{tenant.path()}/reconciliations", release)
    wait_for(lambda: read()["status"] == "completed", "the campaign to end", PATIENCE_SECONDS)
    _audit(deployment, read(), len(uncertain), maximum_microusd, findings)


def _audit(deployment, ended, reconciled, maximum_microusd, findings):
    sent, tasks = Counter(call.body for call in deployment.google.calls()), ended["taskCount"]
    repeats = sent.total() - len(sent)
    findings.note(f"after reconciling, {repeats} were asked again; {ended['costMicrousd']} settled")
    findings.check("each step was asked", len(sent) == tasks * CALLS_PER_TASK)
    findings.check("only reconciled calls were asked again", repeats <= reconciled)
    findings.check("it kept within its preauthorization", ended["costMicrousd"] <= maximum_microusd)
    verdicts = [(each["passed"], each["failed"]) for each in ended["results"]]
    findings.check("the verdicts are an unbroken run's", verdicts == [(0, tasks), (tasks, 0)])
    check_verification(deployment, findings)


def launch(deployment, tenant, tasks):
    """Each task is the template's first, with a number that makes its requests unique."""

    def post(path, body):
        return deployment.api("POST", path, body, idempotency_key=str(uuid.uuid4()))

    deployment.api("PATCH", tenant.path(), {"learningGranted": True})
    agents = f"{tenant.path()}/agent-fabric/managed-agents"
    agent = post(agents, {"name": f"desk-{uuid.uuid4().hex}", "endpointId": tenant.endpoint_id})
    post(f"{agents}/{agent['id']}/revisions", {"model": tenant.model})
    package = deployment.api("GET", "/evaluation-runs/task-package.template.json")
    task = package["tasks"][0]
    request = {
        "name": "Drill",
        "agentId": agent["id"],
        "arms": ["direct_baseline", "stateful_dharma_runtime"],
        "evaluationContract": package["evaluation_contract"],
        "tasks": [
            task | {"task_id": str(number), "scenario": task["scenario"] | {"number": number}}
            for number in range(tasks)
        ],
    }
    path = f"{deployment.replicas[0].url}/api/orgs/{tenant.id}/managed-evals/campaigns"
    launched = post(path, request)["campaign"]
    return f"{path}/{launched['id']}", launched["maximumMicrousd"]


def _is_midway(tally, due):
    return tally.received >= due and tally.in_flight


def _is_at_rest(state):
    return state["status"] != "running" or (state["blocker"] or {}).get("code") == "uncertain_call"
