import base64
import os
from contextlib import asynccontextmanager

import acp
import anyio
import pytest
from acp import schema

from agentmesh import Attachment
from tests.serve.scene import AGENTMESH, PATIENCE, Scene
from tests.waiting import until

pytestmark = pytest.mark.anyio


class Editor:
    """The official client's other half: it keeps what the agent sends."""

    def __init__(self):
        self.updates, self.questions = [], []
        self.choice = "allow_once"

    async def session_update(self, session_id, update, **rest):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **rest):
        self.questions.append(tool_call.title)
        self.options = options
        chosen = next((option for option in options if option.kind == self.choice), None)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    @property
    def blocks(self):
        return [update.content for update in self.updates if isinstance(update, schema.AgentMessageChunk)]

    @property
    def text(self):
        return "".join(block.text for block in self.blocks if block.type == "text")

    async def open(self):
        self.session = (await self.agent.new_session(cwd="/", mcp_servers=[])).session_id

    async def prompt(self, text, *blocks):
        """The stop reason."""
        self.updates.clear()
        prompt = [schema.TextContentBlock(type="text", text=text), *blocks]
        with anyio.fail_after(PATIENCE):
            return (await self.agent.prompt(session_id=self.session, prompt=prompt)).stop_reason


@asynccontextmanager
async def spawned(folder, *options, agent="worker", **variables):
    editor, command = Editor(), [*AGENTMESH, "acp", "--agent", agent, *options]
    async with acp.spawn_agent_process(editor, *command, cwd=folder, env=variables) as (
        editor.agent,
        process,
    ):
        editor.process = process
        editor.hello = await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        await editor.open()
        yield editor


@pytest.fixture(scope="module")
async def shared(tmp_path_factory):
    """One process for most tests, since each takes seconds to start. It connects anew for each prompt."""
    folder = tmp_path_factory.mktemp("acp")
    async with spawned(folder) as editor:
        yield folder, editor


@pytest.fixture
async def editor(shared):
    await shared[1].open()
    return shared[1]


@pytest.fixture
async def scene(shared):
    async with Scene.with_file(shared[0]) as scene:
        yield scene


async def test_text_streams_and_adds_up_to_the_reply(scene, editor):
    async def work(turn):
        await turn.progress("grep", kind="tool")
        for draft in ("One", "One two"):
            await turn.progress(draft)
            await until(lambda: editor.text == draft)  # noqa: B023
        return "One two three"

    scene.work = work
    assert await editor.prompt("count") == "end_turn"
    assert [block.text for block in editor.blocks] == ["One", " two", " three"]
    assert editor.updates[0].title == "worker: grep"


async def test_a_delegates_drafts_are_not_the_answer(scene, editor):
    async def host(turn):
        await turn.progress("private notes")
        await turn.progress("last", kind="tool")
        await until(lambda: any(getattr(update, "title", "") == "host: last" for update in editor.updates))
        return "42"

    async def work(turn):
        return f"It is {await turn.ask('host', 'what?')}"

    scene.host, scene.work = host, work
    await editor.prompt("ask around")
    assert editor.text == "It is 42"


async def test_images_and_resources_go_in_and_files_come_out(scene, editor):
    data = base64.b64encode(b"\x89PNG").decode()
    notes = schema.TextResourceContents(uri="file:///notes.md", text="milk")
    blob = schema.BlobResourceContents(uri="file:///a%20b.pdf", blob=data)
    await editor.prompt(
        "look",
        schema.ImageContentBlock(type="image", data=data, mime_type="image/png"),
        schema.EmbeddedResourceContentBlock(type="resource", resource=notes),
        schema.EmbeddedResourceContentBlock(type="resource", resource=blob),
        schema.ResourceContentBlock(type="resource_link", name="todo", uri="file:///todo.md"),
    )
    [turn] = scene.turns
    assert (
        turn.text == 'look\n\n<resource uri="file:///notes.md">\nmilk\n</resource>\n\n[todo](file:///todo.md)'
    )
    assert list(turn.attachments) == [Attachment("image.png", b"\x89PNG"), Attachment("a b.pdf", b"\x89PNG")]
    _, image, file = editor.blocks
    assert (image.data, file.resource.blob, file.resource.mime_type) == (data, data, "application/pdf")


async def test_an_approval_is_a_permission_request(scene, editor):
    async def work(turn):
        return str(await turn.approve("rm -r build"))

    scene.work = work
    for editor.choice, answer in (("allow_once", "True"), ("reject_once", "False"), (None, "False")):
        await editor.prompt("clean up")
        assert (editor.questions.pop(), editor.text) == ("worker: rm -r build", answer)


async def test_always_is_offered_with_what_it_covers_and_holds_for_that_alone(scene, editor):
    async def work(turn):
        return str(await turn.approve(f"{turn.text}\x1b[2J", kind=turn.text.split()[0]))

    scene.work, editor.choice = work, "allow_always"
    editor.questions.clear()
    for text in ("rm a", "rm b", "curl c"):
        await editor.prompt(text)
        assert editor.text == "True"
    assert editor.questions == ["worker: rm a\\x1b[2J", "worker: curl c\\x1b[2J"]
    assert editor.options[1].name == "Always, in this session: curl"


async def curious(turn):
    if turn.corrections:
        return f"now {turn.corrections[-1]}"
    colour = await turn.ask_user("```\n# Which \x1b[2Jcolour?", ["red", "blue"])
    return f"{colour}, {await turn.approve('Paint?')}"


async def test_a_question_ends_the_prompt_and_the_next_one_answers_it(scene, editor):
    scene.work, editor.choice = curious, "allow_once"
    assert await editor.prompt("paint") == "end_turn"
    assert editor.text == (
        "````text\nworker asks: ```\n# Which \\x1b[2Jcolour?\n1. red\n2. blue\n````\n\n"
        "Your next message is the answer."
    )
    offered = [command.name for command in editor.updates[-1].available_commands]
    assert offered == ["stop", "steer", "continue", "status", "usage"]
    await editor.prompt("/status")
    assert "worker waits for an answer" in editor.text
    asked = editor.session
    await editor.open()
    await editor.prompt("/stop")
    assert editor.text == "Nothing is running here."
    editor.session = asked
    assert (await editor.prompt("2"), editor.text) == ("end_turn", "blue, True")
    assert len(scene.turns) == 1


@pytest.mark.parametrize(("typed", "turns"), [("2", 1), ("something new", 2)])
async def test_after_a_question_has_closed_the_next_prompt_gets_what_it_missed(scene, editor, typed, turns):
    async def work(turn):
        return f"got {await turn.ask_user('Which?', ['red', 'blue'])}" if turn.text == "paint" else "new work"

    scene.work = work
    await editor.prompt("paint")
    await scene.mesh.answer(scene.turns[0].chain, None)
    await editor.prompt(typed)
    late = "That question is closed, so this was not passed on.\n\ngot None"
    assert (editor.text, len(scene.turns)) == (late if turns == 1 else "got None\n\nnew work", turns)


async def test_steer_and_stop_work_while_a_question_waits(scene, editor):
    scene.work = curious
    await editor.prompt("paint")
    await editor.prompt("/steer green")
    assert editor.text == "The correction goes to the running work.\n\nnow green"
    await editor.prompt("paint")
    await editor.prompt("/stop")
    assert (await scene.mesh.result(scene.turns[-1].chain, timeout=PATIENCE)).reason == "cancelled"
    await editor.prompt("1")
    assert (scene.turns[-1].text, "worker asks" in editor.text) == ("1", True)


async def test_a_second_prompt_steers_the_one_that_runs(scene, editor):
    async def work(turn):
        return f"now {turn.corrections[-1]}" if turn.corrections else await anyio.sleep_forever()

    scene.work = work
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(editor.prompt, "work")
        await until(lambda: scene.turns)
        await editor.prompt("/steer faster")
    assert "now faster" in editor.text
    for command in ("steer", "continue"):
        await editor.prompt("/steer again" if command == "steer" else "/continue")
        assert editor.text.endswith(f"there is nothing to {command}.") and "\n" not in editor.text
    assert len(scene.turns) == 2


async def test_cancel_stops_the_turn_and_the_session_goes_on(scene, editor):
    async def cancel():
        await scene.hanging.wait()
        await editor.agent.cancel(session_id=editor.session)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cancel)
        assert await editor.prompt("hang") == "cancelled"
    await until(scene.cancelled.is_set)
    assert (await editor.prompt("next"), editor.text) == ("end_turn", "done: next")


async def test_a_limit_is_told_and_is_the_stop_reason(scene, editor):
    async def again(turn):
        return f"@{'host' if turn.agent == 'worker' else 'worker'} once more, please"

    async def answer(turn):
        return "more"

    scene.work, scene.host = again, answer
    assert await editor.prompt("go") == "max_turn_requests"
    assert editor.text.count("max_hops") == 1

    async def finish(turn):
        return f"finished: {await turn.ask_user('Sure?')}"

    scene.work = finish
    await editor.prompt("/continue")
    assert "worker asks: Sure?" in editor.text
    assert (await editor.prompt("yes"), editor.text) == ("end_turn", "finished: yes")
    await editor.prompt("/continue")
    assert editor.text.endswith("nothing to continue.")


async def test_failures_and_bad_input_are_errors_that_say_why(scene, editor):
    with pytest.raises(acp.RequestError, match="out of quota"):
        await editor.prompt("fail")
    with pytest.raises(acp.RequestError, match="empty"):
        await editor.prompt(" ")
    with pytest.raises(acp.RequestError, match="not base64"):
        await editor.prompt("x", schema.ImageContentBlock(type="image", data="!", mime_type="image/png"))
    with pytest.raises(acp.RequestError, match="not found"):
        await editor.agent.load_session(cwd="/", session_id="another agent's", mcp_servers=[])


async def test_a_mesh_that_is_down_is_an_error_that_gives_the_cure(editor):
    with pytest.raises(acp.RequestError, match="agentmesh up"):
        await editor.prompt("hello")


@pytest.mark.slow
async def test_a_later_process_loads_a_session_and_its_exit_stops_the_turn(scene, editor, shared):
    await editor.prompt("first")
    first = editor.session
    await editor.open()
    await editor.prompt("unrelated")
    async with spawned(shared[0]) as later:
        assert later.hello.agent_capabilities.load_session
        await later.agent.load_session(cwd="/", session_id=first, mcp_servers=[])
        later.session = first

        async def quit():
            await scene.hanging.wait()
            later.process.stdin.close()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(quit)
            with pytest.raises(ConnectionError):
                await later.prompt("hang")
        await until(scene.cancelled.is_set)
    one, unrelated, two = (turn.session_key for turn in scene.turns)
    assert one == two != unrelated


@pytest.mark.parametrize("by_url", [True, False])
@pytest.mark.slow
async def test_with_an_agents_token_a_peer_keeps_its_session_and_the_agent_its_limits(filed, by_url):
    async def host(turn):
        await editor.prompt("during a turn")

    filed.host = host
    variables = {"AGENTMESH_TOKEN": filed.token} | ({"AGENTMESH_URL": filed.url} if by_url else {})
    async with spawned(os.sep if by_url else filed.file.parent, "--peer", "ann", **variables) as editor:
        await editor.prompt("outside")
        assert editor.text == "done: outside"
        await editor.open()
        await filed.mesh.ask("host", "go", peer="bob", timeout=PATIENCE)
    assert [(turn.sender, turn.hops_left) for turn in filed.turns] == [("host", 9), ("host", 8)]
    [session] = {turn.session_key for turn in filed.turns}
    assert session.endswith(":ann")


@pytest.mark.parametrize(("last", "shown"), [("Part 2.", "Part 2."), (None, "drawn")])
async def test_interim_words_are_shown_once(scene, editor, last, shown):
    async def work(turn):
        return last if turn.kind == "result" else "Part 1.\n\n@host draw it"

    async def host(turn):
        return "drawn"

    scene.host, scene.work = host, work
    assert await editor.prompt("go") == "end_turn"
    assert editor.text == f"Part 1.\n\n@host draw it\n\n{shown}"
