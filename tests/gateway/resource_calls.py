"""The calls that tests of files, caches and batches make over plain HTTP."""

import json

from ledger.runs.verification import verify_ledger
from tests.gateway.harness import MODEL, OPERATOR, PROMPT, eventually

SHORT = PROMPT | {"generationConfig": {"maxOutputTokens": 1024}}


def send(tenant, method, path, body=None, **headers):
    """`body` is JSON, or bytes to send as they are. A path with no first slash is under v1beta."""
    path = path if path.startswith("/") else f"/v1beta/{path}"
    content = json.dumps(body) if isinstance(body, dict) else body
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers.setdefault("authorization", f"Bearer {tenant.key}")
    return tenant.gateway.http.request(method, path, content=content, headers=headers)


def start_upload(tenant, size, mime_type="text/plain", name=None, **headers):
    return send(
        tenant,
        "POST",
        "/upload/v1beta/files",
        {"file": {"name": name}},
        x_goog_upload_protocol="resumable",
        x_goog_upload_command="start",
        x_goog_upload_header_content_length=str(size),
        x_goog_upload_header_content_type=mime_type,
        **headers,
    )


def send_chunk(tenant, url, data, offset=0, command="upload, finalize"):
    """With no key, as google-genai sends it."""
    headers = {"x-goog-upload-command": command, "x-goog-upload-offset": str(offset)}
    return tenant.gateway.http.post(url, content=data, headers=headers)


def upload(tenant, data=b"Hello", mime_type="text/plain", *, cuts=(), **options):
    url = start_upload(tenant, len(data), mime_type, **options).headers["x-goog-upload-url"]
    for start, end in zip((0, *cuts), cuts, strict=False):
        send_chunk(tenant, url, data[start:end], start, "upload").raise_for_status()
    start = cuts[-1] if cuts else 0
    return send_chunk(tenant, url, data[start:], start).raise_for_status().json()["file"]


def naming(uri):
    return {"contents": [{"parts": [{"fileData": {"fileUri": uri}}, {"text": "What is it?"}]}]}


def lines_of(*requests):
    lines = (json.dumps({"key": str(n), "request": each}) for n, each in enumerate(requests))
    return "\n".join(lines).encode()


def make_cache(tenant, ttl="3600s", **fields):
    contents = [{"parts": [{"text": "word" * 7200}]}]
    body = {"model": f"models/{MODEL}", "contents": contents, "ttl": ttl} | fields
    return send(tenant, "POST", "cachedContents", body)


def make_batch(tenant, source, model=MODEL, operation="batchGenerateContent", **headers):
    """`source` is a file's name, or a list of requests."""
    config = {"fileName": source}
    if isinstance(source, list):
        config = {"requests": {"requests": [{"request": each} for each in source]}}
    body = {"batch": {"inputConfig": config}}
    return send(tenant, "POST", f"models/{model}:{operation}", body, **headers)


def charged(tenant, reply):
    """The receipt of a run, once its follow-up has told its cost."""

    def if_charged():
        receipt = tenant.receipt(reply)
        return receipt if receipt["costMicrousd"] is not None else None

    return eventually(if_charged, 30)


def ledger_agrees(gateway):
    return gateway.transact(verify_ledger, OPERATOR).mismatches == []
