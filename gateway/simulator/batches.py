"""Batches. One ends when it is looked at after `batch_seconds`; a Vertex job is only stored."""

import codecs
import time

import msgspec

from gateway.simulator import catalog, methods, protojson, storage
from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.files import File, make_file
from gateway.simulator.protojson import Message, child, field, repeated
from gateway.simulator.routes import Route
from gateway.simulator.services import PLACE, VERSION, Service, Visit

ID_LENGTH = 36

_CREATE = (
    f"/{VERSION}/models/(?P<model>[^/:]+):(?P<method>batchGenerateContent|asyncBatchEmbedContent)"
)
_ONE = f"/{VERSION}/(?P<name>batches/[^/:]+)"
_JOBS = f"/{VERSION}/{PLACE}(?P<collection>batchPredictionJobs)"
_JOB = f"/{VERSION}/{PLACE}(?P<name>batchPredictionJobs/[^/:]+)"


class _Batch(storage.Resource, kw_only=True):
    """Its document is the metadata of its operation."""

    route: Route
    items: list[Message]
    from_file: bool
    created_at: float

    def describe(self, visit: Visit) -> Message:
        due = time.time() >= self.created_at + visit.settings.batch_seconds
        if due and "endTime" not in self.document:
            self._run(visit)
        return self.operation()

    def operation(self) -> Message:
        operation = {"name": self.document["name"], "metadata": self.document}
        if "endTime" in self.document:
            operation |= {"done": True, "response": self.document.get("output", {})}
        return operation

    def end(self, state: str, **more: object) -> None:
        if "endTime" not in self.document:
            self.document |= {"state": state, "endTime": storage.timestamp(time.time()), **more}

    def _run(self, visit: Visit) -> None:
        results = [self._answer(visit, item) for item in self.items]
        output: Message = {"inlinedResponses": {"inlinedResponses": results}}
        if self.from_file:
            name = f"files/batch-{self.document['name'].partition('/')[2]}"
            data = msgspec.json.Encoder().encode_lines(results)
            kind = {"mimeType": "application/jsonl", "source": "GENERATED"}
            make_file(visit.project, name, data, len(data), **kind)
            output = {"responsesFile": name}
        answered = sum("response" in result for result in results)
        counts = {"requestCount": str(len(results)), "successfulRequestCount": str(answered)}
        self.end("BATCH_STATE_SUCCEEDED", output=output, batchStats=counts)

    def _answer(self, visit: Visit, item: Message) -> Message:
        labels = {name: item[name] for name in ("key", "metadata") if name in item}
        body = msgspec.json.encode(item.get("request", item))
        request = msgspec.structs.replace(visit.request, body=body, headers={}, query="")
        try:
            reply = methods.answer(request, self.route, visit.settings)
        except GoogleError as error:
            return labels | {"error": {"code": 3, "message": str(error)}}
        return labels | {"response": protojson.decode(reply.chunks[0])}


def _create(visit: Visit) -> Reply:
    path, asked = visit.path, child(protojson.decode(visit.request.body), "batch")
    method = "generateContent" if path["method"] == "batchGenerateContent" else "embedContent"
    route = Route(False, "v1beta", path["model"], method)
    catalog.find_model(route)
    source = child(asked, "inputConfig")
    if file_name := field(source, "fileName", str):
        lines = storage.find(visit, file_name, File).data.removeprefix(codecs.BOM_UTF8).splitlines()
        items = [protojson.decode(line) for line in lines if line.strip()]
    else:
        items = repeated(child(source, "requests"), "requests", dict)
    if not items:
        raise invalid("A batch needs at least one request.")
    name, now = storage.new_name("batches", ID_LENGTH), time.time()
    metadata: Message = {
        "name": name,
        "model": f"models/{route.model}",
        "displayName": field(asked, "displayName", str) or "",
        "createTime": storage.timestamp(now),
        "state": "BATCH_STATE_PENDING",
    }
    batch = _Batch(metadata, route=route, items=items, from_file=bool(file_name), created_at=now)
    storage.keep(visit.project, name, batch)
    return json_reply(batch.operation())


def _cancel(visit: Visit) -> Reply:
    storage.find(visit, visit.path["name"], _Batch).end("BATCH_STATE_CANCELLED")
    return json_reply({})


SERVICES = (
    Service("POST", _CREATE, _create),
    Service("GET", f"/{VERSION}/(?P<collection>batches)", storage.list_page),
    Service("GET", _ONE, storage.get),
    Service("DELETE", _ONE, storage.delete),
    Service("POST", f"{_ONE}:cancel", _cancel),
    Service("POST", _JOBS, storage.create),
    Service("GET", _JOBS, storage.list_page),
    Service("GET", _JOB, storage.get),
    Service("POST", f"{_JOB}:cancel", storage.get),
    Service("DELETE", _JOB, storage.delete),
)
