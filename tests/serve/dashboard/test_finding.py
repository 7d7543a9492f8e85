"""In Chromium: finding a chain, and keeping up with the mesh."""

from unittest.mock import patch
from urllib.parse import urlsplit

import anyio
import pytest

from agentmesh.serve.dashboard import chains, feed
from benchmarks.dashboard import grow
from benchmarks.history import store_copies
from tests.bus.mail.costs import no_janitor
from tests.real.browser import PATIENCE
from tests.serve.dashboard.rig import Office, choose, listed, lists, row, watch
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]


async def test_old_chains_are_found_by_status_agent_person_words_id_and_paging(page, monkeypatch):
    monkeypatch.setattr(feed, "_RECENT_EVENTS", 20)
    async with Office() as mesh:
        failed = (await mesh.ask("flaky", "Book the Lisbon flight", peer="zoe")).chain
        running, queued = [await mesh.send("slow", text, peer="ann") for text in ("first", "second")]
        await mesh.run_many(100)
        await watch(page, mesh)
        assert len(await listed(page)) == 50

        for name, value, found in [
            ("status", "failed", [failed]),
            ("status", "queued", [queued]),
            ("status", "open", [queued, running]),
            ("agent", "flaky", [failed]),
        ]:
            await choose(page, name, value)
            await lists(page, *found)
            await page.click("#clear")
        for name, words in [
            ("peer", "zoe"),
            ("text", "lisbon BOOK"),
            ("text", "quota"),
            ("text", failed[:8]),
        ]:
            await page.click(f"[name={name}]")
            await page.type(words)
            await lists(page, failed)
            await page.click("#clear")
        await page.type("no such words")
        await page.sees("#no-chains", "No chain fits")
        await page.click("#clear")

        for count in (50, 100):
            await page.sees(f"#chains li:nth-child({count})")
            await page.click("#older")
        await page.sees(row(failed), "failed")
        found = await listed(page)
        assert (len(found), found[-3:]) == (103, [queued, running, failed])
        assert await page.texts("#older") == []

        mesh.go_on.set()
        await page.sees(row(queued), "completed")
        assert await listed(page) == found


async def test_an_older_chain_has_its_own_sender_first_words_and_clock_time(page, monkeypatch):
    # The feed then begins in the middle of the chain.
    monkeypatch.setattr(feed, "_RECENT_EVENTS", 5)
    async with Office() as mesh:
        chain = (await mesh.ask("lead", "echo the opening words", peer="zoe")).chain
        began = (await mesh.history.get(chain)).time
        await page.call("Emulation.setTimezoneOverride", timezoneId="Asia/Kolkata")
        await watch(page, mesh)
        seconds = int(began + 5.5 * 3600)
        clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        assert await page.texts("#chains :is(.route, .text)") == ["zoe → lead", "echo the opening words"]
        await page.sees("#chains .when", clock[:5])
        await page.click(row(chain))
        await page.sees("#chain-time", clock)
        assert await page.texts("#chain-title, #chain-asker") == ["echo the opening words", "zoe via api"]


async def test_a_chain_opens_by_the_8_characters_that_the_page_shows(page):
    async with Office() as mesh:
        chain = await mesh.send("slow", "take your time")
        await watch(page, mesh)
        [shown] = await page.texts(f"{row(chain)} .id")
        assert shown == chain[:8]
        await page.open(f"{mesh._node.url}/#chain={shown.upper()}")
        await page.sees("#chain-title", "take your time")
        await page.sees('#chains [aria-current="true"]', shown)
        mesh.go_on.set()
        await page.sees("#chain-outcome", "completed")


async def test_a_hidden_tab_holds_no_connection_and_is_live_only_once_it_has_caught_up(page, monkeypatch):
    def feeds():
        return [task for task in anyio.get_running_tasks() if "Feed" in task.name]

    monkeypatch.setattr(feed, "_RECENT_EVENTS", 10)
    read_page, is_asked, may_answer = chains.page, anyio.Event(), anyio.Event()

    async def slowly(client, query):
        is_asked.set()
        await may_answer.wait()
        return await read_page(client, query)

    async with Office() as mesh:
        chain = await mesh.send("slow", "begun in sight")
        await watch(page, mesh, chain)
        assert feeds()
        await page.call("Emulation.setFocusEmulationEnabled", enabled=False)
        window = (await page.call("Browser.getWindowForTarget"))["windowId"]
        await page.call("Browser.setWindowBounds", windowId=window, bounds={"windowState": "minimized"})
        await until(lambda: not feeds())
        assert await page.texts("#state") == ["Catching up"]

        mesh.go_on.set()
        await mesh.result(chain)
        failed = (await mesh.ask("flaky", "unseen")).chain
        asking = await mesh.send("planner", "a trip", questions=True)
        await until(lambda: mesh.questions(asking))
        await mesh.send("planner", "behind it")
        await mesh.run_many(59)
        monkeypatch.setattr(chains, "page", slowly)
        await page.call("Browser.setWindowBounds", windowId=window, bounds={"windowState": "normal"})
        await until(is_asked.is_set, PATIENCE)
        await page.sees("#chain-outcome", "completed")
        await page.sees("#summary", "1 running · 1 waiting")
        await page.sees("#open-questions", "Which day")
        assert await page.texts("#state") == ["Catching up"]

        may_answer.set()
        await page.sees("#state", "Live")
        assert len(await listed(page)) == 63
        assert await page.texts(f"{row(failed)} .state, {row(chain)} .state") == ["failed", "completed"]


async def test_focus_scroll_and_selection_stay_while_events_arrive(page):
    async def place():
        return await page.evaluate(
            "[document.activeElement.href, document.activeElement.getBoundingClientRect().top,"
            "sequence.parentElement.scrollTop, steps.firstChild.firstChild.open, `${getSelection()}`]"
        )

    async with Office() as mesh:
        chain = await mesh.send("lead", "slow please\n" + "a line\n" * 200)
        await mesh.run_many(30)
        await watch(page, mesh, chain)
        await page.sees("#awaited", "slow")
        await page.click("#steps summary")
        await page.evaluate(
            "chains.children[15].firstChild.focus(); sequence.parentElement.scrollTop = 700;"
            "{ const text = steps.querySelector('pre').firstChild;"
            "getSelection().setBaseAndExtent(text, 0, text, 4) }"
        )
        before = await place()
        assert before[0] and before[2:] == [700, True, "slow"]

        await mesh.run_many(60, "news")
        mesh.go_on.set()
        await page.sees("#chain-outcome", "completed")
        await page.sees("#chains li:nth-child(91)", "completed")
        after = await place()
        assert after.pop(1) == pytest.approx(before.pop(1), abs=1) and after == before

        await store_copies(mesh, (await mesh.ask("echo", "flood")).chain, 500)
        await mesh.ask("echo", "one more")
        await page.sees("#newer")
        assert (await place())[0] == before[0]
        last = (await mesh.ask("echo", "the last")).chain
        await page.click("#newer")
        await page.sees(f"#chains li:first-child{row(last).removeprefix('#chains ')}")


async def test_the_first_page_costs_the_same_with_20_times_the_chains(page, monkeypatch):
    async def cost(mesh):
        """Until "Live": the browser's requests and bytes, and the node's messages and bytes from NATS."""
        await page.open("about:blank")
        page.requests.clear()
        page.bytes_received = 0
        nats = mesh._services.bus.wire.client
        with patch.object(nats, "_process_msg", wraps=nats._process_msg) as got:
            await watch(page, mesh)
        paths = {urlsplit(url).path for url in page.requests}
        assert {f"/dashboard/{name}" for name in ("feed", "chains", "usage", "attention")} <= paths
        assert len(await listed(page)) == 50
        sizes = [len(call.args[3]) for call in got.call_args_list]
        return [len(page.requests), page.bytes_received, len(sizes), sum(sizes)]

    # A slow machine would count more of them.
    monkeypatch.setattr(feed, "_STATUS_EVERY", 15)
    with no_janitor():
        async with Office() as mesh:
            chain = (await mesh.ask("echo", "hello")).chain
            await mesh.ask("echo", "after its last event")
            await grow(mesh, chain, 300)
            few = await cost(mesh)
            await grow(mesh, chain, 5700)
            many = await cost(mesh)
            await page.sees("#usage-total", "6002 turns")
    # The browser reports a stream's bytes late, so that figure is rough.
    for small, large, most in zip(few, many, [1.25, 2, 1.25, 1.25], strict=True):
        assert 0 < large < most * small, (few, many)
