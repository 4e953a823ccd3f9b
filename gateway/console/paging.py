"""The query of a list that has pages."""

from typing import Annotated

from msgspec import Meta

from gateway.api.shapes import Input

PAGE_SIZE = 50
# For the lists of learning and campaigns, whose rows cost more to read.
SHORT_PAGE_SIZE = 25


class Paging(Input, frozen=True):
    cursor: str | None = None


class Numbered(Input, frozen=True):
    page: Annotated[int, Meta(ge=1, le=10**6)] = 1

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_SIZE
