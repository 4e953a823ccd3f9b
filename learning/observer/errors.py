"""The observer's failures. They are logged, and are never raised into the application."""

import logging

logger = logging.getLogger("dharma.observer")


class ObserverError(Exception):
    """A foreseen failure. Its message holds no token and no content."""


def describe(error: BaseException) -> str:
    """A foreign error's message can quote a header or a prompt, so only its type is shown."""
    return str(error) if isinstance(error, ObserverError) else type(error).__name__
