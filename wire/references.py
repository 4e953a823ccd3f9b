"""The names of what lives in a Google project: files, caches, stores and bucket objects."""

import re
from urllib.parse import unquote

MAX_NAME_LENGTH = 1024
_MAX_FOLDER_DEPTH = 16

_WEB_URL = re.compile(r"https?://(?P<host>[a-z0-9.-]+)(?:[/?#]|$)", re.IGNORECASE)
_GOOGLE_HOST = re.compile(r"(?:^|\.)(?:googleapis\.com|google\.com)\.?$", re.IGNORECASE)
_FILE_PATH = re.compile(r"/v1\w*/files/")
_FILE_URL = re.compile(r"https://generativelanguage\.googleapis\.com/v\w+/(files/[\w-]+)")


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


def is_public(reference: str) -> bool:
    """A web URL that Google would fetch as anybody, and not with the project's authority."""
    url = _WEB_URL.match(reference)
    return bool(url and not _GOOGLE_HOST.search(url["host"]) and not _FILE_PATH.search(reference))
