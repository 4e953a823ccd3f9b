import base64
import hashlib
import json

from tests.database_dump import every_row
from tests.learning.archive import embedded

MODEL = "gemini-3.8-flash"
TEXT = {"contents": [{"role": "user", "parts": [{"text": "Describe it."}]}]}
PRICE = {"inputMicrousdPerMtok": 1_000_000, "outputMicrousdPerMtok": 2_000_000}


def with_media(mime_type, size_bytes):
    data = base64.b64encode(bytes(size_bytes)).decode()
    part = {"inline_data": {"mime_type": mime_type, "data": data}}
    return {"contents": [{"role": "user", "parts": [{"text": "Describe it."}, part]}]}


async def quote(studio, request, model=MODEL):
    body = {"model": model, "request": request}
    return await studio.admin.ok("POST", f"{studio.path}/preflight", body, key=None)


async def refusal(studio, status, request, model=MODEL):
    body = {"model": model, "request": request}
    return (await studio.admin.refused(status, "POST", f"{studio.path}/preflight", body))["code"]


async def test_a_preflight_needs_no_key_and_changes_no_row(studio, database):
    await studio.change(state="paused")
    before = await database.read(every_row)
    result = await quote(studio, TEXT)
    assert await database.read(every_row) == before
    assert (result["executedModel"], result["financialAdmission"]) == (None, False)
    assert result["tokenEstimate"]["source"] == "local_estimate"


@embedded
async def test_images_instructions_schema_and_decoding_all_count(studio):
    plain = await quote(studio, TEXT)
    for fuller in (
        with_media("image/png", 10),
        TEXT | {"systemInstruction": {"parts": [{"text": "Be brief."}]}},
        TEXT | {"generationConfig": {"responseSchema": {"type": "STRING"}}},
        TEXT | {"generationConfig": {"temperature": 0.25}},
    ):
        result = await quote(studio, fuller)
        assert result["tokenEstimate"]["inputTokens"] > plain["tokenEstimate"]["inputTokens"]
        assert result["quote"]["maximumMicrousd"] > plain["quote"]["maximumMicrousd"]


@embedded
async def test_the_wire_hash_is_of_the_bytes_sent_and_the_projection_lists_what_it_drops(studio):
    native = '{ "labels": {"a": "b"},\r\n "contents": [{"parts": [{"text": "é\\u0000"}]}] }'
    packet = f'\ufeff{{"request": {native}, "model": "{MODEL}"}}'
    result = await studio.admin.ok("POST", f"{studio.path}/preflight", content=packet)
    assert result["originalWireHash"] == "sha256:" + hashlib.sha256(native.encode()).hexdigest()
    projection = result["countTokensProjection"]
    assert projection["hash"] != result["originalWireHash"]
    assert (projection["includedFields"], projection["excludedFields"]) == (
        ["contents"],
        ["labels"],
    )


async def test_the_quote_is_the_worst_case_whatever_the_estimate(studio, root):
    price = PRICE | {"inputTokenLimit": 50_000}
    await root.ok("POST", "/price-overrides", {"model": "m", "price": price})
    limited = {"generationConfig": {"maxOutputTokens": 100}}
    text = await quote(studio, TEXT | limited, "m")
    assert text["quote"]["maximumMicrousd"] == text["originalBytes"] + 200

    file = {"contents": [{"parts": [{"fileData": {"fileUri": "files/a"}}]}]}
    by_reference = await quote(studio, file | limited, "m")
    assert by_reference["quote"]["maximumMicrousd"] == 50_200
    assert by_reference["tokenEstimate"]["inputTokens"] < 100
    assert not by_reference["tokenEstimate"]["complete"]

    long = {"contents": [{"parts": [{"text": "a" * 200_000}]}]}
    assert await refusal(studio, 413, long, "m") == "input_too_large"
    assert await refusal(studio, 409, TEXT, "unknown") == "model_not_priced"
    own_price = {"model": MODEL, "request": TEXT, "estimatedMicrousd": 1}
    await studio.admin.refused(400, "POST", f"{studio.path}/preflight", own_price)


@embedded
async def test_consent_and_its_media_limits_apply(studio):
    await studio.withdraw_consent()
    assert await refusal(studio, 409, TEXT) == "consent_withdrawn"
    terms = {"allowedMimeTypes": ["image/png", "audio/*"], "maxImageBytes": 1000}
    narrow = await studio.admin.ok("POST", "/evidence-policies", terms)
    await studio.change(evidencePolicyId=narrow["id"])

    await quote(studio, with_media("IMAGE/PNG", 1000))
    await quote(studio, with_media("audio/L16;rate=8000", 2000))
    assert await refusal(studio, 413, with_media("image/png", 1001)) == "image_too_large"
    assert await refusal(studio, 409, with_media("image/gif", 1)) == "mime_type_not_consented"


@embedded
async def test_a_packet_of_4_mib_is_counted_whole_and_one_byte_more_is_refused(studio):
    packet = json.dumps({"model": MODEL, "request": with_media("image/png", 3_000_000)})
    path, packet = f"{studio.path}/preflight", packet.ljust(4 * 2**20)
    assert (await studio.admin.ok("POST", path, content=packet))["originalBytes"] > 4_000_000
    await studio.admin.refused(413, "POST", path, content=packet + " ")


@embedded
async def test_a_malformed_packet_is_refused_with_its_cause(studio):
    for packet, cause in (
        ("{", "JSON"),
        ('{"model": "m"}', "`request`"),
        ('{"model": "m", "request": []}', "`request`"),
        ('{"model": "m/n", "request": {"contents": []}}', "model"),
        (f'{{"model": "{MODEL}", "request": {{}}}}', "`contents`"),
        (f'{{"model": "{MODEL}", "request": {{"contents": [], "contents": []}}}}', "repeats"),
    ):
        error = await studio.admin.refused(400, "POST", f"{studio.path}/preflight", content=packet)
        assert cause in error["message"]
