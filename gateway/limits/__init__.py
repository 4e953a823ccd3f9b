"""Limits on each key and rests for credentials, in one process or shared through Redis."""
