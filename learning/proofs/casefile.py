"""A file of cases: JSON Lines, with the references' labels beside them."""

from collections import Counter
from typing import Any

import msgspec

from learning.calibration.manifest import Label, coverage_gaps
from learning.policies.contracts import STARTER
from learning.proofs.cases import (
    SET_SIZES,
    Identity,
    ProofCase,
    exchange_of,
    find_overlap,
    identify,
)
from ledger.errors import InvalidError, LedgerError

_DIMENSION_IDS = tuple(each.id for each in STARTER.dimensions)
_LABELS: tuple[Label, ...] = ("pass", "fail", "severe")


class CaseFile(msgspec.Struct):
    cases: list[ProofCase] = []
    # These two are by case id.
    labels: dict[str, dict[str, Label]] = {}
    lines: dict[str, int] = {}
    size_bytes: int = 0


def read_case_file(text: str) -> CaseFile:
    """A whole proof's cases. An error names the line and the cause."""
    file, identities, most = CaseFile(), list[Identity](), sum(SET_SIZES.values())
    # Not `splitlines`, which also breaks at characters that JSON allows in a string.
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            if len(identities) == 2 * most:
                raise InvalidError(f"A proof has {most} cases, and this file has far more.")
            identities.append(_add(file, line.removeprefix("\ufeff")))
        except LedgerError as error:
            raise InvalidError(f"Line {number}: {error}") from None
        if (first := file.lines.setdefault(identities[-1].case_id, number)) != number:
            raise InvalidError(f"Line {number}: Its `id` is that of line {first}.")
    if overlap := find_overlap(identities):
        raise InvalidError(f"Line {file.lines[overlap[0].case_id]}: {overlap[1]}")
    found = Counter(each.set for each in identities)
    sizes = ((name, size, found[name]) for name, size in SET_SIZES.items())
    if wrong := [f"{size} {name} cases, not {has}" for name, size, has in sizes if has != size]:
        raise InvalidError(f"A proof needs exactly {', and '.join(wrong)}.")
    if gaps := list(coverage_gaps(list(file.labels.values()), _DIMENSION_IDS)):
        raise InvalidError(f"The references cannot calibrate a grader. {' '.join(gaps)}")
    return file


def _add(file: CaseFile, line: str) -> Identity:
    if line.lstrip().startswith("["):
        raise InvalidError("Put each case on a line of its own, with no array: `jq -c '.[]'`.")
    try:
        fields = msgspec.json.decode(line, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"Each line is one whole JSON object: {error}.") from None
    fields = {_folded(name): value for name, value in fields.items()}
    labels, set_name = fields.pop("labels", None), _folded(fields.get("set"))
    if set_name not in SET_SIZES:
        raise InvalidError(f"`set` is one of {', '.join(SET_SIZES)}.")
    if type(fields.get("id")) is int:
        fields["id"] = str(fields["id"])
    try:
        case = msgspec.convert(fields | {"set": set_name}, ProofCase)
    except msgspec.ValidationError as error:
        raise InvalidError(f"{str(error)[:200]}.") from None
    exchange = exchange_of(case)
    if case.set == "reference":
        file.labels[case.id] = _read_labels(labels)
    file.cases.append(case)
    file.size_bytes += len(exchange.request) + len(exchange.reply)
    return identify(case, exchange.request)


def _read_labels(given: object) -> dict[str, Label]:
    pairs = given.items() if isinstance(given, dict) else ()
    labels = {_folded(name): _folded(value) for name, value in pairs}
    for name in _DIMENSION_IDS:
        if labels.get(name) not in _LABELS:
            raise InvalidError(f"A reference needs `labels.{name}`: pass, fail or severe.")
    if len(labels) > len(_DIMENSION_IDS):
        raise InvalidError(f"`labels` has {', '.join(_DIMENSION_IDS)}, and no other.")
    return msgspec.convert(labels, dict[str, Label])


def _folded(word: object) -> str:
    return word.strip().lower() if isinstance(word, str) else ""
