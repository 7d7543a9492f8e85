"""hermes-ws against a fake: the newer style of questions, and faults that the real server won't produce."""

import ssl
from contextlib import asynccontextmanager

import anyio
import pytest

import agentmesh
from agentmesh.connector import Attachment
from agentmesh_hermes.ws import HermesWs, exchange, session
from tests.findings import findings_of
from tests.hermes.fake_serve import fake_serve
from tests.servers import free_port, make_certificates
from tests.waiting import until

pytestmark = pytest.mark.anyio

TOKEN = "a-token-for-the-fake"


@pytest.fixture
def meshed(nats_url, mesh_name):
    @asynccontextmanager
    async def meshed(script, **keys):
        async with fake_serve(script) as fake:
            mesh = agentmesh.Mesh(nats=nats_url, name=mesh_name)
            mesh.add("hermes", HermesWs(url=fake.url, token=TOKEN, **keys))
            async with mesh:
                yield mesh, fake

    return meshed


async def fine(peer):
    await peer.complete("fine")


@pytest.mark.parametrize(("answer", "choice"), [(True, "once"), (False, "deny")])
async def test_answers_an_approval_that_comes_as_a_request(meshed, answer, choice):
    async def script(peer):
        frame = await peer.request("approval", request_id="r1", command="rm -rf v3", description="delete")
        await peer.complete(frame["result"]["choice"])

    async def on_approval(approval):
        return answer and "rm -rf v3" in approval.question

    async with meshed(script) as (mesh, fake):
        assert (await mesh.ask("hermes", "hi", on_approval=on_approval)).text == choice
    assert fake.calls("client.capabilities")[-1] == {"server_requests": True}


@pytest.mark.parametrize("kind", ["sudo", "secret", "something.new"])
async def test_refuses_other_requests(meshed, kind):
    async def script(peer):
        await peer.complete(str((await peer.request(kind))["error"]["code"]))

    async with meshed(script) as (mesh, _):
        assert (await mesh.ask("hermes", "hi")).text == "-32601"


@pytest.mark.parametrize(("kind", "key"), [("sudo", "password"), ("secret", "value")])
async def test_gives_no_password_or_secret(meshed, kind, key):
    async def script(peer):
        await peer.event(f"{kind}.request", request_id="451f5d00")
        await until(lambda: peer.server.calls(f"{kind}.respond"))
        await peer.complete("fine")

    async with meshed(script) as (mesh, fake):
        assert (await mesh.ask("hermes", "hi")).text == "fine"
    assert fake.calls(f"{kind}.respond") == [{"request_id": "451f5d00", key: ""}]


@pytest.mark.parametrize("expires", [True, False])
async def test_a_late_yes_approves_no_other_command(meshed, expires):
    asked, moved_on = anyio.Event(), anyio.Event()

    async def script(peer):
        await peer.event("approval.request", command="rm -rf litter")
        await asked.wait()
        if expires:
            await peer.event("tool.complete", name="terminal")
        await peer.event("approval.request", command="rm -rf precious")
        await until(lambda: peer.server.calls("approval.respond"))
        moved_on.set()
        await until(lambda: len(peer.server.calls("approval.respond")) == 2)
        await peer.complete("fine")

    async def on_approval(approval):
        asked.set()
        await moved_on.wait()
        return "litter" in approval.question

    async with meshed(script) as (mesh, fake):
        assert (await mesh.ask("hermes", "hi", on_approval=on_approval)).text == "fine"
    assert [call["choice"] for call in fake.calls("approval.respond")] == ["deny", "deny"]


async def test_puts_each_of_several_questions_to_the_person(meshed):
    async def script(peer):
        questions = [
            {"qid": "q0", "question": "Colour?", "choices": ["red"]},
            {"qid": "q1", "question": "Size?"},
        ]
        await peer.complete(str((await peer.request("clarify", questions=questions))["result"]))

    async def on_question(question):
        return question.text.upper()

    async with meshed(script) as (mesh, _):
        result = await mesh.ask("hermes", "hi", on_question=on_question)
    assert result.text == str({"answers": {"q0": "COLOUR?", "q1": "SIZE?"}})


@pytest.mark.parametrize("mishap", ["drop", "tool.complete", "message.complete"])
async def test_a_question_outlasts_hermes_s_socket_and_its_patience(meshed, mishap):
    async def script(peer):
        if len(prompts := peer.server.calls("prompt.submit")) > 1:
            return await peer.complete(prompts[-1]["text"])
        await peer.event("clarify.request", request_id="r1", question="Colour?")
        return await (peer.socket.close() if mishap == "drop" else peer.event(mishap, text="a guess"))

    async def on_question(question):
        await until(lambda: fake.calls("session.interrupt"))
        return "teal"

    async with meshed(script) as (mesh, fake):
        result = await mesh.ask("hermes", "hi", on_question=on_question)
    assert result.text.endswith("You asked: Colour?\nThe answer: teal")


async def test_a_correction_that_hermes_accepts_and_drops_starts_the_turn_again(meshed):
    async def script(peer):
        if "in metres" in peer.server.calls("prompt.submit")[-1]["text"]:
            return await peer.complete("corrected")
        await peer.event("tool.start", tool_id="t1", name="terminal")
        await until(lambda: peer.server.calls("session.steer"))
        return await peer.complete("as it was")

    async with meshed(script) as (mesh, fake):
        fake.results["session.steer"] = {"status": "queued"}
        chain = await mesh.send("hermes", "measure it")
        await until(lambda: fake.calls("session.usage"))
        await mesh.steer(chain, "in metres")
        assert (await mesh.result(chain, timeout=30)).text == "corrected"


@pytest.mark.parametrize("usage", [None, "many", {"prompt": 0, "output": 0}, {"prompt": -5, "output": 9}])
async def test_figures_that_tell_nothing_are_unknown(meshed, usage):
    async with meshed(lambda peer: peer.event("message.complete", text="fine", usage=usage)) as (mesh, _):
        result = await mesh.ask("hermes", "hi")
    assert (result.text, result.usage.input_tokens, result.usage.unknown_turns) == ("fine", None, 1)


async def test_a_resume_names_the_source_that_the_session_was_made_with(meshed):
    async with meshed(fine) as (mesh, fake):
        for text in ("first", "second"):
            await mesh.ask("hermes", text)
    assert [call["source"] for call in fake.calls("session.create") + fake.calls("session.resume")] == [
        "tool"
    ] * 2


async def test_the_notice_that_closes_a_failed_turn_is_no_answer(meshed):
    async def script(peer):
        notice = {
            "role": "assistant",
            "text": "Your request was not processed.",
            "display_kind": "failed_turn",
        }
        peer.server.results["session.resume"] = {"messages": [{"role": "user", "text": "[ann] hi"}, notice]}
        await peer.socket.close()

    async with meshed(script) as (mesh, _):
        result = await mesh.ask("hermes", "hi", peer="ann")
    assert (result.status, result.text) == ("failed", "")


async def test_ignores_garbage_and_other_sessions(meshed):
    async def script(peer):
        for garbage in ["not JSON", b"\xff\x00", "[1]", '{"method": "event", "params": 7}']:
            await peer.socket.send(garbage)
        other = {"type": "message.complete", "session_id": "other", "payload": {"text": "theirs"}}
        await peer.send(method="event", params=other)
        await peer.complete("ours")

    async with meshed(script) as (mesh, _):
        assert (await mesh.ask("hermes", "hi")).text == "ours"


async def test_a_prompt_that_was_queued_gets_its_own_answer(meshed):
    async def script(peer):
        await peer.complete("Operation interrupted: waiting for model response", "interrupted")
        await peer.complete("ours")

    async with meshed(script) as (mesh, fake):
        fake.results["prompt.submit"] = {"status": "queued"}
        assert (await mesh.ask("hermes", "hi")).text == "ours"


async def test_an_unasked_turn_that_never_ends_is_interrupted(meshed, monkeypatch):
    monkeypatch.setattr(session, "_PATIENCE", 0)
    async with meshed(fine) as (mesh, fake):
        await mesh.ask("hermes", "first")
        fake.results["session.resume"] = {"running": True}
        chain = await mesh.send("hermes", "second")
        await until(lambda: fake.calls("session.interrupt"))
        assert len(fake.calls("prompt.submit")) == 1
        fake.results.clear()
        assert (await mesh.result(chain, timeout=30)).text == "fine"


async def test_a_flood_fails_the_turn_and_interrupts_it(meshed):
    async def script(peer):
        for _ in range(5):
            await peer.event("message.delta", text="x" * 1_000_000)

    async with meshed(script) as (mesh, fake):
        assert "was stopped" in (await mesh.ask("hermes", "hi")).notices[0].text
        assert fake.calls("session.interrupt")


async def test_an_earlier_answer_does_not_stand_in_for_a_lost_one(meshed):
    async def drop(peer):
        await peer.socket.close()

    async with meshed(fine) as (mesh, fake):
        await mesh.ask("hermes", "again", peer="ann")
        history = [{"role": "user", "text": "[ann] again"}, {"role": "assistant", "text": "fine"}]
        fake.script, fake.results["session.resume"] = drop, {"messages": history}
        result = await mesh.ask("hermes", "again", peer="ann")
    assert (result.status, result.text) == ("failed", "")


async def test_a_server_that_stays_away_fails_the_running_turn(meshed, monkeypatch):
    monkeypatch.setattr(exchange, "_RECOVERY", 0.2)

    async def script(peer):
        peer.socket.server.close()

    async with meshed(script) as (mesh, _):
        assert "went away during the turn" in (await mesh.ask("hermes", "hi")).notices[-1].text


async def test_a_server_that_goes_away_is_reported_and_messages_wait(meshed):
    async def script(peer):
        await peer.complete("fine")
        peer.socket.server.close()

    async with meshed(script) as (mesh, _):
        await mesh.ask("hermes", "first")
        async with mesh.events() as events:
            await mesh.send("hermes", "second")
            with anyio.fail_after(30):
                async for event in events:
                    if "Can't reach `hermes serve`" in str(event):
                        break


async def test_a_token_that_stops_working_fails_turns_with_the_cause(meshed):
    async def script(peer):
        peer.server.refusing = True
        for connection in list(peer.socket.server.connections):
            connection.transport.abort()

    async with meshed(script) as (mesh, _):
        for text in ("during", "after"):
            result = await mesh.ask("hermes", text, timeout=30)
            assert result.status == "failed"
            assert "refused the token" in result.notices[-1].text


async def test_only_so_many_sessions_stay_loaded(meshed):
    async with meshed(fine, max_idle=1) as (mesh, fake):
        for peer in ("ann", "bob"):
            await mesh.ask("hermes", "hi", peer=peer)
        assert await until(lambda: fake.calls("session.close")) == [{"session_id": "live-1"}]
    assert fake.calls("session.close")[1:] == [{"session_id": "live-2"}]


async def test_a_session_that_another_node_is_using_is_not_closed(meshed, monkeypatch):
    monkeypatch.setattr(session, "_FAREWELL", 0.3)
    async with meshed(fine) as (mesh, fake):
        fake.results["session.active_list"] = {"sessions": [{"id": "live-1", "status": "working"}]}
        await mesh.ask("hermes", "hi")
    assert fake.calls("session.close") == []


async def test_images_of_a_failed_turn_do_not_wait_for_the_next(meshed):
    images = [Attachment("small.png", b"png"), Attachment("huge.png", bytes(12_000_001))]
    async with meshed(fine) as (mesh, fake):
        result = await mesh.ask("hermes", "hi", attachments=images)
        assert result.reason == "too_large"
        assert "huge.png is over 12 MB" in result.notices[0].text
        assert fake.calls("session.close") == [{"session_id": "live-1"}]


@pytest.mark.parametrize("url", ["http://host:9119/", "ws://host:9119/api/ws", "ws://host:9119"])
def test_takes_the_address_in_any_usual_form(url):
    assert HermesWs(url=url, token=TOKEN).url == "ws://host:9119"


@pytest.mark.parametrize(
    "url",
    ["host:9119", "ws://", "ws://host:port", "ws://host/api/ws?token=hidden", "ws://a:hidden@host", 9119],
)
def test_refuses_a_bad_address_without_showing_it(url):
    with pytest.raises(ValueError, match="expected an address") as raised:
        HermesWs(url=url, token=TOKEN)
    assert "hidden" not in str(raised.value)


@pytest.mark.parametrize("keys", [{}, {"user": "ann"}, {"token": TOKEN, "user": "a", "password": "b"}])
def test_needs_exactly_one_way_to_log_in(keys):
    with pytest.raises(ValueError, match="either `token`"):
        HermesWs(**keys)


@pytest.mark.parametrize("keys", [{"token": TOKEN}, {"user": "ann", "password": "secret"}])
async def test_doctor_names_a_dead_server(tmp_path, keys):
    [finding] = await findings_of(HermesWs(url=f"ws://127.0.0.1:{free_port()}", **keys), tmp_path)
    assert (finding.level, finding.cure) == ("error", "Start `hermes serve`, or set `url` to its address.")


async def test_doctor_names_a_server_that_is_not_hermes(tmp_path):
    async with fake_serve(process_request=lambda socket, request: socket.respond(404, "no")) as fake:
        [finding] = await findings_of(HermesWs(url=fake.url, token=TOKEN), tmp_path)
    assert "HTTP 404" in finding.message


async def test_doctor_warns_of_a_remote_server_without_tls(tmp_path, monkeypatch):
    monkeypatch.setattr("agentmesh.values.is_loopback", lambda url: False)
    async with fake_serve() as fake:
        findings = await findings_of(HermesWs(url=fake.url, token=TOKEN), tmp_path)
    assert (findings[0].level, "not encrypted" in findings[0].message) == ("warning", True)


async def test_tls_needs_a_trusted_certificate(tmp_path):
    certificates = make_certificates(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates.cert, certificates.key)
    async with fake_serve(ssl=tls) as fake:
        fake.results["setup.runtime_check"] = {"ok": True}
        for keys, words in [
            ({"token": TOKEN}, "not trusted"),
            ({"user": "ann", "password": "secret"}, "not trusted"),
            ({"token": TOKEN, "tls_ca": "missing.pem"}, "Can't use"),
            ({"token": TOKEN, "tls_ca": "ca.pem"}, "Logged in"),
        ]:
            [finding] = await findings_of(HermesWs(url=fake.url, **keys), tmp_path)
            assert words in finding.message
