import logging
import time
from typing import ClassVar

import anyio
import attrs
import pytest

from agentmesh import Refused, UsageError
from agentmesh.channels import guests
from agentmesh.connector import ChannelTraits, Inbound
from agentmesh.control import people
from agentmesh.envelope import Origin
from agentmesh.kit.gate import Gate
from agentmesh.routing.text.codes import hash_in, new_code, without_codes
from agentmesh.testing import TestChannel
from tests.scripted import echo, gather, script
from tests.waiting import until

pytestmark = pytest.mark.anyio

CODE = "AMJOIN-7K3M-01QX-ZT94-B1C0"
LOG = logging.getLogger("agentmesh.test")


@attrs.define(kw_only=True, eq=False, slots=False)
class Chat(TestChannel):
    traits: ClassVar = ChannelTraits(invitations=True)
    allow: tuple = ("owner",)

    async def listen(self, inbox):
        self.gate = Gate(LOG, inbox, self.allow, ["robot"], ["g"])
        await super().listen(inbox)

    async def write(self, peer, text, **where):
        """Returns whether the gate let it through."""
        await until(lambda: self._inbox)
        if heard := await self.gate.hears(peer, text, **where):
            await self.say(text, peer, **where)
        return heard

    async def told(self):
        """What was sent to each, once nothing more is on its way."""
        mailboxes = self._inbox._services.bus.mailboxes

        async def is_quiet():
            return not any((await mailboxes.waiting_by_owner()).values())

        await until(is_quiet)
        return sorted((message.origin.peer, message.text) for message in self.sent)


def with_chat(mesh, *answers, **keys):
    turns = script(mesh, "alpha", *answers or [echo])
    mesh.add("chat", chat := Chat(**keys), agent="alpha")
    return chat, turns


async def joined(mesh, chat, peer):
    await chat.write(peer, code := await mesh.people.invite("chat"))
    await chat.wait_for(lambda message: message.origin.peer == peer)
    return code


def later(monkeypatch, module, seconds):
    monkeypatch.setattr(module, "time", type("Later", (), {"time": lambda: time.time() + seconds}))


@pytest.mark.parametrize(
    "typed",
    [
        CODE.lower(),
        f"  `{CODE}`\r\n",
        f"```\n{CODE}\n```",
        f"**{CODE}**.",
        f"\ufeff“{CODE}”",
        f"/start {CODE}",
        f"@the_bot my code is {CODE} thanks",
        f"邀请码是{CODE}谢谢",
        f"https://t.me/the_bot?start={CODE}",
        CODE.replace("-", ""),
        CODE.replace("-", " - "),
        CODE.replace("-", "\u00a0"),
        CODE.replace("-", "\u2013\u200b"),
        CODE.replace("-", "\\-"),
        CODE.replace("0", "o").replace("1", "l"),
        "".join(chr(ord(c) + 0xFEE0) for c in CODE),
    ],
)
def test_a_code_is_found_and_hidden_however_it_is_typed(typed):
    assert hash_in(typed) == hash_in(CODE) != hash_in(CODE.replace("7", "8"))
    assert "***" in without_codes(typed) and "zt94" not in without_codes(typed).lower()


@pytest.mark.parametrize("text", ["I am joining this chat room here", "amjoin", "ﬁne ①", "amjoin" + "-" * 99])
def test_other_text_holds_no_code_and_stays_as_it_is(text):
    assert (hash_in(text), without_codes(text)) == (None, text)


def test_codes_use_all_of_their_80_bits():
    columns = zip(*(new_code().removeprefix("AMJOIN").replace("-", "") for _ in range(2000)), strict=True)
    assert [len(set(column)) for column in columns] == [32] * 16


async def test_a_person_stays_allowed_on_the_next_node_and_a_removal_reaches_it(make_mesh):
    first, _ = with_chat(one := make_mesh())
    async with one:
        await joined(one, first, "ann")
        waiting = await one.people.invite("chat", name="Bob B.")
    second, _ = with_chat(two := make_mesh())
    third, _ = with_chat(standby := make_mesh())
    async with two, standby:
        assert await second.write("ann", "hello")
        await second.write("bob", waiting, name="bobby")
        rows = [(each.id, each.status, each.name) for each in await standby.people.list()]
        assert rows == [("owner", "allow", ""), ("ann", "joined", ""), ("bob", "joined", "Bob B.")]
        await standby.people.remove("chat", "ann")
        assert [await second.write(peer, "hello") for peer in ("ann", "bob")] == [False, True]
        assert third._inbox is None


async def test_of_many_who_send_one_code_at_once_on_two_nodes_one_is_allowed(make_mesh):
    with_chat(one := make_mesh())
    with_chat(two := make_mesh())
    async with one, two:
        code = hash_in(await one.people.invite("chat"))
        card = one._services.engine.directory.channels["chat"]
        nodes = [guests.Guests(mesh._services.bus, card, LOG) for mesh in (one, two)]
        async with nodes[0].kept_current(), nodes[1].kept_current():
            answers = await gather(*(nodes[n % 2].redeem(Origin(peer=f"p{n}"), code) for n in range(8)))
        assert sorted(answers) == [guests.WRONG] * 7 + [guests.WELCOME]
        assert [each.status for each in await one.people.list()] == ["allow", "joined"]


async def test_a_channel_that_takes_no_invitations_leaves_a_code_alone(mesh):
    with_chat(mesh)
    mesh.add("plain", plain := TestChannel(), agent="alpha")
    async with mesh:
        code = await mesh.people.invite("chat")
        inbox = await until(lambda: plain._inbox)
        assert not await inbox.redeem(Inbound(text=code, peer="ann"))
        await plain.say("hello", "ann")
        assert [message.text for message in await plain.wait_for(count=1)] == ["hello"]
        assert not inbox.guests()


async def test_a_code_that_is_expired_revoked_or_another_channels_allows_nobody(mesh, monkeypatch):
    chat, _ = with_chat(mesh)
    mesh.add("other", Chat())
    async with mesh:
        codes = [await mesh.people.invite("chat", expires=term) for term in ("1h", "1h", "1m")]
        await mesh.people.remove("chat", (await mesh.people.list("chat"))[1].id)
        await mesh.people.remove("chat", codes[1].lower())
        later(monkeypatch, people, 61)
        for code in (*codes, await mesh.people.invite("other")):
            await chat.write("eve", code)
        assert await chat.told() == [("eve", guests.WRONG)] * 4
        assert [each.id for each in await mesh.people.list("chat")] == ["owner"]


async def test_wrong_tries_lock_out_only_their_sender_and_only_for_a_while(mesh, monkeypatch):
    chat, _ = with_chat(mesh)
    async with mesh:
        code, spare = await mesh.people.invite("chat"), await mesh.people.invite("chat")
        for wrong in [new_code() for _ in range(9)]:
            await chat.write("eve", wrong)
            await chat.write("eve", wrong)
        await chat.write("eve", spare)
        assert await chat.told() == [("eve", guests.TOO_MANY)] + [("eve", guests.WRONG)] * 4
        for number in range(100):
            await chat.write(f"eve{number}", new_code())
        await chat.write("ann", code)
        assert len(await chat.told()) == 30 + 1
        assert chat.gate.people == ["owner", "ann"]
        later(monkeypatch, guests, 601)
        await chat.write("eve", spare)
        assert chat.gate.people == ["owner", "ann", "eve"]


async def test_a_stranger_costs_no_request_and_a_guest_no_more_than_the_owner(mesh, monkeypatch):
    chat, _ = with_chat(mesh)
    async with mesh:
        await joined(mesh, chat, "ann")
        await mesh.people.invite("chat")
        wire, subjects, me = mesh._services.bus.wire, [], anyio.get_current_task()
        request = type(wire).request

        def counted(self, subject, *more, **keys):
            subjects.extend([subject] * (anyio.get_current_task() == me))
            return request(self, subject, *more, **keys)

        async def cost(peer, text, **where):
            subjects.clear()
            await chat.write(peer, text, **where)
            return len(subjects)

        await cost("owner", "warm up")
        await cost("owner", "warm up", group="g")
        monkeypatch.setattr(type(wire), "request", counted)
        assert await cost("eve", "hello") == await cost("eve", new_code(), group="g") == 0
        assert await cost("ann", "among us", group="g") == await cost("owner", "among us", group="g") > 0
        assert not [subject for subject in subjects if "guests" in subject]
        assert "eve" not in dict(await chat.told())


async def test_a_bot_cannot_use_a_code(mesh):
    chat, turns = with_chat(mesh, self_id="ours")
    async with mesh:
        code = await mesh.people.invite("chat")
        assert not await chat.write("spambot", code, bot=True)
        assert not await chat.write("ours", code)
        assert await chat.write("robot", code, bot=True)
        await chat.wait_for()
        assert [each.status for each in await mesh.people.list()] == ["allow", "invited"]
    assert [turn.text for turn in turns] == ["***"]


async def test_a_code_reaches_no_record_log_or_agent(mesh, caplog):
    caplog.set_level(logging.DEBUG)
    chat, turns = with_chat(mesh, groups=["g"])
    async with mesh:
        code = await mesh.people.invite("chat")
        await chat.write("owner", code)
        await chat.write("owner", f"Ann, send {code} to the bot", group="g")
        await chat.write("ann", code[:-1], group="g")
        for _ in range(2):
            await chat.write("ann", code, group="g")
        await chat.say("@alpha what is this?", "ann", group="g", quoted=code)
        await chat.wait_for(lambda message: message.kind == "reply")
        assert [m.text for m in chat.sent if m.kind == "notice"] == [guests.NOT_NEEDED, guests.WELCOME]
        bus = mesh._services.bus
        streams = (bus.layout.state, bus.layout.recent, bus.layout.chains, bus.layout.mail, bus.layout.events)
        stored = [each.data for s in streams async for each in bus.streams.scan(s, s.subject(">"), 0)]
        everything = f"{stored} {turns[0].prompt} {caplog.text}"
    assert hash_in(code) in everything and "Ann, send *** to the bot" in turns[0].prompt
    assert code[7:16] not in everything


async def test_removing_a_person_stops_their_work_and_questions_and_nobody_elses(mesh):
    async def asks(turn):
        return f"got {await turn.ask_user('Which?')}"

    chat, turns = with_chat(mesh, asks)
    async with mesh:
        await joined(mesh, chat, "ann")
        chains = [await chat.say("work", peer) for peer in ("ann", "owner")]
        await chat.wait_for(lambda message: message.question, 2)
        chains.append(await chat.say("@alpha more", "ann", group="g"))
        assert await mesh.people.remove("chat", "ann") == 2
        assert [len(await mesh.questions(chain)) for chain in chains] == [0, 1, 0]
        # It had passed the gate, and was waiting for a download.
        assert await chat.say("late", "ann") is None
        await chat.write("owner", "this one")
        assert (await mesh.result(chains[1])).text == "got this one"
    assert "late" not in [turn.text for turn in turns]


async def test_a_node_that_missed_the_news_reads_the_list_when_it_is_back(mesh):
    chat, _ = with_chat(mesh)
    async with mesh:
        await joined(mesh, chat, "ann")
        bus = mesh._services.bus
        await people.guest_lists(bus).delete(">")
        assert "ann" in chat.gate.people
        bus.wire.reconnected()
        await until(lambda: "ann" not in chat.gate.people, 20)


async def test_mistakes_name_their_cause_and_change_nothing(mesh, monkeypatch):
    with_chat(mesh)
    mesh.add("plain", TestChannel())
    monkeypatch.setattr(people, "MOST_GUESTS", 1)
    async with mesh:
        invite, remove = mesh.people.invite, mesh.people.remove
        await invite("chat")
        before = await mesh.people.list()
        for call, cause in [
            (lambda: invite("plain"), "plain can't take invitations.*These can: chat"),
            (lambda: invite("chta"), "No channel named 'chta'"),
            (lambda: invite("chat", expires="31d"), "at most 30 days"),
            (lambda: invite("chat", expires="soon"), "expires"),
            (lambda: invite("chat", name="x" * 65), "longer than 64"),
            (lambda: invite("chat"), "which is the most"),
            (lambda: remove("chat", "owner"), "Take it out of mesh.toml"),
            (lambda: remove("chat", "eve"), "no person and no open invitation"),
            (lambda: remove("chta", "eve"), "No channel named"),
        ]:
            with pytest.raises(UsageError, match=cause):
                await call()
        assert await mesh.people.list() == before


async def test_an_agent_cannot_invite_list_or_remove(mesh):
    async def tries(turn):
        for call in (lambda: kept.invite("chat"), kept.list, lambda: kept.remove("chat", "ann")):
            with pytest.raises(Refused, match="An agent can't"):
                await call()
        return "refused"

    with_chat(mesh, tries)
    async with mesh:
        kept = mesh.people
        assert (await mesh.ask("alpha", "invite me")).text == "refused"


async def test_an_empty_allow_is_warned_of_only_while_nobody_has_joined(make_mesh, caplog):
    for warnings in (1, 0):
        caplog.clear()
        chat, _ = with_chat(mesh := make_mesh(), allow=())
        async with mesh:
            await joined(mesh, chat, f"person{warnings}")
        assert caplog.text.count("`agentmesh invite CHANNEL`") == warnings
