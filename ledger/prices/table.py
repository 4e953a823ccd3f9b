"""The dated price table: the bundled prices, under any layers of overrides."""

import functools
from collections.abc import Iterable, Mapping
from importlib.resources import files

import msgspec

from ledger.prices.price import Price

BACKENDS = ("developer", "vertex")
BUNDLED_FILE = "bundled.json"


class PriceOverride(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A model's price from a moment on. The bundled prices are the lowest layer of these."""

    backend: str | None  # None is both.
    model: str
    effective_at_ms: int
    price: Price

    def __post_init__(self) -> None:
        if self.backend is not None and self.backend not in BACKENDS:
            raise ValueError(f"The backend is {self.backend!r}; use 'developer' or 'vertex'.")


class PriceFile(msgspec.Struct, frozen=True):
    source: str
    aliases: dict[str, str]
    prices: list[PriceOverride]


class PriceTable:
    """Immutable. A layer holds only its own entries, and shares the layers below it."""

    __slots__ = ("_aliases", "_below", "_histories")

    def __init__(
        self,
        entries: Iterable[PriceOverride],
        aliases: Mapping[str, str],
        below: "PriceTable | None" = None,
    ) -> None:
        self._aliases = aliases
        self._below = below
        # Newest first. On one date, a named backend beats both, then the later entry wins.
        self._histories: dict[tuple[str, str], list[PriceOverride]] = {}
        ordered = sorted(entries, key=lambda e: (e.effective_at_ms, e.backend is not None))
        for entry in reversed(ordered):
            for backend in BACKENDS if entry.backend is None else (entry.backend,):
                key = (backend, entry.model.removeprefix("models/"))
                self._histories.setdefault(key, []).append(entry)

    @classmethod
    @functools.cache
    def bundled(cls) -> "PriceTable":
        """The packaged prices."""
        data = files("ledger.prices").joinpath(BUNDLED_FILE).read_bytes()
        bundle = msgspec.json.decode(data, type=PriceFile)
        return cls(bundle.prices, bundle.aliases)

    def with_overrides(self, overrides: Iterable[PriceOverride]) -> "PriceTable":
        """A table in which each override wins over this one from its date on."""
        layer = PriceTable(overrides, self._aliases, self)
        return layer if layer._histories else self

    def find(self, backend: str, model: str, at_ms: int) -> Price | None:
        """The price of an exact model id or alias. A model's override reaches its aliases."""
        model = model.removeprefix("models/")
        target = self._aliases.get(model)
        names = (model,) if target is None else (model, target)
        layer: PriceTable | None = self
        while layer is not None:
            for name in names:
                for entry in layer._histories.get((backend, name), ()):
                    if entry.effective_at_ms <= at_ms:
                        return entry.price
            layer = layer._below
        return None

    def models(self, at_ms: int) -> dict[tuple[str, str], Price]:
        """Every price in force, aliases included, keyed and sorted by (backend, model)."""
        keys = {(backend, alias) for backend in BACKENDS for alias in self._aliases}
        layer: PriceTable | None = self
        while layer is not None:
            keys.update(layer._histories)
            layer = layer._below
        found = {key: self.find(*key, at_ms) for key in sorted(keys)}
        return {key: price for key, price in found.items() if price is not None}
