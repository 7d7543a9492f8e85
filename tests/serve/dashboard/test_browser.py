"""In Chromium: the token, the connection, the graph, the keyboard and usage."""

from contextlib import asynccontextmanager

import anyio
import pytest

from agentmesh import AgentError, Mesh
from agentmesh.cli.dashboard import link
from agentmesh.connector import AgentConnector
from agentmesh.errors import Unavailable
from tests.serve.dashboard.rig import MARKUP, row, watch
from tests.servers import Server, free_port
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]

NEXT_PLAYER = {"rock": "paper", "paper": "scissors", "scissors": "rock"}


def ring(*, before_turn=anyio.lowlevel.checkpoint, http=None, **settings):
    mesh = Mesh(max_hops=6, shutdown_grace=0, http={"listen": "127.0.0.1:0", **(http or {})}, **settings)

    async def play(turn):
        await before_turn()
        return f"@{NEXT_PLAYER[turn.agent]} your move"

    for name in NEXT_PLAYER:
        mesh.agent(name)(play)
    return mesh


async def test_a_runaway_ring_appears_live_and_its_chain_marks_the_limit(page, tmp_path):
    go_on = anyio.Event()
    async with ring(before_turn=go_on.wait) as mesh:
        await watch(page, mesh)
        await page.sees("#no-chains", "No chain has run")
        assert await page.texts(".node text:not(.load)") == ["nobody", "rock", "paper", "scissors"]
        await page.evaluate(
            "window.places = new Set(); new MutationObserver(changes => changes.forEach(({target}) =>"
            "target.matches('.dot[transform]') && places.add(target.getAttribute('transform'))))"
            ".observe(graph, {subtree: true, attributes: true})"
        )

        chain = await mesh.send("rock", "round 1", peer="ann")
        await page.sees(row(chain), "round 1 running")
        await page.sees("#connectors .row", "rock python up 1 0")
        await page.click(row(chain))
        await page.sees("#steps .outcome", "running")
        go_on.set()

        await page.sees("#chain-outcome", "stopped by max_hops after 6 turns")
        await page.sees(row(chain), "max_hops")
        assert await page.texts("#lanes div") == ["ann", "rock", "paper", "scissors"]
        assert await page.texts("#steps .words b") == ["request", *["task"] * 6, "notice"]
        [dropped] = await page.texts('#steps [data-status="dropped"]')
        assert "scissors → rock" in dropped and dropped.endswith("dropped max_hops")
        cut = await page.evaluate("[...document.querySelectorAll('.edge.cut')].map(e => e.dataset.key)")
        assert cut == ['["scissors","rock"]']

        backgrounds = set()
        for scheme in ("light", "dark"):
            await page.prefer(scheme)
            await page.screenshot(tmp_path / f"{scheme}.png")
            backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        assert all(url.startswith(f"{mesh._node.url}/") for url in page.requests)

        async def a_dot_has_moved():
            # A loaded machine may draw no frame during a whole flight.
            await mesh.ask("rock", "again")
            return await page.evaluate("places.size > 1")

        await until(a_dot_has_moved)


async def test_the_token_leaves_the_address_and_a_reload_keeps_the_chain(page):
    async with ring(http={"token": "a+b/c&d=ü%"}) as mesh:
        chain = (await mesh.ask("rock", "go")).chain
        await watch(page, mesh)
        history = await page.call("Page.getNavigationHistory")
        assert [entry["url"] for entry in history["entries"]][1:] == [f"{mesh._node.url}/"]
        await page.click(row(chain))
        await page.sees("#chain-outcome", "stopped")
        await page.reload()
        await page.sees("#chain-outcome", "stopped")
        await page.open(f"{mesh._node.url}/#chain={'0' * 32}")
        await page.sees("#chain-note", "There is no chain")


async def test_a_missing_or_wrong_token_is_explained_and_can_be_put_right(page):
    async with ring() as mesh:
        await page.open(mesh._node.url)
        await page.sees("#sign-in", "needs a token")
        await page.open(link(mesh._node.url, "wrong 令牌"))
        await page.sees("#sign-in", "does not accept this token")
        assert await page.texts("main") == []
        await page.type(link(mesh._node.url, mesh._node.dashboard_token))
        await page.press("Enter")
        await page.sees("#connectors", "scissors")
        assert await page.texts("#sign-in") == []


async def test_the_page_says_what_is_gone_and_recovers_by_itself(page, tmp_path):
    http = {"listen": f"127.0.0.1:{free_port()}"}
    with Server(tmp_path) as server:
        async with ring(nats=server.url, http=http) as mesh:
            await watch(page, mesh)
            first = (await mesh.ask("rock", "first")).chain
            await page.sees(row(first), "max_hops")
            server.kill()
            await page.sees("#trouble", "NATS")
            server.start()
            await page.sees("#state", "Live")
            await page.click(row(first))
            await page.sees("#continue")
        await page.sees("#trouble", "The mesh does not answer")
        await page.click("#continue")
        await page.sees("#refusal", "The mesh does not answer")
        async with ring(nats=server.url, http=http) as mesh:
            second = (await mesh.ask("rock", "second")).chain
            await page.sees(row(second), "max_hops")
            await page.sees("#state", "Live")
            assert await page.texts("#trouble, #refusal") == []
            assert await page.texts("#chains .text") == ["second", "first"]


class Broken(AgentConnector):
    @asynccontextmanager
    async def running(self, context):
        raise Unavailable(MARKUP)
        yield

    async def take_turn(self, turn):
        raise AssertionError("It never starts.")


async def test_markup_in_messages_peers_and_errors_stays_text(page):
    mesh = ring()
    mesh.add("broken", Broken())

    @mesh.agent("failing")
    async def failing(turn):
        raise AgentError(MARKUP)

    async with mesh:
        await watch(page, mesh)
        await page.click(row((await mesh.ask("failing", MARKUP, peer=MARKUP)).chain))
        await page.click("#steps summary")
        for place in (
            ".problem",
            "#chains .route",
            "#chains .text",
            "#lanes",
            ".words",
            ".note",
            ".whole pre",
        ):
            await page.sees(place, MARKUP)
        await page.click(row(await mesh.send("broken", "anybody there?")))
        await page.sees("#awaited", f"Waiting for broken, which is down ({MARKUP}")
        assert await page.evaluate("window.ran") is None
        assert await page.evaluate("document.querySelectorAll('body :is(script, img)').length") == 0


async def test_a_peer_with_an_agents_name_is_not_drawn_as_that_agent(page):
    async with ring() as mesh:
        await watch(page, mesh)
        await page.click(row((await mesh.ask("rock", "go", peer="paper")).chain))
        await page.sees("#chain-outcome", "stopped")
        assert await page.texts("#lanes div") == ["paper", "rock", "paper", "scissors"]
        edges = await page.evaluate("[...document.querySelectorAll('.edge')].map(edge => edge.dataset.key)")
        assert '["","rock"]' in edges and '["paper","rock"]' not in edges


async def test_the_keyboard_filters_pauses_and_opens_a_chain(page):
    mesh = ring()
    mesh.agent("echo")(lambda turn: turn.text)
    async with mesh:
        chains = [(await mesh.ask(agent, agent)).chain for agent in ("rock", "paper", "echo")]
        await watch(page, mesh)
        await page.sees(row(chains[-1]), "completed")

        async def lists(*texts):
            async def is_so():
                return await page.texts("#chains .text") == list(texts)

            await until(is_so)

        await page.evaluate("connectors.querySelector('button').focus()")
        await page.press("End", "Enter")
        await lists("echo")
        await page.press("Escape")
        await lists("echo", "paper", "rock")
        await page.evaluate("pause.focus()")
        await page.press("Enter")
        await mesh.ask("echo", "later")
        await mesh.ask("scissors", "last")
        await page.sees("""#graph .edge[data-key='["","scissors"]']""")
        await lists("echo", "paper", "rock")
        await page.press("Enter")
        await lists("last", "later", "echo", "paper", "rock")

        await page.press(*["Tab"] * 5, "End", "ArrowUp", "Enter")
        await page.sees("#chain-id", chains[1][:8])
        await page.sees("#chain-outcome", "stopped")
        await page.press("Tab", "ArrowDown", "Enter")
        await page.sees(".whole", "paper → scissors")
        await page.sees(".whole", "5 hops left")
        await page.press("Escape")
        await page.sees("#chain-note", "Choose a chain")


async def test_fifty_agents_fit_a_wide_and_a_narrow_window(page):
    mesh = ring()
    for number in range(47):
        mesh.agent(f"a-translator-with-a-long-name-{number}")(lambda turn: turn.text)
    async with mesh:
        await watch(page, mesh)
        await page.click(row((await mesh.ask("rock", "long " * 300, peer="p" * 200)).chain))
        await page.sees("#chain-outcome", "stopped")
        for size in ((1280, 800), (360, 700)):
            await page.resize(*size)
            if await page.texts("#tabs"):
                await page.click("#tabs [value=overview]")
            await until(
                lambda: page.evaluate(
                    "{ const frame = graph.getBoundingClientRect(), root = document.documentElement;"
                    "root.scrollWidth <= root.clientWidth && [...document.querySelectorAll('.node')]"
                    ".map(node => node.getBoundingClientRect()).every(box => box.left >= frame.left &&"
                    "box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom) }"
                )
            )
            assert len(set(await page.texts(".node text:not(.load)"))) == 51


async def test_the_page_remembers_a_bounded_number_of_edges_and_askers(page):
    async with ring() as mesh:
        await watch(page, mesh)
        kept = await page.evaluate(
            """import("./dashboard/model.js").then(({ Model }) => {
                const model = new Model();
                for (let n = 1; n <= 5000; n++) {
                    const route = { kind: "request", sender: `p${n}`, recipient: `a${n}` };
                    model.add({ type: "message", chain: "c", time: n, ...route });
                }
                return [model.edges.size, model.askers.size];
            })"""
        )
    assert kept == [400, 99]


async def test_todays_usage_and_each_chains_cost_appear_live(page):
    mesh = Mesh(shutdown_grace=0, http={"listen": "127.0.0.1:0"})

    @mesh.agent("writer")
    async def writer(turn):
        await turn.spend(input_tokens=12_000, output_tokens=300, cost=0.1, model="small")
        return "@local check it" if turn.text == "both" else "done"

    mesh.agent("local")(lambda turn: "checked")
    async with mesh:
        priced = await mesh.ask("writer", "alone", peer="ann")
        await watch(page, mesh)
        await page.sees("#usage-agents .row", "writer 12,300 $0.1000")
        mixed = await mesh.ask("writer", "both", peer="ann")
        unknown = await mesh.ask("local", "hello", peer=MARKUP)

        await page.sees("#usage-total", "$0.3000+ · 2 turns of unknown cost")
        assert await page.texts("#usage-agents .row") == ["writer 36,900 $0.3000", "local unknown unknown"]
        assert await page.texts("#usage-peers .row") == ["ann 36,900 $0.3000+", f"{MARKUP} unknown unknown"]
        for result, size in [
            (priced, "1 turn · $0.1000"),
            (mixed, "3 turns · $0.2000+"),
            (unknown, "1 turn"),
        ]:
            await page.sees(row(result.chain), "completed")
            assert await page.texts(f"{row(result.chain)} .size") == [size]
        await page.click(row(mixed.chain))
        await page.sees("#chain-outcome", "$0.2000+")
