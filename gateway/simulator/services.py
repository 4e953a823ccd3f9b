"""A service is a route other than a model's generation, counting and embedding methods."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gateway.simulator.exchange import Reply, Request
from gateway.simulator.messages import Settings

VERSION = r"(?P<version>v1|v1beta|v1alpha|v1beta1)"
# What follows the version in a Vertex path. An express key's path has none.
PLACE = r"(?P<place>projects/[^/]+/locations/[^/]+/)?"


class Visit(msgspec.Struct, frozen=True):
    """One call to a service, with the state that it may read and change."""

    request: Request
    path: re.Match[str]
    settings: Settings
    # What the script says that the model answers, if anything.
    text: str | None
    # What the caller has made, by resource name. Each key or account is a project of its own.
    project: dict[str, Any]
    # Every caller's unfinished uploads, by id: an upload's URL needs no key.
    uploads: dict[str, Any]


class Service(msgspec.Struct, frozen=True):
    method: str
    # A regular expression for the whole path.
    path: str
    answer: Callable[[Visit], Reply]
    needs_key: bool = True
