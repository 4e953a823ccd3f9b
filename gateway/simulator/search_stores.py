"""File search stores and their documents. Nothing is indexed or searched."""

from gateway.simulator import protojson, storage
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.files import File, start_upload
from gateway.simulator.protojson import Message, field
from gateway.simulator.services import VERSION, Service, Visit

_STORE = "fileSearchStores/[^/:]+"


def _add_document(visit: Visit, operations: str) -> Message:
    store = visit.path["store"]
    storage.find(visit, store, storage.Resource)
    name, operation = (storage.new_name(f"{store}/{each}") for each in ("documents", operations))
    done = {"name": operation, "done": True, "response": {"parent": store, "documentName": name}}
    storage.keep(visit.project, name, storage.Resource({"name": name, "state": "STATE_ACTIVE"}))
    storage.keep(visit.project, operation, storage.Resource(done))
    return done


def _import_file(visit: Visit) -> Reply:
    storage.find(visit, field(protojson.decode(visit.request.body), "fileName", str) or "", File)
    return json_reply(_add_document(visit, "operations"))


def _upload(visit: Visit) -> Reply:
    return start_upload(visit, lambda _data, _size: _add_document(visit, "upload/operations"))


SERVICES = (
    Service("POST", f"/{VERSION}/(?P<collection>fileSearchStores)", storage.create),
    Service("POST", f"/{VERSION}/(?P<store>{_STORE}):importFile", _import_file),
    Service("POST", f"/upload/{VERSION}/(?P<store>{_STORE}):uploadToFileSearchStore", _upload),
    Service(
        "GET", f"/{VERSION}/(?P<collection>fileSearchStores|{_STORE}/documents)", storage.list_page
    ),
    Service("GET", f"/{VERSION}/(?P<name>{_STORE}(?:/.+)?)", storage.get),
    Service("DELETE", f"/{VERSION}/(?P<name>{_STORE}(?:/documents/[^/]+)?)", storage.delete),
)
