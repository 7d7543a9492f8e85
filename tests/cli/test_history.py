import json
import stat
import time

import pytest
import typer
from markdown_it import MarkdownIt

from agentmesh import Attachment
from agentmesh.cli import options, output
from benchmarks.history import store_copies
from tests.cli.meshes import agent, with_client
from tests.cli.rig import Rig

pytestmark = pytest.mark.slow

ODD = "# title\n```\n<script>x</script> [a](b) \x1b[2J \u2028 春 " + "long " * 1000 + "end"
NAME = "`a` *b*\n# <i>.txt"


@pytest.fixture(scope="module")
def chain(mesh):
    async def use(client):
        await client.ask("broken", "first", peer=NAME)
        return (await client.ask("echo", ODD, peer=NAME, attachments=[Attachment(NAME, b"12345")])).chain

    return with_client(mesh, use)


def test_the_list_is_a_line_a_chain_and_goes_on_by_its_cursor(mesh, chain):
    shown = mesh.run("history", "--peer", NAME, "--limit", 1, "--since", "1h")
    _, line = shown.stdout.splitlines()
    assert line.startswith(chain[:8]) and "completed" in line and r"\x1b[2J" in line
    (row,) = mesh.json("history", "--peer", NAME, "--cursor", shown.stderr.split()[-1])
    assert [row[key] for key in ("status", "agent", "peer", "text")] == ["failed", "broken", NAME, "first"]


def test_a_misspelt_agent_gets_a_hint(mesh):
    shown = mesh.run("history", "--agent", "ecoh", "--json")
    assert shown.stdout == "[]\n" and "echo" in shown.stderr


def test_json_lines_hold_the_text_as_it_was(mesh, chain):
    home = {"HOME": str(mesh.folder)}
    assert "Wrote 1 chain " in mesh.run("history", "春", "END", "--export=~/out.jsonl", env=home).stdout
    (line,) = (path := mesh.folder / "out.jsonl").read_text().splitlines()
    request = json.loads(line)["messages"][0]
    assert (request["text"], request["files"][0]["name"], request["files"][0]["size"]) == (ODD, NAME, 5)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_nobodys_text_is_read_as_markdown(mesh, chain):
    blocks = MarkdownIt().parse(mesh.run("history", "--chain", chain[:8]).stdout)
    assert [block.tag for block in blocks if block.type == "heading_open"] == ["h1", "h2", "h2"]
    request = next(block.content for block in blocks if block.type == "fence")
    assert request == ODD.replace("\x1b", r"\x1b").replace("\u2028", r"\u2028") + "\n"
    spans = [span for block in blocks for span in block.children or ()]
    assert {span.type for span in spans} == {"text", "code_inline"}
    assert [span.content for span in spans if "5 bytes" in span.content or "*b*" in span.content][-3:-1] == [
        NAME.replace("\n", r"\n"),
        ", 5 bytes",
    ]


def test_an_export_that_fails_leaves_the_earlier_file(mesh):
    (mesh.folder / "kept.md").write_text("earlier")
    assert "status: expected" in mesh.run("history", "--status", "x", "--export", "kept.md", expect=2).stderr
    assert (mesh.folder / "kept.md").read_text() == "earlier"
    assert "No such file" in mesh.run("history", "--export", "nowhere/out.md", expect=2).stderr
    assert ".md or .jsonl" in mesh.run("history", "--export", "out.pdf", expect=2).stderr


def test_trace_points_to_the_history_for_a_chain_with_no_events(mesh):
    async def copy(client):
        real = (await client.ask("echo", "eventless")).chain
        await store_copies(client, real, 1)
        return next(row.chain for row in (await client.history.find("eventless")).rows if row.chain != real)

    copied = with_client(mesh, copy)
    assert f"history --chain {copied}" in mesh.run("trace", copied[:8], expect=2).stderr


def test_a_connectors_token_that_somebody_typed_is_masked(mesh):
    with_client(mesh, lambda client: client.ask("echo", "is it api-secret?", peer="careless"))
    exported = mesh.run("history", "--peer", "careless", "--export", "-").stdout
    assert "is it ***?" in exported and "api-secret" not in exported


def test_log_text_off_is_said(tmp_path):
    rig = Rig(tmp_path, "[mesh]\nlog_text = false\nshutdown_grace = 0\n" + agent("echo"))
    with rig.up():
        with_client(rig, lambda client: client.ask("echo", "private"))
        for shown in (rig.run("history"), rig.run("history", "--export", "-")):
            assert "completed" in shown.stdout and "private" not in shown.stdout
            assert "log_text is false" in shown.stderr


def test_since_takes_a_duration_or_a_time_as_the_commands_print_it():
    before = time.time()
    assert before - 7200 <= options.moment("2h") <= time.time() - 7200
    assert before - 20260302 <= options.moment("20260302") <= time.time() - 20260302
    assert options.moment(output.clock(1_700_000_000)) == 1_700_000_000
    assert output.clock(options.moment(" 2023-11-14 ")) == "2023-11-14 00:00:00"
    assert options.moment("2023-11-14T22:13:20Z") == 1_700_000_000
    assert options.moment("99999d") > 0


@pytest.mark.parametrize("typed", ["yesterday", "0", "-1d", "2023-13-01", "0001-01-01", "14.11.2023", ""])
def test_what_since_does_not_take_is_answered_with_both_forms(typed):
    with pytest.raises(typer.BadParameter, match="7d, or 2026-03-02"):
        options.moment(typed)


def test_since_is_not_in_the_future():
    with pytest.raises(typer.BadParameter, match="in the future"):
        options.moment("2999-01-01")
