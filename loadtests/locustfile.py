"""Chats of a few turns, unary and streamed, against the gateway at --host."""

import json
import os
import random
import time
import uuid

from locust import HttpUser, between, events, task
from requests import RequestException

KEY_VARIABLE = "DHARMA_GATEWAY_KEY"
MAX_OUTPUT_TOKENS = 1024
REPLY_SECONDS = 120
INSTRUCTION = "You answer questions for the customers of an online shop. Be brief."
OPENINGS = (
    "Order {number} was due on Monday and has not arrived. What can I do?",
    "I was charged twice for order {number}. How do I get a refund?",
    "The kettle in order {number} came with a cracked lid. Can I exchange it?",
)
FOLLOW_UPS = (
    "How long will that take?",
    "What do you need from me?",
    "Will it cost me anything?",
    "Please sum that up in one sentence.",
)


class BadReplyError(Exception):
    pass


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--model", default="gemini-3.8-flash", help="The model to call")


@events.init.add_listener
def require_key(**_):
    if not os.environ.get(KEY_VARIABLE, "").strip():
        raise SystemExit(f"Set {KEY_VARIABLE} to a gateway key.")


class ChatUser(HttpUser):
    wait_time = between(0.5, 2)

    def on_start(self):
        self.client.headers["x-goog-api-key"] = os.environ[KEY_VARIABLE].strip()

    @task
    def unary_chat(self):
        self.chat("generateContent", read_unary)

    @task(2)
    def streamed_chat(self):
        self.chat("streamGenerateContent?alt=sse", read_stream)

    def chat(self, method, read):
        session_id = str(uuid.uuid4())
        opening = random.choice(OPENINGS).format(number=random.randrange(10**9))
        contents = []
        for question in [opening, *random.sample(FOLLOW_UPS, k=random.randint(1, 3))]:
            if contents:
                self.wait()
            contents.append({"role": "user", "parts": [{"text": question}]})
            parts = self.ask(method, read, contents, session_id)
            if not parts:
                return
            # Parts go back whole, since Gemini wants its thought signatures returned.
            contents.append({"role": "model", "parts": parts})

    def ask(self, method, read, contents, session_id):
        """Return the answer's parts, or None after recording a failure."""
        started = time.perf_counter()
        with self.client.post(
            f"/v1beta/models/{self.environment.parsed_options.model}:{method}",
            name=method,
            headers={"x-dharma-session-id": session_id},
            json={
                "contents": contents,
                "systemInstruction": {"parts": [{"text": INSTRUCTION}]},
                "generationConfig": {"maxOutputTokens": MAX_OUTPUT_TOKENS},
            },
            timeout=REPLY_SECONDS,
            stream=True,
            catch_response=True,
        ) as response:
            try:
                if response.status_code != 200:
                    raise BadReplyError(response.error or f"HTTP {response.status_code}")
                return answer_parts(read(response))
            except (BadReplyError, RequestException, ValueError) as error:
                response.failure(str(error))
                return None
            finally:
                # Locust would stop its clock at the headers.
                response.request_meta["response_time"] = (time.perf_counter() - started) * 1000


def read_unary(response):
    return [response.json()]


def read_stream(response):
    lines = response.content.splitlines()
    return [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data:")]


def answer_parts(chunks):
    candidates = [candidate for chunk in chunks for candidate in chunk.get("candidates", [])]
    if not any("finishReason" in candidate for candidate in candidates):
        raise BadReplyError("The reply ended without a finishReason")
    return [part for each in candidates for part in each.get("content", {}).get("parts", [])]
