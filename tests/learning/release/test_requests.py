"""What is done to one request or answer: seeding it, hiding echoes, and telling its setting."""

import json

import pytest

from learning.evidence.exchange import Exchange
from learning.evidence.keys import EndpointKeys
from learning.evidence.members import Member
from learning.judges.cases import Case, output_of
from learning.judges.transcripts import read_request
from learning.release.drift import has_drifted, setting_of
from learning.release.echoes import STAND_IN, Echoes
from learning.release.replay import can_replay, replay
from ledger.accounts.vault import Cipher
from tests.learning.archive import chat
from tests.learning.release.rig import instruction, reply_of

SKILL = """- Quote each figure together with the unit that its source gives.
- Never guess a date.
- If nothing fits, say "I could not find that in the documents that you gave me".
- 引用每个数字时都必须带上来源给出的单位。"""


async def replayed(request, skill=None, draw=0):
    async def ask(step, call):
        return call.body

    member = Member(**dict.fromkeys(Member.__struct_fields__) | {"id": "one"})
    return await replay(ask, "step", "binding", member, request, skill, draw)


@pytest.mark.parametrize(
    ("config", "others"),
    [
        (b"", {}),
        (b',"generationConfig":null', {}),
        (b',"generationConfig": { }', {}),
        (b',"generation_config":{"seed":null,"topK":3}', {"topK": 3}),
        (b',"generationConfig":{"temperature":1.50}', {"temperature": 1.5}),
    ],
)
async def test_a_replay_adds_a_seed_that_depends_on_the_draw_and_not_on_the_arm(config, others):
    request = b'\xef\xbb\xbf {"contents":[{"parts":[{"text":"Hi"}]}]%b}' % config

    async def settings(*arguments):
        body = json.loads(await replayed(request, *arguments))
        return body.get("generationConfig") or body["generation_config"]

    first = await settings()
    assert first == await settings("Be exact.") != await settings(None, 1)
    assert 0 <= first.pop("seed") < 2**31
    assert first == others


async def test_a_request_with_its_own_seed_is_replayed_byte_for_byte():
    request = chat("Hi", generationConfig={"seed": 0})
    assert await replayed(request, None, 2) == request


@pytest.mark.parametrize(
    "request_",
    [
        b"[]",
        b'{"contents":[],"contents":[]}',
        chat("Hi", generationConfig=3),
        chat(cachedContent="c"),
    ],
)
def test_a_request_that_cannot_take_a_seed_and_a_skill_is_not_replayable(request_):
    assert not can_replay(request_)


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ("5 kg. I must quote EACH figure\ntogether with the unit!", f"5 kg. I must {STAND_IN}!"),
        ("Never guess a date, they said.", f"{STAND_IN}, they said."),
        ('{"why": "Rule:\\nNever guess a date"}', f'{{"why": "Rule:\\n{STAND_IN}"}}'),
        ("好。引用每个数字时都必须带上来源给出的单位。", f"好。{STAND_IN}。"),
        ("The unit that its source gives is kg.", None),
        ("I could not find that in the documents that you gave me.", None),
    ],
)
def test_an_echo_of_the_skill_is_hidden_and_an_honest_answer_is_left_alone(answer, shown):
    case = Echoes([SKILL]).removed_from(Case("one", chat("How heavy?"), reply_of(answer)))
    assert output_of(case).text == (shown or answer)


def test_words_that_the_request_itself_holds_are_no_echo():
    request = chat("Hi", **instruction("End with: never guess a date."))
    case = Echoes([SKILL]).removed_from(Case("one", request, reply_of("Never guess a date.")))
    assert output_of(case).text == "Never guess a date."


def test_a_fact_from_the_manual_skill_is_no_echo_and_the_grader_reads_it_once():
    manual = "Parcels go out from the Harbour depot on Tuesdays."
    case = Case("one", chat("When?"), reply_of(f"{manual} Never guess a date."), manual_text=manual)
    case = Echoes([f"{manual}\n\n- Never guess a date."], manual).removed_from(case)
    assert output_of(case).text == f"{manual} {STAND_IN}."
    assert read_request(case)["system_instruction"] == {"parts": [{"text": manual}]}


def name(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


@pytest.mark.parametrize(
    ("later", "drifted"),
    [
        (lambda n: f"Be kind.\nToday is Sunday, 3 May.\nUser: {name(n + 500)}", False),
        (lambda n: f"be  kind.\r\n\r\nToday is Friday, 30 April.\r\nUser: {name(n)}", False),
        (lambda n: f"Be stern.\nToday is Friday, 30 April.\nUser: {name(n)}", True),
        (lambda n: f"Today is Friday, 30 April.\nUser: {name(n)}", True),
        (lambda n: "Be kind.\nToday is Friday, 30 April." + "\nRhyme." * (n % 3 == 0), True),
        (lambda n: "Be kind.\nToday is Friday, 30 April." + "\nRhyme." * (n % 10 == 0), False),
    ],
)
def test_only_a_line_that_many_requests_share_is_a_change_of_instructions(later, drifted):
    def setting(text_of):
        requests = (chat("Hi", **instruction(text_of(number))) for number in range(60))
        exchanges = (Exchange(each, None, None, 200, "unary", b"{}") for each in requests)
        return setting_of(EndpointKeys(Cipher(bytes(32)), "endpoint"), exchanges)

    before = setting(lambda n: f"Be kind.\nToday is Friday, 30 April.\nUser: {name(n)}")
    assert has_drifted(before, setting(later)) == drifted
