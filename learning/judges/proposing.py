"""The proposer: from findings to edits of the Atlas and of the skill's rules."""

import uuid
from collections.abc import Sequence
from typing import Annotated, get_args

import msgspec

from learning.calls.model import Ask
from learning.judges import forms
from learning.judges.consulting import MalformedError, Question, consult
from learning.judges.fences import Block
from learning.judges.findings import Family, Finding, Name, Sentences, describe_family, labelled
from learning.judges.judge import MAX_GUIDANCE_LENGTH, Judge
from learning.judges.proposals import (
    Brief,
    FamilyAction,
    FamilyEdit,
    Proposal,
    RuleAction,
    RuleEdit,
    TrialReason,
)
from wire.document import Object

FINDINGS_PER_FAMILY = 6
MAX_RULE_EDITS = 8
# Four times this, for a second try, is still within the output limit of Gemini 2.5 and 3.
OUTPUT_TOKENS = 16_000


class _FamilyEdit(msgspec.Struct, rename="camel"):
    reason: Sentences
    action: FamilyAction
    family: str
    name: Name
    description: Sentences
    dimension: str
    absorbs: list[str]
    findings: list[str]


class _RuleEdit(msgspec.Struct, rename="camel"):
    reason: Sentences
    action: RuleAction
    rule: str
    families: list[str]
    text: Sentences


class _Written(msgspec.Struct, rename="camel"):
    family_edits: list[_FamilyEdit]
    rule_edits: Annotated[list[_RuleEdit], msgspec.Meta(max_length=MAX_RULE_EDITS)]
    grader_guidance: Annotated[str, msgspec.Meta(max_length=MAX_GUIDANCE_LENGTH)]


async def propose(ask: Ask, step: str, judge: Judge, brief: Brief) -> Proposal:
    examples = (finding for family in brief.families for finding in _examples(family))
    quoted: list[Finding | TrialReason] = [*_trusted(brief.unfiled), *examples, *brief.trial]
    member_ids = [each.member_id for each in quoted]
    question = Question(
        role="proposer",
        blocks=_blocks(judge, brief),
        task=(
            f"Edit the Atlas, then the rules. A rule needs {brief.min_conversations} conversations "
            f"behind it. The whole skill may take {brief.max_skill_bytes} bytes, and you may make "
            f"{MAX_RULE_EDITS} rule edits at most."
        ),
        schema=_schema(judge),
        read=lambda text: _Resolver(f"{step} {member_ids} {text}", judge, brief).read(text),
        max_output_tokens=OUTPUT_TOKENS,
        thinking="MEDIUM",
        member_ids=member_ids,
    )
    outcome = await consult(ask, step, judge, question)
    proposal = outcome.result or Proposal(limitation=outcome.limitation)
    return msgspec.structs.replace(proposal, subcalls=outcome.subcalls)


def _trusted(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if not finding.suspect]


def _examples(family: Family) -> list[Finding]:
    return _trusted(family.findings)[:FINDINGS_PER_FAMILY]


def _blocks(judge: Judge, brief: Brief) -> list[Block]:
    families = labelled("F", brief.families)
    blocks = [_family_with_examples(label, family) for label, family in families.items()]
    for label, finding in labelled("N", _trusted(brief.unfiled)).items():
        blocks.append(_describe_finding(finding, {"id": label}))
    for label, rule in labelled("R", brief.rules).items():
        cited = " ".join(name for name, each in families.items() if each.id in rule.family_ids)
        blocks.append(Block("rule", [rule.text], {"id": label, "families": cited}))
    blocks += [Block("harmful_rule", [rule.text]) for rule in brief.harmful_rules]
    blocks += [
        Block(
            "trial", [each.mark.reason], {"dimension": each.dimension, "verdict": each.mark.verdict}
        )
        for each in brief.trial
    ]
    given = (("operator_skill", brief.manual_text), ("guidance", judge.grader.guidance))
    return blocks + [Block(tag, [text]) for tag, text in given if text]


def _family_with_examples(label: str, family: Family) -> Block:
    block = describe_family(label, family)
    examples = [_describe_finding(finding, {}) for finding in _examples(family)]
    counted = block.attributes | {"conversations": str(family.conversation_count)}
    return Block(block.tag, [*block.inside, *examples], counted)


def _describe_finding(finding: Finding, attributes: dict[str, str]) -> Block:
    said = {"pattern": finding.pattern, "summary": finding.summary, "lesson": finding.lesson}
    facts = {"dimension": finding.dimension, "severe": str(finding.severe).lower()}
    return Block("finding", [Block(tag, [text]) for tag, text in said.items()], attributes | facts)


def _schema(judge: Judge) -> Object:
    family_edit = {
        "reason": forms.text(),
        "action": forms.choice(get_args(FamilyAction)),
        "family": forms.text(),
        "name": forms.text(),
        "description": forms.text(),
        "dimension": forms.choice(judge.dimension_ids),
        "absorbs": forms.listing(forms.text()),
        "findings": forms.listing(forms.text()),
    }
    rule_edit = {
        "reason": forms.text(),
        "action": forms.choice(get_args(RuleAction)),
        "rule": forms.text(),
        "families": forms.listing(forms.text()),
        "text": forms.text(),
    }
    return forms.record(
        {
            "analysis": forms.text(),
            "familyEdits": forms.listing(forms.record(family_edit)),
            "ruleEdits": forms.listing(forms.record(rule_edit)),
            "graderGuidance": forms.text(),
        }
    )


class _Resolver:
    """Follows the edits in order, turning labels into ids. One that leads nowhere rejects all."""

    def __init__(self, origin: str, judge: Judge, brief: Brief) -> None:
        """New ids come from `origin`, so a job that is run again gets the same ones."""
        self._namespace = uuid.uuid5(uuid.NAMESPACE_OID, origin)
        self._judge = judge
        self._families = labelled("F", brief.families)
        self._unfiled = labelled("N", _trusted(brief.unfiled))
        self._filed: set[str] = set()
        self._rule_ids = labelled("R", [rule.id for rule in brief.rules])

    def read(self, text: str) -> Proposal:
        written = msgspec.json.decode(text, type=_Written)
        try:
            family_edits = tuple(map(self._edit_family, written.family_edits))
            rule_edits = tuple(self._edit_rule(*each) for each in enumerate(written.rule_edits))
        except KeyError:
            raise MalformedError from None
        guidance = written.grader_guidance.strip()
        is_new = guidance not in ("", self._judge.grader.guidance)
        return Proposal(family_edits, rule_edits, guidance if is_new else None)

    def _edit_family(self, edit: _FamilyEdit) -> FamilyEdit:
        if edit.action == "retire":
            gone = self._families[edit.family]
            self._relabel({gone.id}, None)
            return FamilyEdit(
                "retire", gone.id, edit.reason, gone.name, gone.description, gone.dimension
            )
        findings = self._file(edit.findings)
        if edit.action == "add":
            if edit.family in self._families or not (edit.name and findings):
                raise MalformedError
            self._families[edit.family] = Family(self._new_id(f"family/{edit.family}"), "", "", "")
        old = self._families[edit.family]
        absorbs = edit.absorbs if edit.action == "merge" else []
        merged_ids = {self._families[label].id for label in absorbs} - {old.id}
        if edit.dimension not in self._judge.dimension_ids:
            raise MalformedError
        if edit.action == "merge" and not merged_ids:
            raise MalformedError
        name, description = edit.name or old.name, edit.description or old.description
        self._relabel({old.id, *merged_ids}, Family(old.id, name, description, edit.dimension))
        return FamilyEdit(
            edit.action,
            old.id,
            edit.reason,
            name,
            description,
            edit.dimension,
            tuple(sorted(merged_ids)),
            findings,
        )

    def _file(self, labels: list[str]) -> tuple[Finding, ...]:
        """A finding that is named twice stays where it was put first."""
        fresh = [label for label in dict.fromkeys(labels) if label not in self._filed]
        self._filed.update(fresh)
        return tuple(self._unfiled[label] for label in fresh)

    def _relabel(self, family_ids: set[str], successor: Family | None) -> None:
        for label, family in list(self._families.items()):
            if family.id in family_ids:
                del self._families[label]
                if successor:
                    self._families[label] = successor

    def _edit_rule(self, number: int, edit: _RuleEdit) -> RuleEdit:
        is_new = edit.action == "add"
        rule_id = self._new_id(f"rule/{number}") if is_new else self._rule_ids.pop(edit.rule)
        if edit.action == "remove":
            return RuleEdit("remove", rule_id, edit.reason, "", ())
        family_ids = tuple(dict.fromkeys(self._families[label].id for label in edit.families))
        # One line, so that a rule cannot pass for two, or for a heading of the skill.
        text = " ".join(edit.text.split())
        if not (text and family_ids):
            raise MalformedError
        return RuleEdit(edit.action, rule_id, edit.reason, text, family_ids)

    def _new_id(self, name: str) -> str:
        return str(uuid.uuid5(self._namespace, name))
