"""The process, and all that speaks HTTP."""

__version__ = "0.3.0"
