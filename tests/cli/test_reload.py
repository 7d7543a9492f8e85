"""`agentmesh reload` and SIGHUP, against real `up` processes."""

import itertools
import json
import os
import pty
import signal
import stat
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from fcntl import ioctl
from functools import partial
from termios import TIOCSCTTY

import anyio
import httpx
import pytest
from anyio import to_thread
from websockets.asyncio.client import connect as dial
from websockets.exceptions import WebSocketException

from agentmesh import UnknownAgent, connect
from tests.cli.meshes import HTTP, agent, let_through, program
from tests.cli.rig import Rig, Up
from tests.servers import free_port
from tests.telegram.fake import FakeTelegram
from tests.telegram.fake_world import ANN, BOB
from tests.waiting import until, until_blocking

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

HANDLERS = """
import anyio
from tests.cli.agents import gate

def note(turn):
    with open("turns.log", "a") as log:
        print(turn.agent, turn.text, file=log)

def version(name):
    async def run(turn):
        note(turn)
        if "hold" in turn.text:
            await gate(turn)
        if "then-ask" in turn.text:
            return f"{name} " + await turn.ask(turn.text.split()[1], "asked")
        if "question" in turn.text:
            return f"{name} " + await turn.ask_user("Which?")
        await anyio.sleep(0.03)
        return f"{name} {turn.text.lstrip('@')}"
    return run

one, two = version("one"), version("two")

async def front(turn):
    note(turn)
    return await turn.ask("worker", f"for-{turn.text}")

async def hands_over(turn):
    return "@worker hold late"
"""


def own(name, function="one", **keys):
    return agent(name, **keys).replace(f"tests.cli.agents:{name}", f"handlers:{function}")


def websocket(name, port, agent, more=""):
    keys = f'type = "websocket"\nlisten = "127.0.0.1:{port}"\ntoken = "the-token"\nagent = "{agent}"\n'
    return f"[channels.{name}]\n{keys}max_per_minute = 100000\n{more}\n"


class Site(Rig):
    def __init__(self, folder, *tables, **variables):
        super().__init__(folder, **variables)
        (self.folder / "handlers.py").write_text(HANDLERS)
        self.write(*tables)

    def write(self, *tables):
        (self.folder / "mesh.toml").write_text("".join(tables) + HTTP * ("[http]" not in "".join(tables)))

    async def command(self, *arguments, **options):
        return await to_thread.run_sync(partial(self.run, *arguments, **options))

    async def reload(self, *tables):
        if tables:
            self.write(*tables)
        return json.loads((await self.command("reload", "--json")).stdout)

    async def hang_up(self, up, *tables):
        """The same with no command to start."""
        before = up.log.count("Reloaded")
        self.write(*tables)
        up.process.send_signal(signal.SIGHUP)
        await until(lambda: up.log.count("Reloaded") > before, 120)

    async def holding(self, word):
        await until((self.folder / f"{word}.started").exists, 120)

    @property
    def turns(self):
        path = self.folder / "turns.log"
        return path.read_text().splitlines() if path.exists() else []

    @asynccontextmanager
    async def serving(self, *arguments):
        with self.up(*arguments) as up:
            async with connect(self.folder / "mesh.toml") as client:
                yield up, client
        assert "Traceback" not in up.log, up.log


async def text_of(client, chain):
    return (await client.result(chain, timeout=120)).text


async def test_under_load_agents_and_channels_come_change_and_go_and_each_turn_runs_once(tmp_path):
    ports = {"web": free_port(), "extra": free_port()}
    steady = own("front", "front")
    first = [steady, own("worker"), websocket("web", ports["web"], "worker")]
    second = [steady, own("worker", "two"), websocket("web", ports["web"], "worker", 'origins = ["a"]')]
    second += [own("temp"), websocket("extra", ports["extra"], "worker")]
    site, numbers, answered, set_aside = Site(tmp_path, *first), itertools.count(), {}, []
    progress, is_over = Counter(), False

    async def ask_again_and_again(client, name, peer):
        while not is_over:
            text = f"{name}-{next(numbers)}"
            try:
                # Two at once, so that mail waits behind the running turn.
                chains = {text: await client.send(name, text, peer=peer)}
                with suppress(UnknownAgent):
                    chains[f"{text}b"] = await client.send(name, f"{text}b", peer=peer)
            except UnknownAgent:
                await anyio.sleep(0.05)
                continue
            for text, chain in chains.items():
                result = await client.result(chain, timeout=120)
                if result.reason == "unknown_agent":
                    set_aside.append(text)
                else:
                    answered[text] = result.text
            progress[name] += 1

    async def chat(channel):
        """Sends again with the same id whatever was not answered, as the protocol allows."""
        url, text = f"ws://127.0.0.1:{ports[channel]}/?token=the-token&userId=ann", None
        while not is_over:
            with suppress(OSError, WebSocketException):
                async with dial(url, proxy=None) as socket:
                    while not is_over:
                        text = text or f"{channel}-{next(numbers)}"
                        await socket.send(json.dumps({"type": "message", "id": text, "text": text}))
                        frame = {}
                        while (frame.get("kind"), frame.get("replyTo")) != ("reply", text):
                            frame = json.loads(await socket.recv())
                        answered[text] = frame["text"]
                        progress[channel] += 1
                        text = None
            await anyio.sleep(0.05)

    async def all_go_on(*names):
        before = progress.copy()
        await until(lambda: all(progress[name] >= before[name] + 2 for name in names), 120)

    async with site.serving() as (up, client):
        async with anyio.create_task_group() as load:
            for name, peer in itertools.product(("front", "worker", "temp"), "ab"):
                load.start_soon(ask_again_and_again, client, name, name + peer)
            for channel in ports:
                load.start_soon(chat, channel)
            await all_go_on("front", "worker", "web")
            report = await site.reload(*second)
            assert report["added"] == ["agents.temp", "channels.extra"]
            assert report["changed"] == report["restarted"] == ["agents.worker", "channels.web"]
            assert (await client.ask("worker", f"x{next(numbers)}")).text.startswith("two ")
            await all_go_on("front", "worker", "temp", "web", "extra")
            await site.hang_up(up, *first)
            assert (await client.ask("worker", f"x{next(numbers)}")).text.startswith("one ")
            await all_go_on("front", "worker", "web")
            is_over = True
        kept = [record.text for record in await client.failed.list() if record.kind != "notice"]
        assert sorted(kept) == sorted(set_aside)
        assert {c.name for c in (await client.status()).connectors} == {"front", "worker", "web"}

    ran = Counter(line.partition(" ")[2] for line in site.turns)
    assert set(ran.values()) == {1}
    assert {text for text in ran if not text.startswith(("x", "for-"))} == answered.keys()
    assert all(reply.endswith(text) for text, reply in answered.items())
    assert all(text.startswith("temp-") for text in set_aside)
    assert "cut_off" not in up.log
    assert up.log.count("front is up") == 1
    in_order = [line.split()[1] for line in site.turns]
    assert all(in_order.index(t[:-1]) < in_order.index(t) for t in in_order if t.endswith("b"))


async def test_long_turns_end_as_they_began_and_hold_up_nothing_else(tmp_path):
    site = Site(tmp_path, own("worker"), own("peer"), own("single", concurrency=2))
    async with site.serving() as (_, client):
        asking = await client.send("worker", "question", peer="asked", questions=True)
        # Each will wait for the other's next connector.
        there = await client.send("worker", "then-ask peer hold there", peer="there")
        back = await client.send("peer", "then-ask worker hold back", peer="back")
        alone = await client.send("single", "hold alone", peer="first")
        behind = await client.send("worker", "behind", peer="there")
        for word in ("there", "back", "alone"):
            await site.holding(word)
        await until(lambda: client.questions(asking))

        site.write(own("worker", "two"), own("peer", "two"), own("single", "two", concurrency=1))
        said = (await site.command("reload")).stdout
        assert "changed agents.worker: handler (restarted)\n" in said
        assert "worker is still finishing 2 turns as it was before.\n" in said
        second = await client.send("single", "second", peer="second")
        assert (await client.ask("worker", "new", peer="new")).text == "two new"

        async def only_the_long_turns_run():
            """A turn is still listed for a moment after its result has gone out."""
            running = {c.name: c.running for c in (await client.status()).connectors}
            return running == {"worker": 2, "peer": 1, "single": 1}

        await until(only_the_long_turns_run, 120)

        for word in ("there", "back"):
            let_through(site, word)
        await client.answer(asking, "that")
        await text_of(client, behind)
        # The turn that began under the old concurrency fills the new one.
        assert "single second" not in site.turns
        let_through(site, "alone")
        texts = [await text_of(client, chain) for chain in (asking, there, back, behind, alone, second)]
        assert texts == [
            "one that",
            "one two asked",
            "one two asked",
            "two behind",
            "one hold alone",
            "two second",
        ]
    assert set(Counter(site.turns).values()) == {1}


async def test_a_removed_agent_finishes_within_its_rules_and_its_mail_is_set_aside(tmp_path):
    staying = own("worker"), own("secret")
    going = own("old", may_call=["worker"]), own("boss", "hands_over")
    site = Site(tmp_path, *staying, *going)
    async with site.serving() as (up, client):
        allowed = await client.send("old", "then-ask worker hold allowed", peer="a")
        forbidden = await client.send("old", "then-ask secret hold forbidden", peer="b")
        waiting = await client.send("old", "never begun", peer="a")
        late = await client.send("boss", "go")
        for word in ("allowed", "forbidden", "late"):
            await site.holding(word)

        report = await site.reload(*staying)
        assert (report["removed"], report["finishing"]) == (["agents.old", "agents.boss"], {"old": 2})
        await until(lambda: len(client.agents) == 2)
        with pytest.raises(UnknownAgent):
            await client.send("old", "too late")
        for word in ("allowed", "forbidden", "late"):
            let_through(site, word)
        assert await text_of(client, allowed) == "one one asked"
        assert (await client.result(forbidden, timeout=120)).reason == "not_allowed"
        for chain, name in ((waiting, "old"), (late, "boss")):
            result = await client.result(chain, timeout=120)
            assert (result.status, result.reason) == ("failed", "unknown_agent")
            assert any(f"{name} was removed" in notice.text for notice in result.notices)
        # The work that boss had handed over still reaches the person.
        assert result.text == "one worker hold late"

        kept = {record.recipient: record for record in await client.failed.list()}
        assert kept.keys() == {"old", "boss"}
        await site.hang_up(up, *staying, *going)
        assert await text_of(client, await client.failed.retry(kept["old"].id)) == "one never begun"
    assert site.turns.count("old never begun") == 1


async def test_a_removed_channels_late_reply_is_kept_and_a_stop_hands_a_leaving_turn_back(tmp_path):
    port, grace = free_port(), "[mesh]\nshutdown_grace = 0\n"
    spy = program("spy", "sh", "-c", "printenv WEB_TOKEN || echo unset")
    web = websocket("web", port, "worker").replace("the-token", "${WEB_TOKEN}")
    site = Site(tmp_path, grace, own("worker"), spy, web, WEB_TOKEN="the-token")
    async with site.serving() as (up, client):
        async with dial(f"ws://127.0.0.1:{port}/?token=the-token&userId=ann", proxy=None) as socket:
            await socket.send(json.dumps({"type": "message", "text": "hold late"}))
            asking = await client.send("worker", "question", questions=True)
            await site.holding("late")
            await until(lambda: client.questions(asking))
            await site.hang_up(up, grace, own("worker", "two"), spy)
        let_through(site, "late")
        [kept] = await until(client.failed.list, 120)
        assert (kept.recipient, kept.reason, kept.text) == ("web", "undeliverable", "one hold late")
        # The secret is still in the environment of `up`.
        assert (await client.ask("spy", "hi")).text == "unset"
    async with site.serving() as (_, client):
        await client.answer(asking, "that")
        assert await text_of(client, asking) == "two that"


async def test_a_turn_can_be_stopped_after_its_agent_or_its_session_has_gone(tmp_path):
    port = free_port()
    web = websocket("web", port, "worker")
    site = Site(tmp_path, own("worker"), own("old"), web)
    async with (
        site.serving() as (up, client),
        dial(f"ws://127.0.0.1:{port}/?token=the-token&userId=ann", proxy=None) as socket,
    ):
        for text in ("@old hold removed", "hold moved"):
            await socket.send(json.dumps({"type": "message", "text": text}))
        other = await client.send("old", "hold other")
        for word in ("removed", "moved", "other"):
            await site.holding(word)
        await site.hang_up(up, own("worker", session="main"), web)

        await socket.send(json.dumps({"type": "message", "text": "/stop"}))
        for word in ("removed", "moved"):
            chain = (tmp_path / f"{word}.started").read_text()
            assert (await client.result(chain, timeout=120)).reason == "cancelled"

        async def only_removed_agents_have_older_mail():
            floors = {one.owner.name: one.floor for one in await client.services.bus.mailboxes.backlogs()}
            return floors["worker"] >= last

        await client.ask("worker", "later")
        last = await client.services.bus.mailboxes.last_seq("agent.>")
        await until(only_removed_agents_have_older_mail, 120)
        assert await client.services.stops.everything() == 1
        assert (await client.result(other, timeout=120)).reason == "cancelled"


async def test_mail_is_set_aside_for_a_removed_agent_whose_node_is_down(tmp_path):
    site = Site(tmp_path, own("worker"), own("away"))
    async with site.serving("--only", "worker") as (up, client):
        waiting = await client.send("away", "waits")
        await site.hang_up(up, own("worker"))
        assert (await client.result(waiting, timeout=120)).reason == "unknown_agent"
        assert [record.text for record in await client.failed.list()] == ["waits"]


async def test_a_mistake_or_a_fixed_key_changes_nothing(tmp_path):
    tables = own("worker"), program("says", "sh", "-c", "echo $0", "${WORD}")
    site = Site(tmp_path / ("long" * 25), *tables)
    env, code = site.folder / ".env", site.folder / "handlers.py"
    env.write_text("WORD=first\n")
    assert "No `agentmesh up` of" in (await site.command("reload", expect=4)).stderr
    async with site.serving() as (up, client):
        [socket] = (site.folder / ".agentmesh").glob("*.sock")
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600
        env.write_text("WORD=second\n")
        code.write_text(HANDLERS.replace('version("one")', 'version("uno")'))
        site.write(*tables, own("new", colour="red"))
        assert "agents.new.colour: unknown key" in (await site.command("reload", expect=2)).stderr
        site.write(
            '[mesh]\nname = "other"\nstate_dir = "elsewhere"\n[nats]\nurl = "nats://127.0.0.1:1"\n',
            '[http]\nlisten = "127.0.0.1:1"\n',
            *tables,
            own("new"),
        )
        refusals = (await site.command("reload", expect=2)).stderr.splitlines()
        keys = [line.split(": ")[1] for line in refusals]
        assert keys == ["mesh.name", "mesh.state_dir", "nats.url", "http.listen"]
        (site.folder / "mesh.toml").write_text("[agents")
        up.process.send_signal(signal.SIGHUP)
        await until(lambda: "is not valid TOML" in up.log)
        for half_saved in ("", HTTP):
            (site.folder / "mesh.toml").write_text(half_saved)
            assert "has no agents and no channels" in (await site.command("reload", expect=2)).stderr
        site.write(*tables, own("new"))
        as_agent = await site.command("reload", expect=2, env={"AGENTMESH_TOKEN": "any"})
        assert "An agent can't reload" in as_agent.stderr
        assert [card.name for card in client.agents] == ["worker", "says"]
        assert [(await client.ask(name, "hi")).text for name in ("worker", "says")] == ["one hi", "first"]

        # Of two at once, one finds that all is done.
        site.write(*tables, own("new"), program("absent", "./no-such-program"))
        both = [site.start("reload", text=True) for _ in range(2)]
        (nothing, _), (said, warned) = sorted([await to_thread.run_sync(p.communicate) for p in both])
        assert ([p.returncode for p in both], nothing) == ([0, 0], "Nothing has changed.\n")
        assert said.splitlines() == [
            "added agents.new",
            "added agents.absent",
            "changed agents.worker: its code (restarted)",
            "changed agents.says: command (restarted)",
        ]
        assert "absent is down" in warned and "no-such-program" in warned
        assert [(await client.ask(name, "hi")).text for name in ("worker", "says")] == ["uno hi", "second"]
    assert not socket.exists()


async def test_the_rest_of_the_file_changes_with_no_restart(tmp_path):
    port = free_port()
    ring = "".join(agent(name, "ring") for name in ("rock", "paper", "scissors"))
    site = Site(tmp_path, ring, agent("who"), agent("spender"), agent("echo"), websocket("web", port, "echo"))
    async with (
        site.serving() as (up, client),
        dial(f"ws://127.0.0.1:{port}/?token=the-token&userId=ann", proxy=None) as socket,
        httpx.AsyncClient(base_url=up.url, trust_env=False) as http,
    ):
        tables = [
            '[mesh]\nmax_turns = 2\nretention = "1d"\n',
            HTTP + 'token = "new-board-token"\n',
            ring,
            agent("who", description="Knows", session="per-peer"),
            agent("spender", daily_cost=0.05),
            agent("echo"),
            websocket("web", port, "who"),
            '[identities]\nann = ["api:42"]\n',
        ]
        schedule = '[[schedules]]\ncron = "* * * * * *"\nagent = "echo"\ntext = "tick"\n'
        site.write(*tables, schedule)
        (tmp_path / ".env").write_text("another program's, and the mesh needs nothing from it")
        assert (await site.command("reload")).stdout.splitlines() == [
            "changed mesh: max_turns, retention",
            "changed http: token",
            "changed agents.who: description, session",
            "changed agents.spender: daily_cost",
            "changed channels.web: agent",
            "added identities.ann",
            "added schedules (* * * * * * for echo)",
        ]
        assert up.log.count("None of .env is used") == 1
        await until(lambda: "Knows" in [card.description for card in client.agents])
        result = await client.ask("rock", "go")
        assert (result.reason, result.turns) == ("max_turns", 2)
        assert json.loads((await client.ask("who", "hi", peer="42")).text)["session"].endswith(":ann")
        assert (await client.ask("spender", "hi")).reason == "daily_budget"
        await socket.send(json.dumps({"type": "message", "text": "hi"}))
        assert json.loads(await socket.recv())["from"] == "who"
        metrics = await http.get("/metrics", headers={"Authorization": "Bearer new-board-token"})
        assert metrics.status_code == 200
        bus = client.services.bus
        stream = await bus.streams.api(f"STREAM.INFO.{bus.layout.chains.name}")
        assert 86400 <= stream["config"]["max_age"] / 10**9 < 2 * 86400

        await until(lambda: "request: tick" in up.log)
        await site.hang_up(up, *tables, schedule.replace("tick", "tock"))
        await until(lambda: up.log.count("request: tock") > 1)
        assert "tick" not in up.log.rpartition("request: tock")[0].rpartition("request: tock")[2]
    assert up.log.count(" is up") == 7


async def test_a_new_allow_holds_at_once_while_a_turn_runs(tmp_path):
    async with FakeTelegram().serving() as telegram:
        bot = telegram.bot("the_bot")
        ann, bob = telegram.direct(ANN, bot), telegram.direct(BOB, bot)

        def tables(person):
            keys = f'token = "{bot.token}"\nbase_url = "{telegram.url}"\nallow = [{person["id"]}]\n'
            return own("worker"), f'[channels.bot]\ntype = "telegram"\nagent = "worker"\n{keys}'

        site = Site(tmp_path, *tables(ANN))
        with site.up(wait=False) as up:
            ann.say(ANN, "hold on")
            await site.holding("on")
            assert (await site.reload(*tables(BOB)))["changed"] == ["channels.bot"]
            ann.say(ANN, "unheard")
            bob.say(BOB, "heard")
            await until(lambda: "one heard" in bob.texts, 120)
            let_through(site, "on")
            await until(lambda: "one hold on" in ann.texts, 120)
            assert await to_thread.run_sync(up.stop) == 0
    assert site.turns == ["worker hold on", "worker heard"]


async def test_an_api_answers_its_open_requests_before_it_restarts_or_goes(tmp_path):
    port = free_port()

    def api(token):
        return (
            f'[channels.api]\ntype = "openai-server"\nlisten = "127.0.0.1:{port}"\ntokens.ann = "{token}"\n'
        )

    async def post(token, text):
        body = {"model": "worker", "messages": [{"role": "user", "content": text}]}
        async with httpx.AsyncClient(trust_env=False, timeout=120) as http:
            url = f"http://127.0.0.1:{port}/v1/chat/completions"
            responses[text] = await http.post(url, json=body, headers={"Authorization": f"Bearer {token}"})
        return responses[text].status_code

    async def is_refused(token):
        return await post(token, f"probe {len(responses)}") == 503

    grace = "[mesh]\nshutdown_grace = 600\n"
    site, responses = Site(tmp_path, grace, own("worker"), api("first-token")), {}
    async with site.serving() as (up, _):
        for token, then in (("first-token", api("second-token")), ("second-token", "")):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(post, token, f"hold {token}")
                await site.holding(token)
                tasks.start_soon(site.hang_up, up, grace, own("worker"), then)
                await until(partial(is_refused, token), 120)
                let_through(site, token)
            assert (
                responses[f"hold {token}"].json()["choices"][0]["message"]["content"].startswith("one hold")
            )
        with pytest.raises(httpx.ConnectError):
            await post("second-token", "gone")


async def test_all_nodes_of_the_file_reload_or_none_and_a_replica_keeps_a_removed_agents_mail(
    tmp_path, nats_url, mesh_name
):
    head = f'[mesh]\nname = "{mesh_name}"\n[nats]\nurl = "{nats_url}"\n'
    site = Site(tmp_path, head, own("left"), own("right"), own("shared"))
    other = Site(tmp_path / "other", head, own("shared", "two"))
    async with site.serving("--only", "left,shared") as (_, client):
        running = await client.send("shared", "hold it")
        waiting = await client.send("shared", "waits")
        await site.holding("it")
        with site.up("--only", "right"), other.up():
            site.write(head, own("left", "two"), own("right", "missing"), own("shared"))
            assert "agents.right: handler" in (await site.command("reload", expect=2)).stderr
            assert (await client.ask("left", "hi")).text == "one hi"

            report = await site.reload(head, own("left", "two"), own("right", "two"))
            assert sorted(report["restarted"]) == ["agents.left", "agents.right"]
            assert report["removed"] == ["agents.shared"]
            let_through(site, "it")
            assert [await text_of(client, chain) for chain in (running, waiting)] == [
                "one hold it",
                "two waits",
            ]
            assert [(await client.ask(name, "hi")).text for name in ("left", "right")] == ["two hi"] * 2
            assert await client.failed.list() == []


async def test_a_node_that_takes_long_keeps_no_other_on_the_old_file(tmp_path, nats_url, mesh_name):
    head = f'[mesh]\nname = "{mesh_name}"\nshutdown_grace = 600\n[nats]\nurl = "{nats_url}"\n'
    ports = {"left": free_port(), "right": free_port()}
    site = Site(tmp_path, head, own("worker"), *(websocket(n, port, "worker") for n, port in ports.items()))
    async with site.serving("--only", "worker,left"), AsyncExitStack() as stack:
        stack.enter_context(site.up("--only", "right"))
        sockets = []
        for name, port in ports.items():
            url = f"ws://127.0.0.1:{port}/?token=the-token&userId=ann"
            sockets.append(await stack.enter_async_context(dial(url, proxy=None)))
            await sockets[-1].send(json.dumps({"type": "message", "text": f"hold {name}"}))
            await site.holding(name)

        async def refuses(socket):
            await socket.send(json.dumps({"type": "message", "text": "probe", "sessionId": "other"}))
            while (frame := json.loads(await socket.recv())).get("sessionId") != "other":
                pass
            return "closing" in frame["text"]

        async with anyio.create_task_group() as tasks:
            # Each node waits for its channel's chain.
            tasks.start_soon(site.reload, head, own("worker"))
            try:
                for socket in sockets:
                    await until(partial(refuses, socket), 60)
            finally:
                for name in ports:
                    let_through(site, name)


@pytest.mark.parametrize("under_nohup", [False, True])
def test_a_closed_terminal_stops_the_mesh_unless_under_nohup_and_never_reloads(tmp_path, under_nohup):
    def attach():
        ioctl(0, TIOCSCTTY, 0)
        signal.signal(signal.SIGHUP, signal.SIG_IGN if under_nohup else signal.SIG_DFL)

    site, (ours, theirs) = Site(tmp_path, own("worker")), pty.openpty()
    with (tmp_path / "up.log").open("wb") as log:
        process = site.start(
            "up", stdin=theirs, stdout=log, stderr=log, start_new_session=True, preexec_fn=attach
        )
    up = Up(process, tmp_path / "up.log")
    try:
        up.wait_for("The mesh is ready")
        process.send_signal(signal.SIGHUP)
        up.wait_for("nothing has changed")
        site.write(own("worker"), own("half-written"))
        os.close(ours)
        if under_nohup:
            up.wait_for("The terminal has closed")
            assert site.json("reload")["added"] == ["agents.half-written"]
            process.terminate()
        assert until_blocking(lambda: process.poll() is not None, 120) and process.returncode == 0
        assert up.log.count("Reloaded") == 1 + under_nohup
    finally:
        process.kill()
        process.wait()
        os.close(theirs)
