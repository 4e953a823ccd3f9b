"""The least that a relay can cost on the gateway's libraries: no keys, records or parsing."""

import sys

import uvicorn

from gateway.process.child import relax_collector, run_until_stopped
from gateway.process.chores import Chore, doing
from gateway.process.scheduling import STAY_SECONDS, Pairing
from gateway.proxy.allowance import UNCOUNTED_BYTES
from gateway.upstream.client import THREAD_NAME, UpstreamClient
from loadtests.server import HOST
from loadtests.simulator_process import PROVIDER_KEY

_HEADERS = {"content-type": "application/json", "x-goog-api-key": PROVIDER_KEY}
_TIMEOUT_SECONDS = 60


class Relay:
    def __init__(self, upstream_url):
        self._client, self._upstream_url = UpstreamClient("bare-relay", None), upstream_url

    async def __call__(self, scope, receive, send):
        messages = [await receive()]
        while messages[-1]["more_body"]:
            messages.append(await receive())
        body, query = b"".join(each["body"] for each in messages), scope["query_string"].decode()
        url, streamed = f"{self._upstream_url}{scope['path']}?{query}", bool(query)
        reply = await self._client.send(
            url, _HEADERS, body or None, _TIMEOUT_SECONDS, streamed=streamed
        )
        await send({"type": "http.response.start", "status": reply.status})
        while not reply.ended:
            chunk = await reply.read(0 if streamed else UNCOUNTED_BYTES)
            await send({"type": "http.response.body", "body": chunk, "more_body": not reply.ended})


async def serve(_log, _stopping):
    port, upstream_url = sys.argv[1:]
    options = {"lifespan": "off", "access_log": False, "proxy_headers": False, "log_config": None}
    config = uvicorn.Config(Relay(upstream_url), HOST, int(port), **options)
    relax_collector()
    async with doing(Chore("pairing", STAY_SECONDS, Pairing(THREAD_NAME, True).step)):
        await uvicorn.Server(config).serve()


if __name__ == "__main__":
    run_until_stopped(serve)
