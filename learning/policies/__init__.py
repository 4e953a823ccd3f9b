"""Consent, evaluation contracts and learning policies."""
