"""Two organizations on one managed credential."""

import pytest

from gateway.simulator.control import Verbatim
from tests.gateway.dialects import CHAT, INTERACTIONS
from tests.gateway.harness import MODEL, PROMPT, reason_of
from tests.gateway.resource_calls import (
    SHORT,
    lines_of,
    make_batch,
    make_cache,
    naming,
    send,
    start_upload,
    upload,
)

LISTS = {"files": "files", "cachedContents": "cachedContents", "batches": "operations"}
VERTEX = "/v1beta1/projects/chosen/locations/elsewhere"


@pytest.fixture
def other(gateway, tenant):
    return gateway.new_tenant(sharing=tenant)


def listed(tenant, kind, size=100):
    """The names on each page."""
    pages, token = [], ""
    while token is not None:
        page = send(tenant, "GET", f"{kind}?pageSize={size}&pageToken={token}").json()
        pages.append([each["name"] for each in page.get(LISTS[kind], [])])
        token = page.get("nextPageToken")
    return pages


def spellings(gateway, name):
    home = "https://generativelanguage.googleapis.com"
    return [
        name,
        *(f"{home}/{version}/{name}" for version in ("v1", "v1beta", "v1alpha")),
        f"{home.upper()}:443/v1beta/{name}",
        f"{home}/download/v1beta/{name}:download?alt=media",
        f"{gateway.url}/v1beta/{name}",
    ]


def uses(tenant, request):
    """Each way to have Google read a generation request, made one at a time."""
    yield tenant.call(body=request)
    yield tenant.call("countTokens", {"generateContentRequest": request | {"model": MODEL}})
    yield make_batch(tenant, [SHORT, request])
    data = lines_of(SHORT, request)
    yield make_batch(tenant, upload(tenant, data, cuts=(len(data) - 60, len(data) - 45))["name"])
    if "cachedContent" not in request:
        yield make_cache(tenant, **request)


def test_no_resource_of_any_kind_can_be_reached_by_another_tenant(gateway, tenant, other, google):
    file = upload(tenant, lines_of(SHORT))["name"]
    cache = make_cache(tenant).json()["name"]
    batch = make_batch(tenant, file).json()["name"]
    results = send(tenant, "GET", batch).json()["response"]["responsesFile"]
    made = send(tenant, "POST", "interactions", {"model": MODEL, "input": "Hello"})
    interaction = f"interactions/{made.json()['id']}"
    assert [listed(other, kind) for kind in LISTS] == [[[]]] * 3
    assert [listed(tenant, kind) for kind in LISTS] == [[[file]], [[cache]], [[batch]]]

    requests = [
        *map(naming, spellings(gateway, file)),
        naming(results),
        PROMPT | {"cachedContent": cache},
    ]
    follow_up = {"model": MODEL, "input": "And?", "previous_interaction_id": made.json()["id"]}
    calls = [
        *(("GET", name) for name in (file, cache, batch, interaction)),
        ("GET", f"{results}:download?alt=media"),
        ("GET", f"/download/v1beta/{results}:download?alt=media"),
        ("PATCH", cache, {"ttl": "60s"}),
        ("POST", f"{batch}:cancel"),
        ("POST", "interactions", follow_up),
        (
            "POST",
            f"models/{MODEL}:batchGenerateContent",
            {"batch": {"input_config": {"file_name": file}}},
        ),
        *(("DELETE", name) for name in (file, results, cache, batch, interaction)),
    ]
    refused = [reply for request in requests for reply in uses(other, request)]
    refused += [send(other, *call) for call in [*calls, ("GET", results)]]
    assert {reply.status_code for reply in refused} == {404}
    assert [reply.url for reply in refused if "x-dharma-run-id" in reply.headers] == []

    allowed = [tenant.call(body=request) for request in requests]
    allowed += [*uses(tenant, requests[0]), *(send(tenant, *call) for call in calls)]
    assert [reply.text for reply in allowed if not reply.is_success] == []
    assert {reason_of(send(tenant, "GET", name)) for name in (file, cache, batch)} == {
        "RESOURCE_NOT_OWNED"
    }

    byok_only = [
        ("POST", "models/veo-3.1-generate-preview:predictLongRunning", {}),
        ("GET", "models/veo-3.1-generate-preview/operations/abc"),
        ("POST", "fileSearchStores", {}),
        ("GET", "fileSearchStores"),
        ("GET", "fileSearchStores/abc/documents/abc"),
        ("POST", "/upload/v1beta/fileSearchStores/abc:uploadToFileSearchStore", {}),
        ("GET", f"{VERTEX}/batchPredictionJobs"),
    ]
    assert {reason_of(send(other, *call)) for call in byok_only} == {"BYOK_REQUIRED"}


def test_pages_are_full_whatever_lies_between_and_never_empty(tenant, other, google):
    ours = []
    for _ in range(5):
        ours.insert(0, upload(tenant)["name"])
        upload(other)
    assert listed(tenant, "files", 2) == [ours[:2], ours[2:4], ours[4:]]
    behind_our_back = f"{google.base_url}/v1beta/{ours.pop()}?key={tenant.google_key}"
    tenant.gateway.http.delete(behind_our_back).raise_for_status()
    assert listed(tenant, "files", 2) == [ours[:2], ours[2:]]
    for query in ("pageToken=abc", "pageToken=é", "pageSize=-1"):
        assert reason_of(send(tenant, "GET", f"files?{query}")) == "INVALID_PAGE"


def test_what_was_made_before_the_credential_was_shared_stays_its_makers(gateway, tenant):
    file = upload(tenant)["name"]
    other = gateway.new_tenant(sharing=tenant)
    assert [send(each, "GET", file).status_code for each in (tenant, other)] == [200, 404]


def test_results_that_were_seen_only_in_googles_own_list_are_recorded(gateway, tenant):
    make_batch(tenant, upload(tenant, lines_of(SHORT))["name"])
    (batch,) = send(tenant, "GET", "batches").json()["operations"]
    other = gateway.new_tenant(sharing=tenant)
    path = f"{batch['response']['responsesFile']}:download?alt=media"
    assert [send(each, "GET", path).status_code for each in (tenant, other)] == [200, 404]


def test_an_assigned_file_is_served_and_listed(tenant, other):
    file = upload(other, x_dharma_provider_key=tenant.google_key)["name"]
    tenant.api("POST", "/resources", {"name": file})
    assert [send(each, "GET", file).status_code for each in (tenant, other)] == [200, 404]
    assert listed(tenant, "files") == [[file]]


def test_choosing_a_name_in_a_project_of_ones_own_gives_no_right_to_it_here(gateway, tenant):
    name = upload(tenant, name=f"files/{tenant.pool}")["name"]
    other = gateway.new_tenant(sharing=tenant)
    upload(other, name=name, x_dharma_provider_key="my-own-google-key")
    assert [send(each, "GET", name).status_code for each in (tenant, other)] == [200, 404]


def test_choosing_a_name_does_not_show_whether_another_tenant_has_it(gateway, tenant, google):
    taken = upload(tenant, name="files/merger-plan")["name"]
    other, sent = gateway.new_tenant(sharing=tenant), len(google.calls())
    refused = [start_upload(other, 5, name=name) for name in (taken, "files/unused")]
    assert refused[0].content == refused[1].content

    def start(metadata):
        headers = refused[0].request.headers.copy()
        del headers["content-length"]
        return gateway.http.post("/upload/v1beta/files", content=metadata, headers=headers)

    refused += map(
        start,
        [
            "{'file': {'name': 'files/a'}}",
            r'{"file": {"n\u0061me": "files/a"}}',
            '{"file": {"name": "files/a"}, "file": {}}',
            '{file: {name: "files/a"}}',
        ],
    )
    assert {reason_of(reply) for reply in refused} == {"FILE_NAME_CHOSEN"}
    assert len(google.calls()) == sent
    for metadata in (
        "{'file': {'display_name': 'name'}}",
        '{"file": {"displayName": "it\'s"}}',
        "",
    ):
        assert "x-dharma-run-id" in start(metadata).headers


def test_an_error_on_a_shared_credential_does_not_give_its_projects_number(tenant, other):
    error = (
        b"Not used in project %b. Visit https://console.example/?project=%b. Limit: 1000000. "
        b'{"consumer": "projects/%b", "containerInfo": "%b"} project_number:%b'
    )
    tenant.script(Verbatim([error % ((b"123456789012",) * 5)], 403))
    assert other.call().content == error % ((b"[redacted]",) * 5)


def test_a_stored_voice_is_found_in_each_way_of_making_a_generation(other):
    chosen = {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": "voice_operators"}}}
    request = {"generationConfig": {"speechConfig": chosen}} | PROMPT
    assert {reason_of(reply) for reply in uses(other, request)} == {"RESOURCE_NOT_OWNED"}


def test_a_batch_whose_input_was_not_read_whole_is_refused(tenant, other, google):
    lenient = upload(tenant, lines_of(SHORT) + b"\n{'contents': []}")["name"]
    unseen = upload(other, lines_of(SHORT), x_dharma_provider_key=tenant.google_key)["name"]
    tenant.api("POST", "/resources", {"name": unseen})
    replies = [make_batch(tenant, name) for name in (lenient, unseen)]
    assert {reason_of(reply) for reply in replies} == {"BATCH_INPUT_UNREAD"}
    assert "Line 2" in replies[0].text
    assert "`fileName` must name a file" in make_batch(tenant, 5).text
    dearer = make_batch(tenant, [SHORT | {"model": "models/gemini-4-carbon"}])
    assert reason_of(dearer) == "BATCH_MODEL_MISMATCH"


def test_on_managed_vertex_a_tenant_chooses_no_project_and_reads_no_bucket(gateway, google):
    tenant = gateway.new_tenant("vertex_service_account")
    place = f"projects/{tenant.google_key.partition('@')[2].partition('.')[0]}/locations/global"
    model = f"projects/chosen/locations/elsewhere/publishers/google/models/{MODEL}"
    name = send(tenant, "POST", f"{VERTEX}/cachedContents", PROMPT | {"model": model}).json()[
        "name"
    ]
    assert name.startswith(f"{place}/cachedContents/")
    assert b"chosen" not in google.calls()[0].body + google.calls()[0].path.encode()
    assert send(tenant, "GET", f"/v1beta1/{name}").is_success

    def generate(body):
        return tenant.call(body=body, prefix=f"{VERTEX}/publishers/google")

    assert generate(PROMPT | {"cachedContent": name}).is_success
    imagen = f"{VERTEX}/publishers/google/models/imagen-4.0-generate-001:predict"
    refused = [
        generate(
            PROMPT | {"cachedContent": name.replace(place, "projects/chosen/locations/global")}
        ),
        generate(naming("gs://operators/secret.pdf")),
        *(
            generate(PROMPT | {config: {formats: [{"video": {uri: "gs://operators/out/"}}]}})
            for config, formats, uri in [
                ("generationConfig", "responseFormat", "gcsUri"),
                ("generation_config", "response_format", "gcs_uri"),
            ]
        ),
        *(
            generate(PROMPT | {"tools": [{"retrieval": {"externalApi": {"authConfig": proof}}}]})
            for proof in [
                {"apiKeyConfig": {"apiKeySecret": f"{place}/secrets/a/versions/1"}},
                {"httpBasicAuthConfig": {"credentialSecret": f"{place}/secrets/a/versions/1"}},
                {"oidcConfig": {"serviceAccount": tenant.google_key}},
                {"googleServiceAccountConfig": {}},
            ]
        ),
        *(dialect.call(tenant, model=model) for dialect in (CHAT, INTERACTIONS)),
        send(
            tenant,
            "POST",
            f"{VERTEX}/cachedContents",
            naming("gs://operators/a") | {"model": model},
        ),
        send(tenant, "POST", imagen, {"parameters": {"storageUri": "gs://operators/out/"}}),
        send(
            tenant, "POST", imagen, {"instances": [{"image": {"gcsUri": "gs://operators/a.png"}}]}
        ),
    ]
    assert [reply.request.content for reply in refused if "_NOT_OWNED" not in reply.text] == []


def speaking(voice):
    return {"generation_config": {"speech_config": [{"voice": voice}]}}


def test_a_template_or_a_stored_voice_is_only_for_the_tenant_that_it_was_given_to(tenant, other):
    template = "projects/operator/locations/us/templates/strict"
    for name in (f"{template}-{tenant.id}", f"voices/voice_{tenant.id}"):
        tenant.api("POST", "/resources", {"name": name})

    def calls(caller):
        for field in ("promptTemplateName", "response_template_name"):
            yield caller.call(
                body=PROMPT | {"modelArmorConfig": {field: f"{template}-{tenant.id}"}}
            )
        for voice in (f"voice_{tenant.id}", f"voices/voice_{tenant.id}"):
            yield caller.call(body=PROMPT | speaking(voice))
            yield INTERACTIONS.call(caller, **speaking(voice))
            yield CHAT.call(caller, audio={"voice": voice})

    assert {reason_of(reply) for reply in calls(other)} == {"RESOURCE_NOT_OWNED"}
    assert all("x-dharma-run-id" in reply.headers for reply in calls(tenant))
    for voice in ("Kore", "voicekey_a/b"):
        assert other.call(body=PROMPT | speaking(voice)).is_success
        assert INTERACTIONS.call(other, **speaking(voice)).is_success
