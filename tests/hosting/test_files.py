import json
import re
from pathlib import Path

import pytest

from agentmesh import Attachment, Reply
from agentmesh.connector import AgentConnector, AgentTraits
from agentmesh.routing.files import safe_name
from tests.scripted import Gate, echo, script

pytestmark = pytest.mark.anyio

IMAGE, NOTES = Attachment("cat.png", b"\x89PNG"), Attachment("../../.ssh/my notes.txt", b"notes")


def agent_with(traits, answer="ok"):
    class Agent(AgentConnector):
        async def take_turn(self, turn):
            self.turn = turn
            return answer

    Agent.traits = traits
    return Agent()


async def test_files_travel_to_an_agent_on_to_another_and_back(mesh):
    large = Attachment("data.bin", bytes(range(256)) * 12_000)
    script(
        mesh,
        "alpha",
        lambda turn: Reply("@beta look", turn.attachments),
        lambda turn: Reply("", turn.attachments),
    )
    script(mesh, "beta", lambda turn: Reply("seen", turn.attachments))
    async with mesh:
        result = await mesh.ask("alpha", "go", attachments=[large, Attachment("empty", b"")])
    assert (result.status, result.attachments) == ("completed", (large, Attachment("empty", b"")))


async def test_a_local_agent_gets_images_and_the_paths_of_other_files(mesh, tmp_path):
    mesh.add("alpha", agent := agent_with(AgentTraits(attachments="images")), workspace=tmp_path)
    async with mesh:
        await mesh.ask("alpha", "go", attachments=[IMAGE, NOTES, NOTES])
    paths = [Path(path) for path in re.findall(r"saved at (.*)", agent.turn.prompt)]
    assert list(agent.turn.attachments) == [IMAGE]
    assert [(path.name, path.read_bytes()) for path in paths] == [
        ("my_notes.txt", b"notes"),
        ("2-my_notes.txt", b"notes"),
    ]
    assert all(path.is_relative_to(tmp_path) for path in paths)


async def test_any_other_agent_is_told_what_was_left_out(mesh):
    mesh.add("alpha", agent := agent_with(AgentTraits()))
    async with mesh:
        await mesh.ask("alpha", "go", attachments=[IMAGE])
    assert not agent.turn.attachments and "cat.png was left out" in agent.turn.prompt


@pytest.mark.parametrize(
    ("name", "safe"),
    [
        ("..", "file"),
        ("C:\\x\\a.txt", "a.txt"),
        ("-rf", "rf"),
        ("$(id);\n.sh", "_id_.sh"),
        ("报告.pdf", "报告.pdf"),
    ],
)
def test_a_file_name_is_made_safe(name, safe):
    assert safe_name(name) == safe


async def test_a_reply_sends_files_from_the_workspace_and_from_nowhere_else(make_mesh, tmp_path):
    workspace = tmp_path / "work"
    (workspace / "state").mkdir(parents=True)
    (workspace / "out.txt").write_text("report")
    for secret in (tmp_path / "secret", workspace / "state" / "key"):
        secret.write_text("secret")
    (workspace / "link").symlink_to(tmp_path / "secret")
    refused = ["../secret", str(tmp_path / "secret"), "link", "state/key", "missing", "."]
    kept = "Here.\nMEDIA: https://example.org/a.png\n```\nMEDIA: out.txt\n```"
    mesh = make_mesh(state_dir=workspace / "state")
    script(
        mesh,
        "alpha",
        "\n".join([kept, *(f"MEDIA: {name}" for name in ["out.txt", *refused])]),
        workspace=workspace,
    )
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert result.attachments == (Attachment("out.txt", b"report"),)
    assert result.text.startswith(kept) and result.text.count("was not sent") == len(refused)


async def test_standing_instructions_and_deliverables_come_with_every_turn(mesh):
    turns = script(
        mesh, "alpha", "ok", instructions="Answer in French.", deliverables=["a summary", "a diff"]
    )
    async with mesh:
        await mesh.ask("alpha", "go")
    assert "Answer in French." in turns[0].prompt and "a summary; a diff" in turns[0].prompt


def writes(content):
    def handler(turn):
        Path(re.search(r"write (\S+\.json)", turn.prompt)[1]).write_text(content)
        return "my words"

    return handler


@pytest.mark.parametrize(
    ("answer", "status", "summary"),
    [
        (writes('{"status": "partial", "summary": "mine", "artifacts": {}}'), "partial", "mine"),
        (writes('{"status": '), "completed", "my words"),
        (writes('{"status": 1, "summary": []}'), "completed", "my words"),
        (RuntimeError("broken"), "failed", ""),
        (lambda turn: Gate()(turn), "timeout", ""),
    ],
)
async def test_every_task_leaves_a_valid_result_file(mesh, tmp_path, answer, status, summary):
    script(
        mesh, "alpha", answer, results_dir=tmp_path / "results", timeout=0.3 if status == "timeout" else 60
    )
    async with mesh:
        result = await mesh.ask("alpha", "go")
    path = tmp_path / "results" / f"result-{result.chain}.json"
    written = json.loads(path.read_text())
    assert (
        (written["status"], written["summary"])
        == (result.report.status, result.report.summary)
        == (status, summary)
    )
    assert result.report.path == str(path)
    assert bool(result.report.error) == (status in ("failed", "timeout"))


async def test_a_long_answer_goes_into_a_report_also_after_a_delegation(mesh, tmp_path):
    script(mesh, "alpha", "@beta " + "question " * 100, echo, results_dir=tmp_path)
    script(mesh, "beta", answer := "long " * 999 + "answer")
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert Path(result.report.report_path).read_text() == answer
    assert len(list(tmp_path.iterdir())) == 2
