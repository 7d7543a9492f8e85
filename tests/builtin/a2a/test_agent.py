"""The ``a2a`` agent against the official SDK's own server."""

from collections import defaultdict

import anyio
import pytest
from a2a.types import Part, TaskState
from starlette.responses import Response

from agentmesh import Attachment
from agentmesh.builtin.a2a import A2A
from agentmesh.testing import AgentContract, decide
from tests.builtin.a2a.sdk_server import TOKEN, sdk_server
from tests.servers import free_port
from tests.waiting import until

pytestmark = pytest.mark.anyio

KINDS = {
    "streams": {},
    "polled": {"streaming": False},
    "rest": {"binding": "HTTP+JSON"},
    "0.3": {"version": "0.3"},
}


def words(updater, text):
    return updater.new_agent_message([Part(text=text)])


async def echo(context, updater):
    await updater.add_artifact([Part(text="you ")], artifact_id="a")
    await updater.add_artifact([Part(text="said "), *context.message.parts], artifact_id="a", append=True)
    await updater.complete(words(updater, "Done."))


async def tailor(context, updater):
    """Asks the same question until it hears "no"."""
    if context.get_user_input() == "no":
        heard = [message.parts[0].text for message in context.current_task.history]
        await updater.complete(words(updater, " ".join(text for text in heard if text != "More?")))
    else:
        await updater.requires_input(words(updater, "More?"))


def joined(mesh, remote, options=None, **keys):
    mesh.add("remote", A2A(**{"url": remote.url, "token": TOKEN, **keys}), **options or {})
    return mesh


class TestA2A(AgentContract):
    @pytest.fixture(scope="class")
    @classmethod
    async def make_connector(cls):
        heard = defaultdict(list)

        async def obey(context, updater):
            heard[context.context_id].append(context.get_user_input())
            images = sum(part.media_type.startswith("image/") for part in context.message.parts)
            step = decide(heard[context.context_id], images=images)
            step.begin()
            if step.action == "fail":
                return await updater.failed(words(updater, step.text))
            await updater.add_artifact([Part(text=step.text)])
            return await (anyio.sleep_forever() if step.action == "hang" else updater.complete())

        async with sdk_server(obey) as remote:
            yield lambda: A2A(url=remote.url, token=TOKEN)


@pytest.mark.parametrize("kind", KINDS)
async def test_text_files_and_questions_with_each_kind_of_server(mesh, kind):
    async def work(context, updater):
        await (echo if context.get_user_input() == "hello" else tailor)(context, updater)

    answers, file = iter(["a hat", "no"]), Attachment("a.bin", bytes(range(256)))

    async def answer(question):
        return next(answers)

    async with sdk_server(work, **KINDS[kind]) as remote, joined(mesh, remote):
        first = await mesh.ask("remote", "hello", attachments=[file], timeout=30)
        second = await mesh.ask("remote", "a shirt", on_question=answer, timeout=30)
    assert (first.text, first.attachments) == ("you said hello", (file,))
    assert second.text.startswith("a shirt a hat")
    assert len({message.context_id for message in remote.messages}) == 1
    assert len({message.task_id for message in remote.messages}) == 2


async def test_with_nobody_to_ask_the_question_is_the_reply(mesh):
    async with sdk_server(tailor) as remote, joined(mesh, remote):
        assert (await mesh.ask("remote", "a shirt")).text == "More?"
        assert remote.cancelled == [remote.messages[0].task_id]


@pytest.mark.parametrize(("briefing", "is_told"), [({}, False), ({"briefing": "full"}, True)])
async def test_by_default_it_is_told_only_its_task(mesh, briefing, is_told):
    @mesh.agent("boss", description="Runs the payroll")
    async def boss(turn):
        return await turn.ask("remote", "count to three")

    async with sdk_server(echo) as remote, joined(mesh, remote, briefing):
        await mesh.ask("boss", "our merger plan")
    (message,) = remote.messages
    assert ("merger" in message.parts[0].text) == is_told
    assert is_told or message.parts[0].text == "count to three"
    assert dict(message.metadata["agentmesh"]) == {"hopsLeft": 8, "turnsLeft": 23}


def lose_first_response(remote, *, hang):
    """The first call is carried out, but its caller hears nothing."""

    async def meddle(app, scope, receive, send):
        remote.meddle = lambda app, *call: app(*call)

        async def lose(message):
            if message["type"] == "http.response.start":
                await until(lambda: remote.messages)
                await (anyio.sleep_forever() if hang else Response(status_code=502)(scope, receive, send))

        await app(scope, receive, lose)

    remote.meddle = meddle


@pytest.mark.parametrize("id_is_lost", [False, True])
async def test_a_rerun_goes_on_with_the_same_task_and_a_stop_cancels_it(make_mesh, id_is_lost):
    finish = anyio.Event()

    async def slow(context, updater):
        await (anyio.sleep_forever() if context.get_user_input() == "hang" else finish.wait())
        await echo(context, updater)

    async with sdk_server(slow) as remote:
        if id_is_lost:
            lose_first_response(remote, hang=True)
        async with joined(make_mesh(), remote) as mesh:
            chain = await mesh.send("remote", "once")
            await until(lambda: remote.messages)
        finish.set()
        async with joined(make_mesh(), remote) as mesh:
            assert (await mesh.result(chain, timeout=60)).text == "you said once"
            assert (len(remote.messages), remote.cancelled) == (1, [])

            remote.messages.clear()
            if id_is_lost:
                lose_first_response(remote, hang=True)
            chain = await mesh.send("remote", "hang")
            await until(lambda: remote.messages)
            await mesh.stop(chain)
            assert await until(lambda: remote.cancelled) == [remote.messages[0].task_id]


async def test_a_rerun_gives_each_question_its_own_answer(make_mesh):
    async def asked(mesh, chain):
        return (await until(lambda: mesh.questions(chain)))[0]

    async with sdk_server(tailor) as remote:
        async with joined(make_mesh(), remote) as mesh:
            chain = await mesh.send("remote", "a shirt", questions=True)
            await asked(mesh, chain)
            await mesh.answer(chain, "a hat")
            await asked(mesh, chain)
        async with joined(make_mesh(), remote) as mesh:
            await mesh.answer(chain, "no")
            assert (await mesh.result(chain, timeout=60)).status == "completed"
    assert [message.parts[0].text for message in remote.messages] == ["a shirt", "a hat", "no"]


async def test_a_proxys_error_does_not_start_the_task_twice(mesh):
    async with sdk_server(echo, streaming=False) as remote, joined(mesh, remote):
        lose_first_response(remote, hang=False)
        assert (await mesh.ask("remote", "once", timeout=60)).text == "you said once"
    assert len(remote.messages) == 1


async def test_after_a_broken_stream_the_task_is_polled(mesh):
    async def meddle(app, scope, receive, send):
        async def only_the_first_event(message):
            await send(message)
            if message.get("more_body"):
                raise ConnectionError

        await app(scope, receive, only_the_first_event)

    async with sdk_server(echo) as remote, joined(mesh, remote):
        remote.meddle = meddle
        assert (await mesh.ask("remote", "once", timeout=60)).text == "you said once"
    assert len(remote.messages) == 1


async def test_the_token_and_the_fetching_go_only_where_the_owner_wrote(mesh):
    async def link(context, updater):
        urls = [f"{remote.url}/files/a", f"{other.url}/files/open/b", f"{other.url}/files/c"]
        await updater.add_artifact([Part(url=url, filename=url[-1]) for url in urls])
        await updater.complete()

    async with (
        sdk_server(echo) as other,
        sdk_server(link, claims=other.url) as remote,
        joined(mesh, remote, fetch_from=[remote.url, f"{other.url}/files/open/"]),
    ):
        result = await mesh.ask("remote", "files")
    assert [(file.name, file.data) for file in result.attachments] == [("a", b"figures"), ("b", b"figures")]
    assert result.text == f"c was not fetched, since its URL is not under `fetch_from`: {other.url}/files/c"
    assert other.requests == [("/files/open/b", None)]
    assert ("/files/a", f"Bearer {TOKEN}") in remote.requests


async def test_each_bad_ending_fails_the_turn_with_its_cause(mesh, monkeypatch):
    async def end(context, updater):
        if context.get_user_input() == "FLOOD":
            return await updater.add_artifact([Part(text="x" * 200_000)])
        state = TaskState.Value(f"TASK_STATE_{context.get_user_input()}")
        return await updater.update_status(state, words(updater, "sorry"))

    monkeypatch.setattr("agentmesh.builtin.a2a.peer._LARGEST_RESPONSE", 100_000)
    causes = {
        "FAILED": "failed: sorry",
        "REJECTED": "rejected",
        "AUTH_REQUIRED": "sign-in",
        "FLOOD": "larger",
    }
    async with sdk_server(end) as remote, joined(mesh, remote):
        for state, cause in causes.items():
            result = await mesh.ask("remote", state, timeout=30)
            assert (result.reason, cause in result.notices[0].text) == ("agent_error", True), result


async def test_doctor_tries_the_card_and_the_token_and_starts_no_task():
    async with sdk_server(echo) as remote:
        for keys, level, text in [
            ({}, "ok", "'Remote' answers"),
            ({"url": f"{remote.url}/.well-known/agent-card.json"}, "ok", "'Remote' answers"),
            ({"token": "wrong-token"}, "error", "Check `token`"),
            ({"url": f"{remote.url}/elsewhere"}, "error", "no agent card"),
            ({"url": f"{remote.url}/files"}, "error", "something else"),
            ({"url": f"http://127.0.0.1:{free_port()}"}, "error", "can't be reached"),
            ({"endpoint": f"{remote.url}/elsewhere"}, "error", "HTTP 404"),
        ]:
            (finding,) = await A2A(**{"url": remote.url, "token": TOKEN, **keys}).check(None)
            assert (finding.level, text in finding.message) == (level, True), finding
    assert remote.messages == []
