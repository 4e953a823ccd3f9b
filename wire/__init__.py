"""Formats, with no I/O."""
