"""A stand-in for Google's Gemini service, for tests, load tests and the demo.

It imports nothing else of this project: the gateway is checked against it, so the two must not
share a mistake.
"""
