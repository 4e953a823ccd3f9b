"""Fields whose names say that they hold a credential. This is a tripwire, not a secret scanner."""

import re
from collections.abc import Iterator
from typing import Any

_CREDENTIAL = re.compile(
    r"(?:x(?:goog)?)?apikey(?:string)?|(?:proxy)?authorization|(?:set)?cookie|passw(?:or)?d"
    r"|(?:client|api)?secret|(?:private|secret|secretaccess)key|credentials"
    r"|(?:access|refresh|id|auth|api|bearer|session)token"
)
_SEPARATORS = str.maketrans("", "", "-_ ")
# A schema's fields are the names of parameters, and hold no values.
_SCHEMAS = frozenset({"functiondeclarations", "responseschema", "responsejsonschema"})


def find_credential_key(document: object) -> str | None:
    """The first such name, in lower case and without separators."""
    return next((_plain(name) for _, name in _credential_keys(document)), None)


def strip_credential_keys(document: object) -> None:
    for holder, name in list(_credential_keys(document)):
        del holder[name]


def _credential_keys(document: object) -> Iterator[tuple[dict[str, Any], str]]:
    pending = [document]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending.extend(node)
        elif isinstance(node, dict):
            for name, value in node.items():
                plain = _plain(name)
                if _CREDENTIAL.fullmatch(plain):
                    yield node, name
                elif plain not in _SCHEMAS:
                    pending.append(value)


def _plain(name: str) -> str:
    return name.translate(_SEPARATORS).lower()
