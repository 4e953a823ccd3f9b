"""The names of what lives in a Google project: files, caches, voices, buckets and so on."""

import re
from urllib.parse import unquote

MAX_NAME_LENGTH = 1024
MAX_REFERENCES = 5_000
_MAX_FOLDER_DEPTH = 16
# What Vertex puts before a name or a path. We call it the name's place.
PLACE = r"projects/[\w.:-]{1,128}/locations/[\w-]{1,64}/"

# The fields, in any dialect, whose strings name something in the project. Compare `folded` names.
REFERRING_FIELDS = frozenset(
    {
        *("cachedcontent", "filesearchstorenames", "fileuri", "kmskeyname"),
        *("gcsuri", "outputuriprefix", "storageuri"),
        *("datastore", "datastores", "engine", "ragcorpora", "ragcorpus"),
        # Model Armor's.
        *("prompttemplatename", "responsetemplatename"),
        # Vertex sends what these unlock to whichever API the call names for grounding.
        *("apikeysecret", "apikeysecretversion", "credentialsecret", "serviceaccount"),
    }
)
# These name a voice that the project stores, or else one that is open to all.
VOICE_FIELDS = frozenset({"voice", "voicename"})

_STORED_VOICE_PREFIXES = ("voice_", "voices/", "projects/")
_WEB_URL = re.compile(r"https?://(?P<host>[a-z0-9.-]+)(?::[0-9]+)?(?:[/?#]|$)", re.IGNORECASE)
_GOOGLE_HOST = re.compile(r"(?:^|\.)(?:googleapis\.com|google\.com)\.?$", re.IGNORECASE)
_FILE_PATH = re.compile(r"/v1\w*/files/")
_FILE_URL = re.compile(
    r"(?i:https?://(?P<host>[a-z0-9.-]+))(?::[0-9]+)?(?:/download)?/v1\w*/(?P<name>files/[\w-]+)"
    r"(?::download)?(?:\?alt=media)?"
)
_FILES_HOST = "generativelanguage.googleapis.com"
_PLACE = re.compile(PLACE)


def folded(field: str) -> str:
    """A field's name without case or underscores, since Google takes two spellings."""
    return field.replace("_", "").lower()


def referenced_name(field: str, value: str) -> str | None:
    """What a referring or voice field names in the project. None if anybody may use it."""
    if field not in VOICE_FIELDS:
        return None if is_public(value) else resource_name(value)
    # Google's own voices are plain names, and a `voicekey_` is its holder's own secret.
    if not value.strip().lower().startswith(_STORED_VOICE_PREFIXES):
        return None
    return resource_name(value if "/" in value else f"voices/{value}")


def resource_name(reference: str) -> str:
    """One name for a file, whether it is given by name or by URL."""
    if len(reference) > MAX_NAME_LENGTH:
        # This much shows that it cannot be on record, and a batch's references are kept.
        return reference[: MAX_NAME_LENGTH + 1]
    file = _FILE_URL.fullmatch(reference)
    # On Google's other hosts the same path could be an object in a bucket.
    if file and (file["host"].lower() == _FILES_HOST or not _GOOGLE_HOST.search(file["host"])):
        return file["name"]
    return reference


def held_name(name: str) -> tuple[str, str]:
    """A name's place, and the rest of it. Both are empty for a name that cannot be on record."""
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        return "", ""
    place = _PLACE.match(name)
    return (place[0], name[place.end() :]) if place else ("", name)


def kind_of(name: str) -> str:
    """The collection that a resource is in."""
    return name.rpartition("/")[0].rpartition("/")[2]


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
