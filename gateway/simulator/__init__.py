"""A stand-in for Google's Gemini service, for tests, load tests and the demo.

Start reading at `app.py`. The gateway is checked against the simulator, so the two must not share
a mistake: it reads Gemini's requests, counts tokens and frames replies with code of its own. It
does use `wire` to translate OpenAI and Interactions requests into Gemini's format.
"""
