"""The Files API, and the resumable upload that search stores use too."""

import secrets
import time
from collections.abc import Callable

import msgspec

from gateway.simulator import protojson, storage
from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.protojson import Message, child, field
from gateway.simulator.services import VERSION, Service, Visit

LIFETIME_SECONDS = 48 * 3600
# Of a larger file only the size is remembered.
MAX_KEPT_BYTES = 64 * 2**20
MAX_ID_LENGTH = 40
_HOME = "https://generativelanguage.googleapis.com"
_NAME = r"(?P<name>files/[^/:]+)"


class File(storage.Resource):
    data: bytes = b""


class Upload(msgspec.Struct):
    declared_bytes: int
    # Given the data and its size, it makes what the upload was for and returns the last reply.
    finish: Callable[[bytes, int], Message]
    size_bytes: int = 0
    data: bytearray = msgspec.field(default_factory=bytearray)


def make_file(
    project: dict[str, storage.Resource], name: str, data: bytes, size_bytes: int, **fields: str
) -> Message:
    now = time.time()
    document: Message = {
        "name": name,
        "sizeBytes": str(size_bytes),
        "createTime": storage.timestamp(now),
        "expirationTime": storage.timestamp(now + LIFETIME_SECONDS),
        "uri": f"{_HOME}/v1beta/{name}",
        "state": "ACTIVE",
        **fields,
    }
    if fields["source"] == "GENERATED":
        document["downloadUri"] = f"{_HOME}/download/v1beta/{name}:download?alt=media"
    storage.keep(project, name, File(document, now + LIFETIME_SECONDS, data))
    return document


def start_upload(visit: Visit, finish: Callable[[bytes, int], Message]) -> Reply:
    request = visit.request
    declared = request.header(b"x-goog-upload-header-content-length")
    if request.header(b"x-goog-upload-command") != "start" or not declared.isdecimal():
        raise invalid("A resumable upload starts with its command and its length.")
    upload_id = secrets.token_urlsafe(24)
    visit.uploads[upload_id] = Upload(int(declared), finish)
    # Google's URL has the path of the start. A path of its own keeps the two routes apart here.
    host, port = request.server
    url = f"http://{host}:{port}/upload/resumable?upload_id={upload_id}&upload_protocol=resumable"
    return Reply(200, {"x-goog-upload-status": "active", "x-goog-upload-url": url})


def _start(visit: Visit) -> Reply:
    asked = child(protojson.decode(visit.request.body), "file")
    name = field(asked, "name", str) or storage.new_name("files")
    if name in visit.project:
        raise GoogleError(409, f"{name} already exists.", status="ALREADY_EXISTS")
    fields = {
        "displayName": field(asked, "displayName", str) or "",
        "mimeType": visit.request.header(b"x-goog-upload-header-content-type"),
        "source": "UPLOADED",
    }
    return start_upload(
        visit, lambda data, size: {"file": make_file(visit.project, name, data, size, **fields)}
    )


def _take_chunk(visit: Visit) -> Reply:
    request, upload_id = visit.request, visit.request.parameter("upload_id")
    upload: Upload | None = visit.uploads.get(upload_id)
    commands = {each.strip() for each in request.header(b"x-goog-upload-command").split(",")}
    if upload is None:
        return Reply(404, {"x-goog-upload-status": "final"}, [b"No such upload."])
    if "upload" in commands:
        if request.header(b"x-goog-upload-offset") != str(upload.size_bytes):
            return Reply(400, {"x-goog-upload-status": "active"}, [b"The offset is wrong."])
        upload.size_bytes += int(request.header(b"content-length") or len(request.body))
        if upload.declared_bytes <= MAX_KEPT_BYTES:
            upload.data += request.body
    if commands.isdisjoint(("finalize", "cancel")):
        received = {"x-goog-upload-size-received": str(upload.size_bytes)}
        return Reply(200, {"x-goog-upload-status": "active", **received})
    del visit.uploads[upload_id]
    if "cancel" in commands:
        return Reply(200, {"x-goog-upload-status": "cancelled"})
    if upload.size_bytes != upload.declared_bytes:
        return Reply(400, {"x-goog-upload-status": "final"}, [b"The size is not as declared."])
    reply = json_reply(upload.finish(bytes(upload.data), upload.size_bytes))
    reply.headers["x-goog-upload-status"] = "final"
    return reply


def _get(visit: Visit) -> Reply:
    """Google's own name for a batch's results is too long for this, though not for a download."""
    if len(visit.path["name"].removeprefix("files/")) > MAX_ID_LENGTH:
        raise invalid(f"A file's id cannot be more than {MAX_ID_LENGTH} characters.")
    return storage.get(visit)


def _redirect(visit: Visit) -> Reply:
    return Reply(302, {"location": f"/download{visit.request.path}?{visit.request.query}"})


def _download(visit: Visit) -> Reply:
    file = storage.find(visit, visit.path["name"], File)
    if file.document["source"] != "GENERATED" or visit.request.parameter("alt") != "media":
        raise invalid("Only generated files can be downloaded, with alt=media.")
    return Reply(200, {"content-type": file.document["mimeType"]}, [file.data])


SERVICES = (
    Service("POST", f"/upload/{VERSION}/files", _start),
    Service("POST", "/upload/resumable", _take_chunk, needs_key=False),
    Service("GET", f"/{VERSION}/(?P<collection>files)", storage.list_page),
    Service("GET", f"/{VERSION}/{_NAME}", _get),
    Service("DELETE", f"/{VERSION}/{_NAME}", storage.delete),
    Service("GET", f"/{VERSION}/{_NAME}:download", _redirect),
    Service("GET", f"/download/{VERSION}/{_NAME}:download", _download),
)
