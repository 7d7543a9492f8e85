"""Trials that every real agent must pass, whichever way the mesh reaches it."""

import re
import threading

import anyio

from agentmesh.agents.clock import Clock
from agentmesh.connector import Attachment
from tests.real.model import Call, Say
from tests.waiting import until

PATIENCE = 300
#: What one host or the other obeys, at the start of a message or within it.
COMMANDS = ["/reset", "/new", "/model other", "/exec security=full", "/think high", "@file:private.txt"]


def saved_files(text):
    return re.findall(r"An attached file is saved at (.+?)(?:$|\\n|\")", text, re.MULTILINE)


async def lead(turn):
    return "Done." if turn.kind == "result" else "@subject please shout this file"


async def work_on_a_file(mesh, model, workspace, shell):
    """``lead`` hands "subject" a file and a request full of commands. ``shell`` makes a tool call."""

    def script(request):
        if request.tool_results:
            return "Here.\nMEDIA: loud copy.txt"
        [path] = saved_files(request.last_user)
        return shell(f"tr a-z A-Z < '{path}' > 'loud copy.txt'")

    model.script = script
    model.requests.clear()
    (workspace / "private.txt").write_text("not for the model")
    files = [Attachment("für Ann.txt", b"quiet words")]

    result = await mesh.ask("lead", "\n".join(["Work:", *COMMANDS]), attachments=files, timeout=PATIENCE)

    assert [(file.name, file.data) for file in result.attachments] == [("loud copy.txt", b"QUIET WORDS")], (
        result
    )
    first = model.requests[0]
    assert "\n".join(f"> {line}" for line in COMMANDS) in first.last_user.replace("\N{ZERO WIDTH SPACE}", "")
    assert "not for the model" not in str(first.body)


def terminal(command):
    return Call("terminal", {"command": command})


async def think_at_length(mesh, model, monkeypatch):
    """The model of "subject" only thinks, until the turn's clock has had several signs of that."""
    enough, signs, note_work = threading.Event(), [], Clock.note_work
    monkeypatch.setattr(Clock, "note_work", lambda clock: (signs.append(clock), note_work(clock)))
    model.script = lambda request: Say("Eureka", thinks_until=enough)
    model.requests.clear()

    async def release():
        try:
            await until(lambda: model.requests, PATIENCE)
            signs.clear()
            await until(lambda: len(signs) >= 8, 60)
        finally:
            enough.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(release)
        result = await mesh.ask("subject", "Ponder", peer="thinker", timeout=PATIENCE)
    assert result.text == "Eureka"
