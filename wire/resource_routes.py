"""The paths of files, caches, batches and the like. What goes upstream is a match's `target`."""

import re

from wire.references import PLACE
from wire.routes import MODEL_ID, Backend, Operation, Route

# Where a client sends an upload's chunks. It is ours, and Google has no such path.
CHUNK_PATH = "/upload/v1beta/sessions"

_ID = r"[\w-]{1,256}"
_MODEL = rf"models/(?P<model>{MODEL_ID})"
_IMAGE_MODEL = rf"models/(?=image|virtual-try-on)(?P<model>{MODEL_ID})"
_STORE = rf"(?P<name>fileSearchStores/{_ID})"
_FILE = rf"(?P<name>files/{_ID})"
_CACHE = rf"(?P<name>cachedContents/{_ID})"
_BATCH = rf"(?P<name>batches/{_ID})"
_JOB = rf"(?P<name>batchPredictionJobs/{_ID})"

# A method, a target and its operation.
_Rows = tuple[tuple[str, str, Operation], ...]

_CACHES: _Rows = (
    ("POST", "cachedContents", "createCache"),
    ("GET", "cachedContents", "listCaches"),
    ("GET", _CACHE, "getCache"),
    ("PATCH", _CACHE, "updateCache"),
    ("DELETE", _CACHE, "deleteCache"),
)
_MEDIA: _Rows = (
    ("POST", f"{_IMAGE_MODEL}:predict", "generateImages"),
    ("POST", f"{_MODEL}:predictLongRunning", "generateVideos"),
    ("GET", f"(?P<name>models/{MODEL_ID}/operations/{_ID})", "getOperation"),
)
_DOWNLOADS: _Rows = (
    ("GET", f"{_FILE}:download", "downloadFile"),
    ("GET", rf"{_STORE}/media/[\w=-]{{1,1024}}", "downloadStoreMedia"),
)
_UPLOADS: _Rows = (
    ("POST", "files", "startUpload"),
    ("POST", f"{_STORE}:uploadToFileSearchStore", "startStoreUpload"),
)
_DEVELOPER: _Rows = (
    *_CACHES,
    *_MEDIA,
    *_DOWNLOADS,
    ("GET", "files", "listFiles"),
    ("GET", _FILE, "getFile"),
    ("DELETE", _FILE, "deleteFile"),
    ("POST", f"{_MODEL}:batchGenerateContent", "batchGenerateContent"),
    ("POST", f"{_MODEL}:asyncBatchEmbedContent", "asyncBatchEmbedContent"),
    ("GET", "batches", "listBatches"),
    ("GET", _BATCH, "getBatch"),
    ("POST", f"{_BATCH}:cancel", "cancelBatch"),
    ("DELETE", _BATCH, "deleteBatch"),
    ("POST", "fileSearchStores", "createStore"),
    ("POST", f"{_STORE}:importFile", "importFile"),
    ("GET", "fileSearchStores", "readStore"),
    ("GET", f"{_STORE}(?:/documents|/(?:documents|(?:upload/)?operations)/{_ID})?", "readStore"),
    ("DELETE", _STORE, "deleteStore"),
    ("DELETE", f"{_STORE}/documents/{_ID}", "deleteDocument"),
)
_VERTEX_MODELS: _Rows = (
    *_MEDIA,
    ("POST", f"{_MODEL}:fetchPredictOperation", "getOperation"),
    ("POST", f"{_MODEL}:computeTokens", "computeTokens"),
)
_VERTEX: _Rows = (
    *_CACHES,
    ("POST", "batchPredictionJobs", "createBatchJob"),
    ("GET", f"batchPredictionJobs|{_JOB}", "manageBatchJob"),
    ("POST", f"{_JOB}:cancel", "manageBatchJob"),
    ("DELETE", _JOB, "deleteBatchJob"),
)

_DEVELOPER_VERSION = "/(?P<version>v1|v1beta|v1alpha)/"
_VERTEX_VERSION = f"/(?P<version>v1|v1beta1)/(?:{PLACE})?"
_PREFIXES: tuple[tuple[Backend, str, _Rows], ...] = (
    ("developer", _DEVELOPER_VERSION, _DEVELOPER),
    ("developer", f"/upload{_DEVELOPER_VERSION}", _UPLOADS),
    ("developer", f"/download{_DEVELOPER_VERSION}", _DOWNLOADS),
    ("vertex", _VERTEX_VERSION, _VERTEX),
    ("vertex", f"{_VERTEX_VERSION}publishers/google/", _VERTEX_MODELS),
)
# Compiled by `re` when first used, so that a command which serves nothing pays nothing.
_PATHS = tuple(
    (method, f"{prefix}(?P<target>{target})", backend, operation)
    for backend, prefix, rows in _PREFIXES
    for method, target, operation in rows
)


def parse_resource_route(method: str, path: str) -> Route | None:
    if path == CHUNK_PATH and method in ("POST", "PUT"):
        return Route("developer", "v1beta", "uploadChunk", "")
    for wanted, pattern, backend, operation in _PATHS:
        if wanted == method and (found := re.fullmatch(pattern, path, re.ASCII)):
            parts = found.groupdict("")
            model, name = parts.get("model", ""), parts.get("name", "")
            return Route(backend, parts["version"], operation, model, name, parts["target"])
    return None
