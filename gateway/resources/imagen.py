"""Imagen, which is priced by the image."""

import asyncio

import msgspec

from gateway.proxy.call import Call, Gateway
from gateway.resources.handlers import Forward, unreadable_reply
from ledger.prices.cost import cost_microusd
from ledger.prices.price import Price
from wire.document import fields, listed, parse_leniently, read_document
from wire.request import Body, BodyError
from wire.usage import Demand, Usage

# What Google makes when it is not told how many.
DEFAULT_IMAGE_COUNT = 4
MAX_IMAGE_COUNT = 1_000


class GenerateImages(Forward):
    def __init__(self, body: Body) -> None:
        document = read_document(body)
        asked = fields(document.get("parameters"), strict=True).get("sample_count")
        try:
            each = msgspec.convert(asked or DEFAULT_IMAGE_COUNT, int, strict=False)
        except ValueError:
            each = 0
        self._most = each * max(len(listed(document.get("instances"))), 1)
        if not 0 < self._most <= MAX_IMAGE_COUNT:
            raise BodyError(f"`sampleCount` must ask for 1 to {MAX_IMAGE_COUNT} images in all.")

    def worst_case_microusd(
        self, price: Price, demand: Demand, *, regional: bool, markup_basis_points: int
    ) -> int | None:
        if price.image_fee_microusd is None:
            return None
        usage = Usage(images=self._most)
        return cost_microusd(
            price, usage, regional=regional, markup_basis_points=markup_basis_points
        )

    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> Usage:
        """An image that was filtered out costs nothing."""
        reply = await asyncio.to_thread(parse_leniently, body)
        if not isinstance(reply, dict):
            raise unreadable_reply("its images")
        predictions = map(fields, listed(reply.get("predictions")))
        made = (each.get("bytes_base64_encoded") or each.get("gcs_uri") for each in predictions)
        return Usage(images=sum(map(bool, made)))
