"""A client for the simulator's control API."""

from collections.abc import Mapping
from typing import Self

import httpx
import msgspec

from gateway.simulator.messages import (
    CONTROL_PREFIX,
    TOKEN_PATH,
    Answer,
    Call,
    Fault,
    FaultName,
    Script,
    Settings,
    Step,
    Tally,
    Tokens,
    Verbatim,
)

__all__ = ["Answer", "Call", "Fault", "SimulatorControl", "Step", "Tally", "Tokens", "Verbatim"]


class SimulatorControl:
    """Tells a running simulator how to behave, and asks what it has seen."""

    def __init__(self, base_url: str) -> None:
        self.base_url = base_url.rstrip("/")
        self.token_url = self.base_url + TOKEN_PATH
        self._client = httpx.Client(
            base_url=self.base_url + CONTROL_PREFIX, timeout=30, trust_env=False
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def script(self, *steps: Step, key: str | None = None) -> None:
        """Queue steps, one for each coming call that has a valid credential.

        With `key`, only calls with that API key or service-account email take them.
        """
        self._request("POST", "script", Script(list(steps), key))

    def script_token_exchange(self, *steps: Step) -> None:
        """Queue steps for the OAuth endpoint."""
        self.script(*steps, key=TOKEN_PATH)

    def configure(self, **changes: float | Mapping[FaultName, float]) -> Settings:
        """Change the named fields of `Settings`, keep the others, and return them all."""
        return msgspec.json.decode(self._request("PATCH", "settings", changes), type=Settings)

    def calls(self) -> list[Call]:
        """The most recent calls and token exchanges, oldest first."""
        return msgspec.json.decode(self._request("GET", "calls"), type=list[Call])

    def tally(self) -> Tally:
        return msgspec.json.decode(self._request("GET", "tally"), type=Tally)

    def reset(self) -> None:
        """Forget scripts, settings, calls and totals. Access tokens stay valid."""
        self._request("POST", "reset")

    def _request(self, method: str, path: str, message: object = None) -> bytes:
        content = None if message is None else msgspec.json.encode(message)
        response = self._client.request(method, path, content=content)
        if response.status_code == httpx.codes.BAD_REQUEST:
            raise ValueError(response.json()["error"]["message"])
        return response.raise_for_status().content
