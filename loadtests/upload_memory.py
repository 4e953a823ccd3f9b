"""How much memory a large upload takes: `python -m loadtests.upload_memory [MEGABYTES]`."""

import click
import httpx

from loadtests.scratch import scratch_gateway
from loadtests.script import run_script

MEGABYTE = 1024 * 1024
SDK_CHUNK_MEGABYTES = 8


def upload(gateway, key, megabytes, chunk_megabytes):
    """The highest resident size of the gateway's processes together, seen after each megabyte."""
    processes, peak_bytes = gateway.server.processes(), 0

    def pieces(count):
        nonlocal peak_bytes
        for _ in range(count):
            yield bytes(MEGABYTE)
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in processes))

    with httpx.Client(base_url=gateway.url, timeout=600, trust_env=False) as client:
        start = {
            "x-goog-api-key": key,
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-header-content-length": str(megabytes * MEGABYTE),
        }
        url = client.post("/upload/v1beta/files", headers=start).headers["x-goog-upload-url"]
        for offset in range(0, megabytes, chunk_megabytes):
            count = min(chunk_megabytes, megabytes - offset)
            headers = {
                "x-goog-upload-command": "upload" + ", finalize" * (offset + count == megabytes),
                "x-goog-upload-offset": str(offset * MEGABYTE),
                "content-length": str(count * MEGABYTE),
            }
            client.post(url, content=pieces(count), headers=headers).raise_for_status()
    return peak_bytes


@click.command(help=__doc__)
@click.argument("megabytes", type=click.IntRange(1), default=1024)
def main(megabytes):
    with scratch_gateway() as (gateway, google):
        # The simulator then counts an upload's bytes, and keeps none.
        google.configure(max_body_bytes=1024)
        key = gateway.init()["gatewayKey"]
        gateway.start()
        idle_bytes = upload(gateway, key, 1, 1)
        for chunk_megabytes in (SDK_CHUNK_MEGABYTES, megabytes):
            cpu_seconds = gateway.server.cpu_seconds()
            more_bytes = upload(gateway, key, megabytes, chunk_megabytes) - idle_bytes
            print(
                f"{megabytes} MiB in chunks of {chunk_megabytes} MiB: memory rose by "
                f"{more_bytes / MEGABYTE:.1f} MiB, for "
                f"{gateway.server.cpu_seconds() - cpu_seconds:.1f} CPU-seconds"
            )


if __name__ == "__main__":
    run_script(main)
