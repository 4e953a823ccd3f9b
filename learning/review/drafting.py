"""Merging rule edits into a complete skill. Code does it, since a model's rewrites erode a text."""

from collections.abc import Mapping, Sequence

import msgspec
from sqlalchemy import Connection

from learning.judges.proposals import Brief, RuleEdit
from learning.policies.policy import Policy
from learning.release.candidate import MIN_SUPPORTERS, SkillRule
from learning.release.rulebook import Baseline, harmful_rules, load_baseline
from learning.review.screening import Objection
from learning.skills.canaries import read_lineup
from ledger.accounts.vault import MasterKeys
from wire.skill import MAX_SKILL_BYTES, TrustedKeys

HEADING = "Follow these rules wherever the instructions above leave room for them:"


class Draft(msgspec.Struct, frozen=True):
    rules: tuple[SkillRule, ...]
    # The rules that edits would have made, had there been no objection.
    refused: tuple[tuple[SkillRule, Objection], ...] = ()


class SkillInForce(msgspec.Struct, frozen=True):
    """What a draft starts from, and the room that it has."""

    baseline: Baseline
    manual_text: str
    harmful: list[SkillRule]
    room_bytes: int

    @property
    def brief(self) -> Brief:
        return Brief(
            rules=self.baseline.rules,
            harmful_rules=self.harmful,
            manual_text=self.manual_text,
            max_skill_bytes=self.room_bytes,
            min_conversations=MIN_SUPPORTERS,
        )


def load_in_force(
    tx: Connection, keys: MasterKeys, trusted: TrustedKeys, policy: Policy, at_ms: int
) -> SkillInForce:
    manual = read_lineup(tx, trusted, policy.endpoint_id, at_ms).manual
    manual_text = manual.text if manual else ""
    return SkillInForce(
        load_baseline(tx, keys, trusted, policy, at_ms),
        manual_text,
        harmful_rules(tx, keys, policy),
        room_for_rules(manual_text, policy.config.max_skill_bytes),
    )


def write_skill(manual_text: str, rules: Sequence[SkillRule]) -> str:
    """An operator's text comes first, byte for byte."""
    learned = "\n".join([HEADING, *(f"- {rule.text}" for rule in rules)]) if rules else ""
    return "\n\n".join(filter(None, (manual_text, learned)))


def room_for_rules(manual_text: str, max_learned_bytes: int) -> int:
    return min(max_learned_bytes, MAX_SKILL_BYTES - len(manual_text.encode()) - len("\n\n"))


def apply_edits(
    rules: Sequence[SkillRule],
    edits: Sequence[RuleEdit],
    objections: Mapping[str, Objection],
    room_bytes: int,
) -> Draft:
    """`objections` are by rule id. A refused edit leaves its rule as it was."""
    kept = {rule.id: rule for rule in rules}
    refused: list[tuple[SkillRule, Objection]] = []
    # Removals first, since they make room.
    for edit in sorted(edits, key=lambda each: each.action != "remove"):
        rule = SkillRule(edit.rule_id, edit.text, edit.family_ids)
        edited = kept | {rule.id: rule}
        if edit.action == "remove":
            kept.pop(rule.id, None)
        elif objection := objections.get(rule.id):
            refused.append((rule, objection))
        elif edit.action == "add" and any(rule.text == each.text for each in kept.values()):
            continue
        elif len(write_skill("", list(edited.values())).encode()) > room_bytes:
            refused.append((rule, "too_long"))
        else:
            kept = edited
    return Draft(tuple(kept.values()), tuple(refused))
