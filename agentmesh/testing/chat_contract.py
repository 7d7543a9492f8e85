"""The further tests that a connector to a chat platform passes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import anyio
import attrs
import pytest

from agentmesh.connector import COMMANDS, Attachment, Kind, Reply, Turn
from agentmesh.testing.channel_contract import ChannelContract, ChannelDriver, Scene

_AVATAR = "https://example.org/bea.png"
_PINGS = (
    "@everyone @here @room @channel @all <@&1> <@U1> <!channel> <!here|here> <!subteam^S1> "
    '<at user_id="all">all</at> <at id=all></at>'
)


@attrs.frozen(kw_only=True)
class Posted:
    """One of the bot's messages, as the people in its chat finally see it."""

    id: str
    #: Without the platform's markup. It may open with a label.
    text: str = ""
    #: The stretches that are bold, a label aside.
    bold: Sequence[str] = ()
    #: The name and the picture that the platform shows for this message, if they are not the bot's own.
    author: str = ""
    avatar: str = ""
    thread: str | None = None
    files: Sequence[Attachment] = ()
    #: Whether the platform would notify everyone, a role or a person because of its text.
    pings: bool = False


class ChatDriver(ChannelDriver):
    """Also plays a group that has ann, bob, the bot, and the outside bot "robot", which the channel allows.

    A method that is left as it is here says that the platform has no such thing, and its test is skipped.
    """

    @abstractmethod
    async def say_in_group(
        self,
        person: str,
        text: str,
        *,
        mention: bool = True,
        reply_to: Posted | None = None,
        thread: str | None = None,
    ) -> None:
        """``mention`` opens it with the platform's own mention of the bot."""

    @abstractmethod
    async def read_group(self) -> Posted:
        """Waits for the bot's next message in the group or its threads. Drafts don't count."""

    @abstractmethod
    async def read_posted(self, person: str) -> Posted:
        """``read``, with all that there is to see."""

    @abstractmethod
    async def send_file(self, person: str, file: Attachment) -> None:
        """In their direct chat."""

    @abstractmethod
    async def send_garbage(self) -> None:
        """Gives the bot events that are malformed, and one that is oversized."""

    @abstractmethod
    async def drop_connection(self) -> None:
        """Cuts the bot's connection with no goodbye. What is said next finds it away."""

    @abstractmethod
    async def limit_rate(self, person: str) -> None:
        """Answers posts to this chat with "too many" and a short wait, until ``lift_limit``."""

    @abstractmethod
    async def lift_limit(self) -> None: ...

    async def open_thread(self) -> str:
        """Returns the ``thread`` of a new one in the group."""
        raise NotImplementedError

    async def approve(self, person: str, choice: int) -> None:
        """Waits for an approval, and picks: 0 allows, 1 denies, and 2 is "always". By default in words."""
        await self.read(person)
        await self.say(person, str(choice + 1), next(self._numbers))

    async def read(self, person: str) -> str:
        return (await self.read_posted(person)).text

    _numbers: ClassVar[Any] = iter(range(10**6, 10**9))


class ChatContract(ChannelContract):
    """``ChannelContract``, with groups, files, formatting, names and faults. It takes a ``ChatDriver``."""

    #: What the platform lacks, of "replies", "other bots" and "catching up".
    lacks: ClassVar[tuple[str, ...]] = ()
    options_of_beta: ClassVar[dict[str, Any]] = {"display_name": "Bea the Checker", "avatar": _AVATAR}

    @pytest.fixture(autouse=True)
    def _keep_driver(self, driver: ChatDriver) -> None:
        self._driver = driver

    def _need(self, feature: str) -> None:
        if feature in self.lacks:
            pytest.skip(f"The platform has no {feature}.")

    async def _next(self, person: str | None = None) -> Posted:
        """In the group, or in this person's direct chat."""
        with anyio.fail_after(self.patience):
            return await (self._driver.read_posted(person) if person else self._driver.read_group())

    async def _until(self, words: str) -> Posted:
        while words not in (posted := await self._next()).text:
            pass
        return posted

    async def test_a_group_is_one_session_and_needs_a_mention(self, scene: Scene, driver: ChatDriver) -> None:
        await driver.say_in_group("ann", "among ourselves", mention=False)
        for person in ("ann", "bob"):
            await driver.say_in_group(person, f"from {person}")
            assert (await self._next()).text.endswith(f"from {person}")
        await scene.rest()
        ann, bob, direct = scene.turns
        assert ann.session_key == bob.session_key != direct.session_key and ":group:" in ann.session_key
        assert ann.origin.peer == direct.origin.peer != bob.origin.peer

    async def test_a_thread_is_a_session_and_gets_its_answer(self, scene: Scene, driver: ChatDriver) -> None:
        if type(driver).open_thread is ChatDriver.open_thread:
            pytest.skip("The platform has no threads.")
        thread = await driver.open_thread()
        for text in ("one", "two"):
            await driver.say_in_group("ann", text, thread=thread)
            assert (await self._next()).thread == thread
        await driver.say_in_group("ann", "outside")
        assert (await self._next()).thread != thread
        one, two, outside = (turn.session_key for turn in scene.turns)
        assert one == two != outside and ":thread:" in one

    async def test_each_agent_speaks_under_its_own_name(self, scene: Scene, driver: ChatDriver) -> None:
        await driver.say_in_group("ann", "@beta hello", mention="replies" in self.lacks)
        posted = await self._next()
        if posted.author:
            assert (posted.author, posted.avatar) == ("Bea the Checker", _AVATAR)
        else:
            assert posted.text.startswith("[Bea the Checker]")
        assert [turn.agent for turn in scene.turns] == ["beta"]

    async def test_a_reply_reaches_the_agent_that_wrote(self, scene: Scene, driver: ChatDriver) -> None:
        self._need("replies")
        await driver.say_in_group("ann", "@beta hello", mention=False)
        await driver.say_in_group("bob", "why?", mention=False, reply_to=await self._next())
        await self._until("why?")
        assert [turn.agent for turn in scene.turns] == ["beta", "beta"]

    async def test_it_never_hears_itself(self, scene: Scene, driver: ChatDriver) -> None:
        async def alpha(turn: Turn) -> str:
            return "finished" if turn.kind == Kind.RESULT else "@beta check the figures"

        async def beta(turn: Turn) -> str:
            return "checked"

        scene.alpha, scene.beta = alpha, beta
        await driver.say_in_group("ann", "begin")
        await self._until("finished")
        await scene.rest()
        assert [turn.agent for turn in scene.turns] == ["alpha", "beta", "alpha", "alpha"]

    async def test_another_bot_gets_only_the_hops_that_are_left(
        self, scene: Scene, driver: ChatDriver
    ) -> None:
        self._need("other bots")
        for text in ("one", "two"):
            await driver.say_in_group("robot", text)
            await self._until(text)
        one, two = scene.turns
        assert not one.origin.person and two.hops_left < one.hops_left

    async def test_a_command_works_in_a_group(self, scene: Scene, driver: ChatDriver) -> None:
        await driver.say_in_group("ann", "/help")
        assert "steer: " in (await self._next()).text
        assert scene.turns == []

    async def test_every_command_is_answered_with_no_agent(self, scene: Scene) -> None:
        for name in COMMANDS:
            await scene.say(f"/{name}")
            assert await scene.read()
        assert scene.turns == []

    async def test_an_agents_text_pings_nobody_and_stays_text(self, scene: Scene, driver: ChatDriver) -> None:
        plain = "1 < 2 & 3 > 2, &amp; <b>a</b> snake_case_name *starred* ||b|| <#C1> :smile:"

        async def alpha(turn: Turn) -> str:
            await turn.progress(_PINGS)
            return _PINGS if turn.text.endswith("shout") else "**Note** " + plain.replace("*", r"\*")

        scene.alpha = alpha
        await driver.say_in_group("ann", "shout")
        posted = await self._next()
        assert not posted.pings and "everyone" in posted.text
        await scene.say("markup")
        posted = await self._next("ann")
        assert (posted.text.replace("\u200b", ""), list(posted.bold)) == (f"Note {plain}", ["Note"])

    async def test_files_go_in_and_out(self, scene: Scene, driver: ChatDriver) -> None:
        data = bytes(range(256)) * 40

        async def alpha(turn: Turn) -> Reply:
            (file,) = turn.attachments
            return Reply("", [Attachment(f"back-{file.name}", file.data[::-1])])

        scene.alpha = alpha
        await driver.send_file("ann", Attachment("春 notes.pdf", data))
        (file,) = (await self._next("ann")).files
        assert (file.name, file.data) == ("back-春 notes.pdf", data[::-1])

    async def test_an_approval_is_allowed_denied_or_always(self, scene: Scene, driver: ChatDriver) -> None:
        async def alpha(turn: Turn) -> str:
            return str([await turn.approve("Delete it?") for _ in range(4)])

        scene.alpha = alpha
        await scene.say("tidy up")
        for choice in (0, 1, 2):
            with anyio.fail_after(self.patience):
                await driver.approve("ann", choice)
        assert (await scene.read_through("]"))[-1] == "[True, False, True, True]"
        assert scene.heard("alpha") == ["tidy up"]

    async def test_garbage_is_skipped_and_the_next_event_served(
        self, scene: Scene, driver: ChatDriver
    ) -> None:
        await scene.rest()
        await driver.send_garbage()
        await scene.say("after")
        assert (await scene.read_through("after"))[-1] == "heard after"

    async def test_it_catches_up_after_a_lost_connection(self, scene: Scene, driver: ChatDriver) -> None:
        self._need("catching up")
        await scene.rest()
        await driver.drop_connection()
        for word in ("one", "two"):
            await scene.say(word)
        assert await scene.rest() == ["heard one", "heard two"]

    async def test_a_code_works_in_a_group_and_its_sender_is_caught_up_on(
        self, nobody_allowed: None, scene: Scene, driver: ChatDriver
    ) -> None:
        code = await scene.mesh.people.invite("subject")
        if "other bots" not in self.lacks:
            await driver.say_in_group("robot", code)
            await self._until("***")
        await driver.say_in_group("ann", code)
        await self._until("allowed now")
        assert await scene.rest() == []
        if "catching up" not in self.lacks:
            await driver.drop_connection()
        await scene.say("one")
        assert await scene.rest() == ["heard one"]

    async def test_a_wait_in_one_chat_holds_up_no_other(self, scene: Scene, driver: ChatDriver) -> None:
        await driver.limit_rate("ann")
        await scene.say("held")
        assert await scene.rest("bob") == []
        await driver.lift_limit()
        assert await scene.rest() == ["heard held"]
