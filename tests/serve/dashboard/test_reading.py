"""In Chromium: reading one chain, and acting on it."""

import re

import pytest

from agentmesh import Attachment
from agentmesh.bus.mail.mailboxes import Owner
from tests.serve.dashboard.rig import MARKUP, Office, listed, row, watch
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.real]


async def test_all_of_a_long_answer_can_be_read(page):
    async with Office() as mesh:
        for length in (5000, 50_000):
            text = "😀 word".ljust(10, "_") * (length // 10 - 1) + "THE END 10"
            await watch(page, mesh, (await mesh.ask("echo", text)).chain)
            if length > 5000:
                await page.sees("[open] .rest", "Show the other 30,000 characters")
                await page.click("[open] .rest")
            await page.sees("[data-kind=reply] pre", text)
            assert await page.texts("[data-kind=reply] :is(pre, .rest)") == [text]


async def test_a_stuck_chain_says_who_is_awaited_since_when_and_can_be_stopped(page):
    async with Office() as mesh:
        chain = await mesh.send("lead", "slow please")
        await watch(page, mesh, chain)
        await page.sees("#awaited", "Waiting for slow, at work")
        [awaited] = await page.texts("#awaited li")
        assert re.search(r"since .*\d\d:\d\d.* \(\d+ (s|min)\)$", awaited)
        behind = await mesh.send("slow", "next")
        await page.click(row(behind))
        await page.sees("#awaited", "Waiting for slow, which has not begun")
        for one in (behind, chain):
            await page.click(row(one))
            await page.sees("#chain-id", one[:8])
            assert await page.texts("#actions button") == ["Stop"]
            await page.click("#stop")
            await page.sees("#chain-outcome", "stopped (cancelled)")
            assert (await mesh.result(one)).reason == "cancelled"
        assert await page.texts("#awaited li, #actions button") == []
        assert await page.evaluate("document.activeElement.id") == "chain-title"


async def test_a_chain_that_a_limit_stopped_is_continued(page):
    async with Office() as mesh:
        stopped = (await mesh.ask("lead", "echo this", max_turns=2)).chain
        await watch(page, mesh, stopped)
        assert await page.texts("#actions button") == ["Continue"]
        await page.click("#continue")
        await page.sees("#chain-outcome", "completed")
        await page.sees("[data-kind=reply]", "All done.")
        sequel = (await mesh.resume(stopped))[:8]
        await page.sees("#chain-id", sequel)
        # A row that came now would move the one below from under the pointer.
        await page.sees("#chains li:nth-child(2)")
        await page.click(row(stopped))
        await page.sees("#sequel", f"Continued as {sequel}")
        assert await page.texts("#actions button") == []
        await page.click("#sequel")
        await page.sees("#chain-id", sequel)


async def test_a_failed_chain_and_a_message_that_was_set_aside_are_retried(page):
    async with Office() as mesh:
        failed = (await mesh.ask("flaky", "try", peer="zoe", attachments=[Attachment("a.txt", b"a")])).chain
        services = mesh._node.services
        [request, *_] = await services.engine.said_in((await mesh.ask("echo", "once more")).chain)
        await services.failed.keep(Owner("agent", "echo"), "mailbox", 1, request, "cut_off", "Three times.")
        await watch(page, mesh, failed)
        assert await page.texts("#actions button") == ["Retry"]
        mesh.is_broken = False
        await page.click("#retry")
        await page.sees("[data-kind=reply]", "Mended, with 1 file.")
        await page.sees("#chain-asker", "zoe")
        await page.sees("#chains li:nth-child(2)")
        await page.click(row(failed))
        await page.sees("#sequel", "Retried as")
        assert await page.texts("#actions button") == []

        await page.sees("#set-aside", "Set aside for echo: cut_off")
        await page.click("#set-aside button")
        await page.sees("[data-kind=reply]", "once more")
        await page.sees("#chains li:nth-child(4)")
        await page.sees("#overview:has(#attention[hidden])")
        assert await mesh.failed.list() == [] and len(await listed(page)) == 4


async def test_open_questions_are_shown_and_a_clients_can_be_answered(page):
    async with Office() as mesh:
        await watch(page, mesh)
        for answer in ("Friday", MARKUP):
            chain = await mesh.send("planner", "a trip", peer="zoe", questions=True)
            await page.sees(row(chain), "waiting")
            await page.sees(f'#open-questions [href$="{chain}"]', "planner asks zoe Which day suits you?")
            await page.click(f'#open-questions [href$="{chain}"]')
            await page.sees("#awaited", "Waiting for zoe, to answer planner, since")
            if answer == "Friday":
                await page.click(".choices button:last-child")
            else:
                await page.click(".question input")
                await page.type(answer)
                await page.sees(row(await mesh.send("echo", "meanwhile")), "completed")
                await page.press("Enter")
            assert (await mesh.result(chain)).text == f"Booked: {answer}"
            await page.sees("#chain-outcome", "completed")
            await page.sees("#overview:has(#attention[hidden])")

        await page.click(row(await mesh.chat.say("a trip", 42, name="Ann")))
        await page.sees(".question", "Monday · Friday Only Ann can answer, in the channel family.")
        assert await page.texts(".question :is(input, button)") == []


async def test_files_have_names_and_sizes_and_download_without_running(page, tmp_path):
    files = [Attachment("report.html", MARKUP.encode() * 100), Attachment("../数据.csv", b"\xff\x00")]
    async with Office() as mesh:
        await watch(page, mesh, (await mesh.ask("echo", "see these", attachments=files)).chain)
        assert await page.texts("[data-kind=reply] .file") == ["report.html 6.7 kB", "数据.csv 2 bytes"]
        await page.download_to(tmp_path)
        for number, name in enumerate(["report.html", "数据.csv"]):
            await page.click(f"[data-kind=reply] .file:nth-child({number + 1})")
            saved, data = tmp_path / name, files[number].data
            await until(lambda saved=saved, data=data: saved.exists() and saved.read_bytes() == data)
        assert await page.evaluate("[window.ran, location.pathname]") == [None, "/"]


async def test_five_agents_fit_390_pixels_and_each_target_fits_a_finger(page):
    async def check(view):
        await page.sees(view)
        faults = await page.evaluate(
            """[...document.querySelectorAll("html, body *:not(svg *, bdi, option)")]
            .filter(one => one.checkVisibility({visibilityProperty: true})).filter(one => {
                const {left, right, width, height} = one.getBoundingClientRect();
                const mayScroll = getComputedStyle(one).overflowX === "auto";
                const isTarget = one.matches("a, button, input, select, summary");
                return left < 0 || right > 390 || (mayScroll && one.scrollWidth > one.clientWidth)
                    || (isTarget && Math.min(width, height) < 44);
            }).map(one => one.outerHTML.slice(0, 200))"""
        )
        assert faults == []

    async with Office() as mesh:
        mesh.go_on.set()
        file = Attachment("n" * 200, b"x")
        words = "echo one\n@slow two\n@flaky three\n@planner " + "long" * 100
        chain = await mesh.send("lead", words, peer="p" * 200, attachments=[file], questions=True)
        await page.resize(390, 844)
        await watch(page, mesh)
        await page.sees(row(chain), "waiting")
        await check("#filters")
        await page.click(row(chain))
        await page.click("#steps summary")
        await check(".question")
        assert len(await page.evaluate("[...lanes.children].map(lane => lane.textContent)")) == 6
        await page.click("#back")
        await check("#filters")
        await page.click("#tabs [value=overview]")
        await check("#open-questions a")


async def test_without_log_text_a_line_says_why_there_is_no_text(page):
    async with Office(log_text=False) as mesh:
        chain = (await mesh.ask("echo", "private", attachments=[Attachment("private.txt", b"x")])).chain
        await watch(page, mesh, chain)
        await page.click("#steps summary")
        for place in ("#withheld", "#chain-withheld", ".whole pre"):
            await page.sees(place, "log_text is false")
        assert "private" not in await page.evaluate("document.body.outerHTML")
        await page.click("[name=text]")
        await page.type("words")
        await page.sees("#no-chains", "None can be searched")


async def test_an_open_page_drops_its_texts_when_log_text_is_turned_off(page, monkeypatch):
    async with Office() as mesh:
        chain = await mesh.send("planner", "private", questions=True)
        await watch(page, mesh, chain)
        for place in ("#open-questions", ".question"):
            await page.sees(place, "Which day")
        await page.evaluate("window.isOld = true")
        # As when a node joins that has it off.
        off = property(lambda _: False, lambda *_: None)
        monkeypatch.setattr(type(mesh._services.bus.roster), "log_text", off, raising=False)
        await page.until_reloaded()
        await page.sees(".question", "not shown")
        await page.sees("#state", "Live")
        assert not re.search("private|Which day|Monday", await page.evaluate("document.body.outerHTML"))


async def test_right_to_left_and_long_texts_keep_their_start_and_their_neighbours(page):
    async def is_in_sight(selector):
        """Whether its first letter is what a finger would meet there."""
        return await page.evaluate(
            f"""{{ const one = document.querySelector("{selector}"), range = new Range();
            const at = one.textContent.search(/\\S/);
            range.setStart(one.firstChild, at); range.setEnd(one.firstChild, at + 1);
            const {{x, y, width, height}} = range.getBoundingClientRect();
            document.elementFromPoint(x + width / 2, y + height / 2) === one }}"""
        )

    async with Office() as mesh:
        await watch(page, mesh, (await mesh.ask("echo", "שלום עולם " * 25, peer="דנה" * 60)).chain)
        assert await is_in_sight(".words bdi") and await is_in_sight("#chain-asker span")
        await page.resize(390, 844)
        await page.sees(".listed")
        for kind in ("request", "reply"):
            for side in ("first", "last"):
                assert await is_in_sight(f"[data-kind={kind}] .route bdi:{side}-child"), (kind, side)


async def test_the_asker_has_one_name_everywhere(page):
    async with Office() as mesh:
        await watch(page, mesh, (await mesh.ask("echo", "hello")).chain)
        await page.click("[data-kind=reply] summary")
        for place in (
            "#chains .route",
            "#chain-asker",
            "#lanes",
            "[data-kind=reply] .whole",
            ".node",
            "#usage-peers",
        ):
            await page.sees(place, "local")
        assert "origin" not in await page.evaluate("document.body.outerHTML")
