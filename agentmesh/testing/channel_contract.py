"""The tests that every channel connector passes."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, ClassVar

import anyio
import attrs
import pytest

import agentmesh
from agentmesh.connector import AgentError, ChannelConnector, Kind, Reply, Turn


class ChannelDriver(ABC):
    """A stand-in for the people on the far side of a channel: "ann" and "bob", each in a direct chat."""

    @abstractmethod
    async def say(self, person: str, text: str, number: int) -> None:
        """Sends a message. The same ``number`` again is the same message, delivered twice."""

    @abstractmethod
    async def say_as_stranger(self, text: str) -> None:
        """Tries to send a message as someone whom the channel should not hear."""

    @abstractmethod
    async def read(self, person: str) -> str:
        """Waits for this person's next message, and returns its text. Typing and drafts don't count."""

    def drafts(self, person: str) -> Sequence[str]:
        """All partial text that this person has been shown."""
        return ()

    async def press(self, person: str, option: int) -> None:
        """Presses a button of this person's last question, counted from 0, even if it has gone since."""
        raise NotImplementedError


async def _echo(turn: Turn) -> str:
    return f"heard {turn.text}"


async def _painter(turn: Turn) -> str:
    return f"painted {await turn.ask_user('Which colour?', ['red', 'blue'])}"


@attrs.define
class Scene:
    """The channel's agent, alpha, and its colleague, beta. Tests give them their scripts."""

    driver: ChannelDriver
    patience: float
    alpha: Callable[[Turn], Awaitable[Reply | str | None]] = _echo
    beta: Callable[[Turn], Awaitable[Reply | str | None]] = _echo
    turns: list[Turn] = attrs.Factory(list)
    _numbers: Iterator[int] = attrs.Factory(lambda: itertools.count(1))
    mesh: agentmesh.Mesh = attrs.field(init=False)

    async def take_turn(self, turn: Turn) -> Reply | str | None:
        self.turns.append(turn)
        if turn.text.startswith("ping"):
            return turn.text.replace("ping", "pong")
        return await (self.alpha if turn.agent == "alpha" else self.beta)(turn)

    def heard(self, agent: str) -> list[str]:
        return [turn.text for turn in self.turns if turn.agent == agent and turn.text != "ping"]

    async def say(self, text: str, person: str = "ann", number: int | None = None) -> int:
        number = number or next(self._numbers)
        with anyio.fail_after(self.patience):
            await self.driver.say(person, text, number)
        return number

    async def read(self, person: str = "ann") -> str:
        with anyio.fail_after(self.patience):
            return await self.driver.read(person)

    async def read_through(self, ending: str, person: str = "ann") -> list[str]:
        texts = [await self.read(person)]
        while not texts[-1].rstrip().endswith(ending):
            texts.append(await self.read(person))
        return texts

    async def rest(self, person: str = "ann") -> list[str]:
        """All that is still to come. A chat keeps its order, so that is what precedes one more answer."""
        await self.say("ping", person)
        return (await self.read_through("pong", person))[:-1]

    async def wait(self, event: anyio.Event) -> None:
        with anyio.fail_after(self.patience):
            await event.wait()


class ChannelContract:
    """The tests that every channel connector must pass.

    Subclass this, and supply the connector and a ``ChannelDriver`` that plays its people::

        class TestMine(ChannelContract):
            @pytest.fixture
            def connector(self, service):
                return Mine(url=service.url, allow=["ann", "bob"])

            @pytest.fixture
            def driver(self, service):
                return MyDriver(service)

    Each test has its own mesh, which starts after both fixtures. Override the fixture ``mesh_options``
    to pass more to ``Mesh``.
    """

    pytestmark: ClassVar[Any] = [pytest.mark.anyio]
    #: Seconds that one message may take to arrive.
    patience: ClassVar[float] = 60
    options_of_beta: ClassVar[dict[str, Any]] = {}

    @pytest.fixture(scope="session")
    @classmethod
    def anyio_backend(cls) -> str:
        return "asyncio"

    @pytest.fixture
    def mesh_options(self) -> dict[str, Any]:
        return {}

    @pytest.fixture
    async def scene(
        self, connector: ChannelConnector, driver: ChannelDriver, mesh_options: dict[str, Any]
    ) -> AsyncIterator[Scene]:
        scene = Scene(driver, self.patience)
        scene.mesh = mesh = agentmesh.Mesh(**mesh_options)
        mesh.agent("alpha")(scene.take_turn)
        mesh.agent("beta", **self.options_of_beta)(scene.take_turn)
        mesh.add("subject", connector, agent="alpha")
        async with mesh:
            yield scene

    async def test_a_reply_reaches_only_the_one_who_asked(self, scene: Scene) -> None:
        await scene.say("from Ann", "ann")
        await scene.say("from Bob", "bob")
        assert await scene.rest("ann") == ["heard from Ann"]
        assert await scene.rest("bob") == ["heard from Bob"]
        assert len({turn.session_key for turn in scene.turns}) == 2

    async def test_messages_keep_their_order(self, scene: Scene) -> None:
        words = ["one", "two", "three", "four"]
        for word in words:
            await scene.say(word)
        assert await scene.rest() == [f"heard {word}" for word in words]

    async def test_a_message_delivered_twice_is_one_turn(self, scene: Scene) -> None:
        number = await scene.say("once")
        await scene.say("once", number=number)
        assert await scene.rest() == ["heard once"]
        assert scene.heard("alpha") == ["once"]

    async def test_a_stranger_is_not_heard(self, scene: Scene) -> None:
        with anyio.fail_after(self.patience):
            await scene.driver.say_as_stranger("let me in")
        assert await scene.rest() == []
        assert scene.heard("alpha") == []

    async def test_carries_text_that_is_not_ascii(self, scene: Scene) -> None:
        text = "Grüße，你好 👩‍👩‍👧 שלום 𝔘"
        await scene.say(text)
        assert await scene.read() == f"heard {text}"

    async def test_a_long_reply_arrives_whole(self, scene: Scene) -> None:
        words = [f"word{number}" for number in range(1200)]

        async def alpha(turn: Turn) -> str:
            return " ".join(words)

        scene.alpha = alpha
        await scene.say("tell me everything")
        assert " ".join(await scene.rest()).split() == words

    async def test_a_failure_is_one_notice_that_names_the_cause(self, scene: Scene) -> None:
        async def alpha(turn: Turn) -> str:
            raise AgentError("the disk is full")

        scene.alpha = alpha
        await scene.say("work")
        (notice,) = await scene.rest()
        assert "the disk is full" in notice

    async def test_repeated_failures_are_told_briefly_and_to_no_agent(self, scene: Scene) -> None:
        async def alpha(turn: Turn) -> str:
            raise AgentError("@beta I am out of quota")

        scene.alpha = alpha
        for text in ("hello", "anyone there", "still waiting"):
            await scene.say(text)
        notices = await scene.rest()
        assert 1 <= len(notices) <= 3
        assert all("out of quota" in notice and len(notice) < 500 for notice in notices)
        assert scene.heard("beta") == []

    async def test_help_needs_no_agent(self, scene: Scene) -> None:
        await scene.say("/help")
        assert "stop: " in await scene.read()
        assert scene.turns == []

    async def test_stop_ends_a_loop_and_drops_what_waits(self, scene: Scene) -> None:
        stuck, cancelled = anyio.Event(), anyio.Event()

        async def alpha(turn: Turn) -> str:
            if len(scene.heard("alpha")) == 3:
                stuck.set()
                try:
                    await anyio.sleep_forever()
                finally:
                    cancelled.set()
            return "@beta check the figures once more"

        scene.alpha = alpha
        await scene.say("begin")
        await scene.wait(stuck)
        await scene.say("waiting")
        await scene.say("/stop")
        await scene.wait(cancelled)
        await scene.rest()
        assert [turn.agent for turn in scene.turns[:-1]] == ["alpha", "beta", "alpha", "beta", "alpha"]

    async def test_a_question_is_answered_by_the_askers_next_message(self, scene: Scene) -> None:
        scene.alpha = _painter
        await scene.say("paint it")
        question = await scene.read()
        assert all(words in question for words in ("Which colour?", "red", "blue"))
        assert await scene.rest("bob") == []
        number = await scene.say("green")
        await scene.say("green", number=number)
        assert await scene.rest() == ["painted green"]
        assert scene.heard("alpha") == ["paint it"]

    async def test_a_button_answers_a_question_once(self, scene: Scene) -> None:
        if getattr(type(scene.driver), "press", None) in (None, ChannelDriver.press):
            pytest.skip("The driver presses no buttons.")
        scene.alpha = _painter
        await scene.say("paint it")
        await scene.read()
        with anyio.fail_after(self.patience):
            await scene.driver.press("ann", 1)
            assert await scene.read() == "painted blue"
            await scene.driver.press("ann", 0)
        (refusal,) = await scene.rest()
        assert "closed" in refusal
        assert scene.heard("alpha") == ["paint it"]

    async def test_silence_shows_nothing_and_hides_no_words(self, scene: Scene) -> None:
        answers = {
            "blank": None,
            "marker": "NO_REPLY",
            "both": "Done.\nNO_REPLY",
            "streamed": "NO_REPLY",
            "lookalike": "NO, that is wrong",
        }

        async def alpha(turn: Turn) -> str | None:
            if turn.text == "streamed":
                await turn.progress("NO_")
                await turn.progress("NO_REPLY")
            return answers[turn.text]

        scene.alpha = alpha
        for text in answers:
            await scene.say(text)
        assert await scene.rest() == ["Done.", "NO, that is wrong"]
        assert not [draft for draft in scene.driver.drafts("ann") if "NO_" in draft]

    async def test_progress_hands_nothing_over(self, scene: Scene) -> None:
        words = "@beta " + " ".join(f"word{number}" for number in range(1200))
        heard_early: list[str] = []

        async def alpha(turn: Turn) -> str:
            if turn.kind == Kind.RESULT:
                return "finished"
            for number in range(5):
                await turn.progress(f"reading file {number}", kind="tool")
            for end in range(500, len(words), 500):
                await turn.progress(words[:end])
            heard_early.extend(scene.heard("beta"))
            return words

        async def beta(turn: Turn) -> str:
            return "checked"

        scene.alpha, scene.beta = alpha, beta
        await scene.say("begin")
        await scene.read_through("finished")
        (task,) = scene.heard("beta")
        assert words.removeprefix("@beta ") in task
        assert heard_early == []

    @pytest.fixture
    def nobody_allowed(self, connector: ChannelConnector) -> None:
        """Empties the connector's ``allow``."""
        if not connector.traits.invitations:
            pytest.skip("The channel takes no invitations.")
        setattr(connector, "allow", ())  # noqa: B010 - no base class has it

    async def test_a_code_allows_one_person_until_they_are_removed(
        self, nobody_allowed: None, scene: Scene, caplog: pytest.LogCaptureFixture
    ) -> None:
        people = scene.mesh.people
        code, second = await people.invite("subject"), await people.invite("subject")
        number = await scene.say(f"`{code.lower()}` ")
        assert "allowed now" in await scene.read()
        await scene.say(f"`{code.lower()}` ", number=number)
        await scene.say("hello")
        assert await scene.rest() == ["heard hello"]

        await scene.say("let me in", "bob")
        await scene.say(code, "bob")
        assert "wrong, used or expired" in await scene.read("bob")

        ann, _ = await people.list()
        await people.remove("subject", ann.id)
        await scene.say("still here")
        await scene.say(f"/start {second}")
        assert "allowed now" in await scene.read()
        assert await scene.rest() == []
        assert scene.heard("alpha") == ["hello"]
        assert code[-9:] not in caplog.text.upper()
