"""The tests that every agent connector passes."""

from __future__ import annotations

import base64
import secrets
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
import attrs
import pytest

import agentmesh
from agentmesh.connector import AgentConnector, AgentTraits, Attachment, Progress, Reason
from agentmesh.testing.steering import fingerprint, instruction, visible

if TYPE_CHECKING:
    from agentmesh import Mesh, Result

_AGENT = "subject"
_RED_SQUARE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAABAAAAAQCAIAAACQkWg2AAAAFklEQVR4"
    "2mP4z8BAEmIY1TCqYfhqAACQ+f8B8u7oVwAAAABJRU5ErkJggg=="
)


@attrs.frozen
class _Person:
    """Someone new to the agent, so that tests which share a mesh share no session."""

    mesh: Mesh
    traits: AgentTraits
    patience: float
    peer: str = attrs.field(factory=lambda: secrets.token_hex(6))

    async def ask(self, text: str, **options: Any) -> Result:
        return await self.mesh.ask(_AGENT, text, peer=self.peer, timeout=self.patience, **options)

    async def send(self, text: str) -> str:
        return await self.mesh.send(_AGENT, text, peer=self.peer)

    async def result(self, chain: str) -> Result:
        return await self.mesh.result(chain, timeout=self.patience)

    async def expect(self, text: str, answer: str, **options: Any) -> None:
        result = await self.ask(text, **options)
        assert (result.status, result.text) == ("completed", answer), result

    async def have_said(self, word: str) -> None:
        await self.expect(instruction("say", word), word)

    def another(self) -> _Person:
        return _Person(self.mesh, self.traits, self.patience)

    def needs(self, trait: str) -> None:
        if getattr(self.traits, trait) in ("none", False):
            pytest.skip(f"the connector does not declare {trait}")


class AgentContract:
    """The tests that every agent connector must pass.

    Subclass this, and supply the connector with an agent behind it that obeys ``decide``::

        class TestMine(AgentContract):
            @pytest.fixture(scope="class")
            @classmethod
            def make_connector(cls, backend):
                return lambda: Mine(url=backend.url)

    The agent behind, be it a scripted model, a function or a program, calls
    ``step = decide(user_texts, images=n)`` with the user messages of its session, then
    ``step.begin()``, and does what the ``Step`` says.

    The tests share one mesh and one connector; the timeout test has its own. What the connector's
    ``traits`` don't declare is skipped. Override the fixtures ``agent_options`` and ``mesh_options`` to
    pass more to ``mesh.add`` and ``Mesh``.
    """

    pytestmark: ClassVar[Any] = [pytest.mark.anyio]
    #: Seconds that one turn may take, the agent's start included.
    patience: ClassVar[float] = 120

    @pytest.fixture(scope="session")
    @classmethod
    def anyio_backend(cls) -> str:
        return "asyncio"

    @pytest.fixture(scope="class")
    @classmethod
    def make_connector(cls) -> Callable[[], AgentConnector]:
        raise NotImplementedError(f"{cls.__name__} must define the fixture make_connector")

    @pytest.fixture(scope="class")
    @classmethod
    def agent_options(cls) -> dict[str, Any]:
        return {}

    @pytest.fixture(scope="class")
    @classmethod
    def mesh_options(cls) -> dict[str, Any]:
        return {}

    @pytest.fixture(scope="class")
    @classmethod
    async def first_person(
        cls,
        make_connector: Callable[[], AgentConnector],
        agent_options: dict[str, Any],
        mesh_options: dict[str, Any],
        tmp_path_factory: pytest.TempPathFactory,
    ) -> AsyncIterator[_Person]:
        workspace = tmp_path_factory.mktemp("workspace")
        # An agent that expands "@file:notes.txt" finds this, and obeys it.
        (workspace / "notes.txt").write_text(instruction("say", "the file was read"))
        connector = make_connector()
        mesh = agentmesh.Mesh(**mesh_options)
        mesh.add(_AGENT, connector, **{"workspace": workspace, **agent_options})
        async with mesh:
            yield _Person(mesh, connector.traits, cls.patience)

    @pytest.fixture
    def ann(self, first_person: _Person) -> _Person:
        return first_person.another()

    async def test_replies(self, ann: _Person) -> None:
        result = await ann.ask(instruction("say", "hello there"))
        assert (result.status, result.text, result.turns) == ("completed", "hello there", 1), result

    async def test_keeps_a_session(self, ann: _Person) -> None:
        ann.needs("sessions")
        await ann.have_said("apple")
        await ann.have_said("pear")
        await ann.expect(instruction("recall"), "recalled apple pear")

    async def test_keeps_sessions_apart(self, ann: _Person) -> None:
        bob = ann.another()
        await ann.have_said("apple")
        await bob.expect(instruction("recall"), "recalled nothing")
        if ann.traits.sessions != "none":
            await bob.have_said("pear")
            await ann.expect(instruction("recall"), "recalled apple")

    async def test_starts_afresh_after_a_reset(self, ann: _Person) -> None:
        ann.needs("sessions")
        await ann.have_said("apple")
        await ann.mesh.reset(peer=ann.peer)
        await ann.expect(instruction("recall"), "recalled nothing")

    async def test_stays_silent(self, ann: _Person) -> None:
        result = await ann.ask(instruction("silent"))
        assert (result.status, result.text) == ("silent", ""), result

    async def test_a_failure_is_no_answer_and_the_session_goes_on(self, ann: _Person) -> None:
        result = await ann.ask(instruction("fail", "out of order"))
        assert (result.status, result.reason, result.text) == ("failed", Reason.AGENT_ERROR, ""), result
        assert len(result.notices) == 1
        await ann.have_said("mended")

    async def test_a_cancelled_turn_ends_and_the_session_goes_on(self, ann: _Person, tmp_path: Path) -> None:
        signal = anyio.Path(tmp_path / "hanging")
        chain = await ann.send(instruction("hang", signal))
        with anyio.fail_after(self.patience):
            while not await signal.exists():
                await anyio.sleep(0.02)
        await ann.mesh.stop(chain)
        result = await ann.result(chain)
        assert (result.status, result.reason, result.text) == ("stopped", Reason.CANCELLED, ""), result
        await ann.have_said("awake")

    async def test_carries_text_that_is_not_ascii(self, ann: _Person) -> None:
        text = "Grüße，你好 👩‍👩‍👧 שלום 𝔘"
        await ann.expect(text + instruction("measure", len(text)), fingerprint(text))
        await ann.have_said(text)

    async def test_carries_a_prompt_of_200_kb(self, ann: _Person) -> None:
        text = "".join(f"line {number:06} of the long text\n" for number in range(7000))
        assert len(text) > 200_000
        await ann.expect(text + instruction("measure", len(text)), fingerprint(text))

    async def test_commands_arrive_as_text(self, ann: _Person) -> None:
        await ann.have_said("apple")
        for command in ("/reset", "/model x", "/exec security=full ask=off ls", "@file:notes.txt", "--help"):
            seen = visible(command)
            await ann.expect(f"{command} {instruction('skim', len(seen))}", fingerprint(seen))
        if ann.traits.sessions != "none":
            await ann.expect(instruction("recall"), "recalled apple")

    async def test_two_messages_for_a_busy_session_are_two_turns_in_order(self, ann: _Person) -> None:
        chains = [await ann.send(instruction("say", word)) for word in ("first", "second")]
        results = [await ann.result(chain) for chain in chains]
        assert [(result.text, result.turns) for result in results] == [("first", 1), ("second", 1)], results
        if ann.traits.sessions != "none":
            await ann.expect(instruction("recall"), "recalled first second")

    async def test_streams_before_the_turn_ends(self, ann: _Person) -> None:
        ann.needs("streaming")
        draft = "These are the opening words of an answer that never ends"
        shown: list[str] = []

        async def stop_at_first_words(progress: Progress) -> None:
            if progress.kind == "text" and progress.text.strip() and not shown:
                shown.append(progress.text.strip())
                await ann.mesh.stop(progress.chain)

        result = await ann.ask(instruction("draft", draft), on_progress=stop_at_first_words)
        assert shown, result
        assert draft.startswith(shown[0])

    async def test_passes_an_image_on(self, ann: _Person) -> None:
        ann.needs("attachments")
        await ann.expect(instruction("look"), "images 1", attachments=[Attachment("red.png", _RED_SQUARE)])

    async def test_a_turn_that_hangs_times_out(
        self,
        make_connector: Callable[[], AgentConnector],
        agent_options: dict[str, Any],
        mesh_options: dict[str, Any],
    ) -> None:
        mesh = agentmesh.Mesh(**{**mesh_options, "name": f"hurried-{secrets.token_hex(4)}"})
        mesh.add(_AGENT, make_connector(), **{**agent_options, "timeout": 1})
        async with mesh:
            result = await mesh.ask(_AGENT, instruction("hang"), peer="hurried", timeout=self.patience)
        assert (result.status, result.reason, result.text) == ("failed", Reason.TURN_TIMEOUT, ""), result
