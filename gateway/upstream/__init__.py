"""Reaching Google: URLs, credentials, retries and the client."""
