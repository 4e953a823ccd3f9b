"""What a request points at inside the Google project that serves it: files, caches and stores."""

import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

MAX_NAME_LENGTH = 1024
_MAX_FOLDER_DEPTH = 16

# Field names with case and underscores folded away, since Google takes two spellings.
_REFERRING = frozenset(
    {
        "apikeysecretversion",
        "cachedcontent",
        "datastore",
        "engine",
        "filesearchstorenames",
        "fileuri",
        "gcsuri",
        "outputuriprefix",
        "ragcorpora",
        "ragcorpus",
    }
)
# What is inside these is the application's own data, and means nothing to Google.
_FREE_FORM = frozenset(
    {
        "args",
        "functiondeclarations",
        "labels",
        "partmetadata",
        "response",
        "responsejsonschema",
        "responseschema",
    }
)
# A body without one of these, or an escaped letter, cannot hold a referring field.
_TRACES = (
    *(b"Uri", b"_uri", b"cachedC", b"cached_c", b"retrieval", b"ileSearch", b"ile_search"),
    *(b"ecretVersion", b"ecret_version", b"\\u004", b"\\u005", b"\\u006", b"\\u007"),
)

_WEB_URL = re.compile(r"https?://(?P<host>[a-z0-9.-]+)(?:[/?#]|$)", re.IGNORECASE)
_GOOGLE_HOST = re.compile(r"(?:^|\.)(?:googleapis\.com|google\.com)\.?$", re.IGNORECASE)
_FILE_URL = re.compile(r"https://generativelanguage\.googleapis\.com/v\w+/(files/[\w-]+)")


def find_references(body: bytes) -> set[str]:
    """The project's resources that a valid JSON body names. Public web URLs are not among them."""
    if not any(trace in body for trace in _TRACES):
        return set()
    # Pairs, so that a repeated field cannot hide a value from us and show it to Google.
    document = json.loads(body, object_pairs_hook=tuple, parse_int=float)
    return {resource_name(value) for value in _values(document) if value and not _is_public(value)}


def resource_name(reference: str) -> str:
    """One name for a file, whether it is given by name or by URL."""
    file = _FILE_URL.fullmatch(reference)
    return file[1] if file else reference


def covering_names(name: str) -> list[str]:
    """The names whose owner would own `name`, most specific first."""
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        return []
    if not name.startswith("gs://") or ".." in unquote(name).split("/"):
        return [name]
    folders = name.removeprefix("gs://").split("/")[:-1][:_MAX_FOLDER_DEPTH]
    return [name, *(f"gs://{'/'.join(folders[:end])}/" for end in range(len(folders), 0, -1))]


def _values(node: object, *, referring: bool = False) -> Iterator[str]:
    if isinstance(node, str) and referring:
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _values(item, referring=referring)
    elif isinstance(node, tuple):
        for key, value in node:
            field = key.replace("_", "").lower()
            if field not in _FREE_FORM:
                yield from _values(value, referring=field in _REFERRING)


def _is_public(reference: str) -> bool:
    # Google reads its own hosts with the project's authority.
    url = _WEB_URL.match(reference)
    return url is not None and not _GOOGLE_HOST.search(url["host"])
