import asyncio

import hypothesis
import pytest
import schemathesis
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from tests.gateway.api.test_access import furnish_fully
from tests.learning.archive import embedded

EXAMPLES_PER_ROUTE = 15
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]


@pytest.fixture
async def document(api):
    return (await api.http.get("/openapi.json")).json()


@embedded
async def test_the_document_is_valid_and_every_body_is_closed(document):
    schemathesis.openapi.from_dict(document).validate()
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    assert document["x-dharma-learning-contract-version"] == "0.1.14"
    # Two structs of one name are both renamed after their modules, which breaks generated clients.
    packages = ("gateway.", "learning.", "ledger.", "wire.")
    assert [name for name in document["components"]["schemas"] if name.startswith(packages)] == []
    operations = [each for path in document["paths"].values() for each in path.values()]
    assert len({each["operationId"] for each in operations}) == len(operations)
    for operation in operations:
        assert operation["summary"]
        if body := operation.get("requestBody"):
            schema = body["content"]["application/json"]["schema"]
            for choice in schema.get("anyOf", [schema]):
                name = choice["$ref"].rpartition("/")[2]
                assert document["components"]["schemas"][name]["additionalProperties"] is False


# PostgreSQL refuses every value that SQLite does, and more: a NUL, or a number past 32 bits.
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_generated_calls_get_no_server_error_and_no_reply_outside_the_schema(
    api, root, document, furnish, installation
):
    _, ids = await furnish_fully(furnish, installation, "acme")
    schema = schemathesis.openapi.from_dict(document)
    schema.config.generation.update(with_security_parameters=False)
    # A text that is too long for its field can be too long for the body as well.
    rejection = schema.config.checks.negative_data_rejection
    rejection.expected_statuses = [*rejection.expected_statuses, "413"]
    statuses, faults = set(), []

    def fuzz(operation):
        modes = [operation.as_strategy(mode) for mode in schemathesis.GenerationMode]
        # With only a path, whose ids are ours, every example would be the same call.
        has_input = any(map(len, (operation.body, operation.query, operation.headers)))

        @hypothesis.settings(
            max_examples=EXAMPLES_PER_ROUTE if has_input else 2,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(st.one_of(modes))
        def call(case):
            # Made-up ids would never get past the first lookup.
            case.path_parameters = {name: ids[name] for name in case.path_parameters or ()}
            if "/company/" in operation.path and not case.query:
                case.query = {"company_id": ids["orgId"]}
            headers = {"Authorization": f"Bearer {root.token}"}
            reply = case.call(str(api.http.base_url), headers=headers)
            case.validate_response(reply, checks=CHECKS)
            statuses.add(reply.status_code)

        call()

    for operation in schema.get_all_operations():
        try:
            await asyncio.to_thread(fuzz, operation.ok())
        except (AssertionError, FailureGroup) as fault:
            faults.append(fault)
    if faults:
        raise BaseExceptionGroup("Each is the first fault of a route.", faults)
    assert {200, 201, 204, 400} <= statuses
    assert 401 not in statuses
