"""The three embedding methods. A vector has unit length and depends only on the content."""

import hashlib
import math

import msgspec

from gateway.simulator.catalog import Model
from gateway.simulator.errors import invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.messages import Tokens
from gateway.simulator.prompts import Turn, count_turns, read_turn, token_details
from gateway.simulator.protojson import Message, check_names, child, field, integer, repeated
from gateway.simulator.routes import Route

MAX_BATCH = 100
MAX_DIMENSIONS = 3072
_FIELDS = ("model", "content", "taskType", "title", "outputDimensionality", "embedContentConfig")


def embed(body: Message, route: Route, model: Model) -> Reply:
    if route.method == "predict":
        document, turns = _predict(body)
    elif route.method == "batchEmbedContents":
        document, turns = _embed_batch(body)
    else:
        embedding, turn = _embed_one(body, (*_FIELDS, "autoTruncate") if route.vertex else _FIELDS)
        document, turns = {"embedding": embedding}, [turn]
    tokens = count_turns(turns)
    total = sum(tokens.values())
    if model.reports_usage and route.method != "predict":
        details = "promptTokensDetails" if route.vertex else "promptTokenDetails"
        document["usageMetadata"] = {"promptTokenCount": total, details: token_details(tokens)}
    reply = json_reply(document)
    reply.model, reply.tokens = model.version, Tokens(prompt=total)
    return reply


def _embed_one(request: Message, known: tuple[str, ...] = _FIELDS) -> tuple[Message, Turn]:
    check_names(request, known)
    turn = read_turn(child(request, "content"), "content")
    return {"values": _vector(turn, child(request, "embedContentConfig") or request)}, turn


def _embed_batch(body: Message) -> tuple[Message, list[Turn]]:
    check_names(body, ("model", "requests"))
    requests = repeated(body, "requests", dict)
    where = "* BatchEmbedContentsRequest.requests"
    if not requests:
        raise invalid(f"{where}: requests is not specified\n")
    if len(requests) > MAX_BATCH:
        raise invalid(f"{where}: at most {MAX_BATCH} requests can be in one batch\n")
    embeddings, turns = zip(*map(_embed_one, requests), strict=True)
    return {"embeddings": embeddings}, list(turns)


def _predict(body: Message) -> tuple[Message, list[Turn]]:
    check_names(body, ("instances", "parameters", "labels"))
    texts = [field(each, "content", str) or "" for each in repeated(body, "instances", dict)]
    if not texts or not all(texts):
        raise invalid("Each request needs instances, and each instance needs content.")
    turns = [Turn("user", [{"text": text}]) for text in texts]
    predictions = []
    for turn in turns:
        statistics = {"token_count": count_turns([turn])["TEXT"], "truncated": False}
        values = _vector(turn, child(body, "parameters"))
        predictions.append({"embeddings": {"statistics": statistics, "values": values}})
    metadata = {"billableCharacterCount": sum(map(len, texts))}
    return {"predictions": predictions, "metadata": metadata}, turns


def _vector(turn: Turn, options: Message) -> list[float]:
    dimensions = integer(options, "outputDimensionality") or MAX_DIMENSIONS
    if not 0 < dimensions <= MAX_DIMENSIONS:
        raise invalid(f"output_dimensionality must be between 1 and {MAX_DIMENSIONS}.")
    noise = hashlib.shake_128(msgspec.json.encode(turn.parts)).digest(dimensions)
    length = math.hypot(*(byte - 127.5 for byte in noise))
    values = {byte: round((byte - 127.5) / length, 8) for byte in set(noise)}
    return [values[byte] for byte in noise]
