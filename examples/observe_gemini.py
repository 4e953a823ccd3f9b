"""Call Gemini directly, with the endpoint's signed skill, and report the call to the gateway.

    python examples/observe_gemini.py "What is the capital of France?"

docs/observer.md says where each of the variables comes from.
"""

import os
import sys

from google import genai

from learning.observer import ObservedClient, Observer


def main(question: str) -> int:
    observer = Observer(
        base_url=os.environ["DHARMA_URL"],
        organization_id=os.environ["DHARMA_ORGANIZATION_ID"],
        policy_id=os.environ["DHARMA_POLICY_ID"],
        endpoint_id=os.environ["DHARMA_ENDPOINT_ID"],
        token=os.environ["DHARMA_TOKEN"],
        trusted_keys=os.environ["DHARMA_TRUSTED_KEYS"],
        outbox=os.environ.get("DHARMA_OUTBOX", "~/.local/state/dharma-outbox"),
        timeout_seconds=float(os.environ.get("DHARMA_PIN_SECONDS", "0.25")),
    )
    with observer, ObservedClient(observer) as http:
        # The Developer API's v1 refuses system instructions.
        options = genai.types.HttpOptions(httpx_client=http, api_version="v1beta")
        gemini = genai.Client(api_key=os.environ["GEMINI_API_KEY"], http_options=options)
        answer = gemini.models.generate_content(
            model="gemini-3.8-flash",
            contents=question,
            config={"system_instruction": "Answer in one sentence."},
        )
        print(answer.text)

        # A server would do this every few seconds, away from its requests.
        report = observer.flush()
    print(report, file=sys.stderr)
    return 1 if report.error or report.refused else 0


if __name__ == "__main__":
    sys.exit(main(" ".join(sys.argv[1:]) or "Hello"))
