"""The parts that stand between the mesh and a platform's calls."""

import logging
from functools import partial
from types import SimpleNamespace

import anyio
import attrs
import pytest

from agentmesh.connector import (
    Approval,
    Attachment,
    ConnectorError,
    Inbound,
    Kind,
    Origin,
    Outbound,
    Progress,
    Question,
    Unavailable,
)
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.delivery import Unanswered, deliver
from agentmesh.kit.downloads import Downloads, File, TooLarge, naming
from agentmesh.kit.drafts import Drafts
from agentmesh.kit.gate import Gate
from agentmesh.kit.pacing import Budget, Pace, Rate
from agentmesh.kit.questions import Questions, buttons_of, choice_of, rows_of
from agentmesh.kit.styled import Room, Styled
from tests.waiting import until

pytestmark = pytest.mark.anyio

LOG = logging.getLogger("kit")
ANN = Origin(peer="ann")
REPLY = Outbound(id="m", chain="c", kind=Kind.REPLY, sender="alpha", text="", origin=ANN)


class JumpingClock:
    """A clock that is at the end of each wait at once."""

    time = 1000.0

    def now(self):
        return self.time

    async def sleep(self, seconds):
        self.time += seconds
        await anyio.lowlevel.checkpoint()


class Store(dict):
    async def get(self, key, *, expires=None):
        return super().get(key)

    async def put(self, key, value, *, expires):
        self[key] = value

    async def delete(self, key):
        self.pop(key, None)


async def test_a_budget_keeps_to_a_chats_rates_and_pauses_and_remembers_them_while_they_matter():
    clock, times = JumpingClock(), []
    budget = Budget(clock, lambda chat: Pace(limits=[Rate(2, 1), Rate(3, 600)]), Rate(100, 1))

    async def call(chat):
        async with budget.spend(chat):
            times.append(clock.now() - 1000)

    for _ in range(3):
        await call("!room")
    await clock.sleep(99)
    await call("!other")
    await call("!room")
    budget.pause("!room", 50)
    assert (budget.has_spare("!room"), budget.has_spare("!other")) == (False, True)
    await call("!room")
    assert times == [0, 0, 1, 100, 600, 650]


@pytest.mark.parametrize(
    ("error", "probing", "expected"),
    [(Unavailable, True, "abbbbc"), (Unanswered, False, "abbbbc"), (Unanswered, True, "ab?bc")],
)
async def test_delivery_goes_on_at_the_part_that_failed(error, probing, expected):
    context, calls = SimpleNamespace(store=Store(), log=LOG), []

    async def post(number, part):
        calls.append(part)
        if number == 1 and calls.count(part) <= 3:
            raise error("away")

    async def probe():
        calls.append("?")

    for _ in range(6):
        try:
            await deliver(context, REPLY, "abc", post, probe=probe if probing else None)
        except Unavailable:
            continue
        break
    assert "".join(calls) == expected


async def test_a_connectors_own_notice_is_posted_once():
    context, posted = SimpleNamespace(store=Store(), log=LOG), []

    async def post(number, part):
        posted.append(part)

    for _ in range(2):
        await deliver(context, attrs.evolve(REPLY, kind=Kind.NOTICE), "ab", post)
    assert posted == ["a", "b"]


async def test_a_refused_file_sets_its_message_aside_also_after_an_outage_at_a_later_part():
    context, posted = SimpleNamespace(name="chat", store=Store(), log=LOG), []
    errors = {"a.exe": ConnectorError("No programs."), "b.txt": Unavailable("away")}

    async def post(number, part, buttons):
        if isinstance(part, Attachment) and part.name in errors:
            raise errors.pop(part.name)
        posted.append(part.text if isinstance(part, Styled) else part.name)

    send = partial(send_parts, context, REPLY, [Attachment(name, b"x") for name in errors], post)
    with pytest.raises(Unavailable):
        await send()
    with pytest.raises(ConnectorError, match="No programs"):
        await send()
    await send()
    assert posted == ["Could not send a.exe. No programs.", "b.txt", "a.exe", "b.txt"]


def test_the_gate_keeps_its_lists_apart_and_logs_a_stranger_once_on_one_line(caplog):
    gate = Gate(LOG, SimpleNamespace(own_ids=lambda: {"ours"}, guests=tuple), ["ann", "ours"], ["robot"])
    assert [gate.admits("ann"), gate.admits("robot", bot=True)] == [True, True]
    assert [gate.admits("ann", bot=True), gate.admits("robot"), gate.admits("ours")] == [False] * 3
    caplog.clear()
    assert [gate.admits("a\n%s") for _ in range(2)] == [False] * 2
    assert caplog.messages == [
        "Ignored user a\\n%s. To hear them, add that id to `allow`. Or use `agentmesh invite`."
    ]


async def test_files_that_cannot_be_had_are_named_and_the_others_arrive():
    tries = []

    async def fetch(id):
        tries.append(id)
        if id == "flaky" and tries.count(id) == 3:
            return b"data"
        raise {"flaky": Unavailable, "gone": ConnectorError, "lying": TooLarge}[id]("no")

    downloads = Downloads(platform="Chat", max_bytes=2**20, fetch=fetch, clock=JumpingClock(), log=LOG)
    files = [
        *(File(id, f"{id}.txt") for id in ("flaky", "gone", "lying")),
        File("big", "big.txt", size=2**21),
    ]
    inbound = Inbound(text="see", peer="ann", id="1")
    whole, notice = await downloads.attach(inbound, files)
    assert tries == ["flaky"] * 3 + ["gone"] * 3 + ["lying"]
    assert [(file.name, file.media_type, file.data) for file in whole.attachments] == [
        ("flaky.txt", "text/plain", b"data")
    ]
    assert notice.text.splitlines() == [
        "gone.txt was left out: Chat did not hand it over, so please send it again.",
        "lying.txt was left out: Chat lets a bot fetch at most 1 MB.",
        "big.txt was left out: Chat lets a bot fetch at most 1 MB.",
    ]
    assert whole.quoted.splitlines() == [f"[{line}]" for line in notice.text.splitlines()]
    assert (await downloads.attach(Inbound(text="", peer="robot", bot=True), files[3:]))[1] is None
    assert naming(inbound, files[:1]).quoted == "[flaky.txt]"


class Screen:
    def __init__(self):
        self.spare, self.shown = False, []

    def takes_drafts(self, origin):
        return True

    def has_spare(self, origin):
        return self.spare

    def compose(self, progress):
        return progress.text or progress.kind

    async def show(self, origin, request):
        self.shown.append((origin.peer, request))


async def test_a_chat_with_no_call_to_spare_later_sees_only_the_newest_draft_and_none_after_the_answer():
    screen, bob = Screen(), Origin(peer="bob")
    async with anyio.create_task_group() as tasks:
        drafts = Drafts(screen, tasks, JumpingClock(), LOG)
        for origin in (ANN, bob):
            turn = {"agent": "poet", "turn": "t", "chain": "c", "origin": origin}
            drafts.show(Progress(kind="text", text="Once", **turn))
            drafts.show(Progress(kind="text", text="Once upon", **turn))
            drafts.show(Progress(kind="text", text="for a colleague", delegated=True, **turn))
            drafts.show(Progress(kind="typing", **turn))
        drafts.clear(bob)
        screen.spare = True
    assert screen.shown == [("ann", "Once upon")]


class Board:
    def __init__(self):
        self.texts, self.buttons = [], None

    async def tell(self, notice):
        self.texts.append(notice.text)

    async def post(self, origin, text, buttons):
        self.texts.append(text)
        self.buttons = buttons
        return len(self.texts) - 1

    async def close(self, posted, verdict):
        self.texts[posted] += f" {verdict}"


@pytest.mark.parametrize(("label", "verdict"), [("Allow", "Allowed."), ("Deny", "Denied.")])
async def test_only_the_first_press_of_the_asker_counts_and_a_long_question_is_shown_whole(label, verdict):
    board, answers, replies = Board(), [], []
    approval = Approval(id="a", agent="poet", chain="c", origin=ANN, question="x" * 150)

    async def ask():
        answers.append(await questions.ask(approval))

    async def reply(text):
        replies.append(text)

    async with anyio.create_task_group() as tasks:
        questions = Questions(Room(length=200))
        questions.connect(board, tasks, LOG)
        tasks.start_soon(ask)
        buttons = await until(lambda: board.buttons)
        for presser, pressed in [("bob", "Allow"), ("ann", label), ("ann", "Allow")]:
            questions.press(buttons[pressed], presser, reply)
    assert answers == [label == "Allow"]
    assert replies == ["Only the person who asked can answer this.", verdict, "This question is closed."]
    assert board.texts == [
        f"poet asks for approval:\n{approval.question}",
        f"poet asks for approval of the above. {verdict}",
    ]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        (("red", "<b>*x*</b>"), ["red", "<b>*x*</b>"]),
        (("yes", "yes"), ["1. yes", "2. yes"]),
        (("two\nlines", "\x00"), ["1. two lines", "2. …"]),
        (("x" * 50 + "a", "x" * 50 + "b"), [f"1. {'x' * 40}…", f"2. {'x' * 40}…"]),
    ],
)
async def test_each_option_has_a_label_of_its_own_and_a_value_that_names_it(options, labels):
    question = Question(id="f" * 32, chain="c", agent="poet", text="Which?", options=options)
    buttons = buttons_of(SimpleNamespace(question=question))
    assert list(buttons) == labels
    assert [choice_of(value) for value in buttons.values()] == [(question.id, 0), (question.id, 1)]


async def test_short_labels_share_a_row():
    rows = rows_of([*"abcde", "a much longer one", "f"], width=32, most=4)
    assert rows == [[*"abcd"], ["e"], ["a much longer one"], ["f"]]
