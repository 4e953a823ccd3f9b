"""Imagen, Veo and `computeTokens`: replies of the right shape, with no work behind them."""

import base64

from gateway.simulator import protojson, storage
from gateway.simulator.errors import invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.files import make_file
from gateway.simulator.protojson import Message, child, field, integer, repeated
from gateway.simulator.services import PLACE, VERSION, Service, Visit

VIDEO = b"No model made this video."
_IMAGE = base64.b64encode(b"No model made this image.").decode()
_MODELS = f"/{VERSION}/{PLACE}(?P<publisher>publishers/google/)?"


def _generate_images(visit: Visit) -> Reply:
    """A prompt with the word `unsafe` loses its first image to the filter."""
    body = protojson.decode(visit.request.body)
    count = integer(child(body, "parameters"), "sampleCount") or 4
    if not 0 < count <= 4:
        raise invalid("sampleCount must be between 1 and 4.")
    predictions = [{"bytesBase64Encoded": _IMAGE, "mimeType": "image/png"}] * count
    if any("unsafe" in str(each.get("prompt")) for each in repeated(body, "instances", dict)):
        predictions[0] = {"raiFilteredReason": "The image was filtered out."}
    return json_reply({"predictions": predictions})


def _generate_video(visit: Visit) -> Reply:
    path = visit.path
    name = storage.new_name(f"{path['model']}/operations")
    full_name = f"{path['place'] or ''}{path['publisher'] or ''}{name}"
    response: Message = {"videos": [{"bytesBase64Encoded": base64.b64encode(VIDEO).decode()}]}
    if not path["publisher"]:
        kind = {"mimeType": "video/mp4", "source": "GENERATED"}
        file = make_file(visit.project, storage.new_name("files"), VIDEO, len(VIDEO), **kind)
        samples = [{"video": {"uri": f"{file['uri']}:download?alt=media"}}]
        response = {"generateVideoResponse": {"generatedSamples": samples}}
    done = {"name": full_name, "done": True, "response": response}
    storage.keep(visit.project, name, storage.Resource(done))
    return json_reply({"name": full_name})


def _fetch_operation(visit: Visit) -> Reply:
    name = field(protojson.decode(visit.request.body), "operationName", str) or ""
    operation = storage.find(visit, name.rpartition("publishers/google/")[2], storage.Resource)
    return json_reply(operation.document)


def _compute_tokens(visit: Visit) -> Reply:
    """A token for each word."""
    contents = repeated(protojson.decode(visit.request.body), "contents", dict)
    texts = (
        field(part, "text", str) for each in contents for part in repeated(each, "parts", dict)
    )
    words = [
        base64.b64encode(word.encode()).decode() for text in texts for word in (text or "").split()
    ]
    ids = list(map(str, range(len(words))))
    return json_reply({"tokensInfo": [{"role": "user", "tokens": words, "tokenIds": ids}]})


SERVICES = (
    Service("POST", f"{_MODELS}models/[^/:]+:computeTokens", _compute_tokens),
    Service("POST", f"{_MODELS}models/imagen[^/:]*:predict", _generate_images),
    Service("POST", f"{_MODELS}(?P<model>models/veo[^/:]*):predictLongRunning", _generate_video),
    Service("POST", f"{_MODELS}models/veo[^/:]*:fetchPredictOperation", _fetch_operation),
    Service("GET", f"/{VERSION}/(?P<name>models/[^/]+/operations/[^/]+)", storage.get),
)
