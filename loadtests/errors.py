"""The errors that a load test reports without a traceback."""

import click


class LoadTestError(click.ClickException):
    """A tool is missing, or a server did not do what the test needs of it."""


class ExposedError(click.ClickException):
    """A server listens beyond loopback. No script goes on after this."""
