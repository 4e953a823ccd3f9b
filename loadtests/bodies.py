"""Seeded request bodies of about 1 KB, with the same text in Gemini's and OpenAI's formats."""

import json
import random

MODEL = "gemini-3.8-flash"
GENERATE_PATH = f"/v1beta/models/{MODEL}:generateContent"
MAX_OUTPUT_TOKENS = 512
SEED = 1
QUESTION_COUNT = 2000

# load.lua puts a request's own number here, so no content is ever sent twice.
SERIAL_MARKER = "<serial>"

INSTRUCTION = (
    "You answer questions for the customers of an online shop. Be brief and exact, "
    "quote the order's own details, and say so when you do not know."
)
VOCABULARY = (
    "order parcel refund invoice address courier warehouse payment card receipt discount "
    "voucher size colour jacket kettle lamp charger cable battery screen warranty repair "
    "return label customs weekend morning Monday Friday late early missing broken wrong "
    "twice again still never already arrived shipped charged cancelled changed promised "
    "expected opened ordered please when where why how could would the a my your this that "
    "and but because before after with without from for was is has not café Zürich"
)


def questions():
    generator = random.Random(SEED)
    words = VOCABULARY.split()
    for _ in range(QUESTION_COUNT):
        text = " ".join(generator.choices(words, k=generator.randint(90, 140)))
        yield f"Ticket {SERIAL_MARKER}: {text}?"


def gemini_body(question):
    return _encode(
        contents=[{"role": "user", "parts": [{"text": question}]}],
        systemInstruction={"parts": [{"text": INSTRUCTION}]},
        generationConfig={"maxOutputTokens": MAX_OUTPUT_TOKENS},
    )


def openai_body(question):
    messages = [{"role": "system", "content": INSTRUCTION}, {"role": "user", "content": question}]
    return _encode(model=MODEL, messages=messages, max_tokens=MAX_OUTPUT_TOKENS)


def _encode(**fields):
    return json.dumps(fields, ensure_ascii=False).encode()
