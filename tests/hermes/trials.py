"""Trials that the real Hermes must pass, whichever way the mesh reaches it. Its agent is "subject"."""

import secrets

from tests.children import pids_in
from tests.real.model import Call, Hang, Tokens
from tests.real.work import PATIENCE, terminal
from tests.waiting import until

CORRECTION = "Use metres, please"


def someone():
    return secrets.token_hex(4)


async def steer_during_a_tool(mesh, model, folder, is_queued):
    """The correction rides on the tool's result. ``is_queued`` tells that Hermes has accepted it."""
    gate, begun = folder / someone(), len(model.requests)

    def script(request):
        if not request.tool_results:
            return terminal(f"echo $$ | tee {gate}.pid; until [ -e {gate} ]; do sleep 0.1; done")
        return "in metres" if CORRECTION in request.tool_results[-1] else "in feet"

    model.script = script
    chain = await mesh.send("subject", "Measure it", peer=someone())
    await pids_in(gate.with_suffix(".pid"))
    await mesh.steer(chain, CORRECTION)
    await until(is_queued)
    gate.touch()
    result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.text, result.turns, len(model.requests) - begun) == ("in metres", 1, 2)


async def steer_with_no_tool_to_come(mesh, model):
    """Hermes would drop it, so the turn starts again. What the first start used still counts."""
    begun = len(model.requests)

    def script(request):
        if CORRECTION in request.last_user:
            return "in metres"
        return Hang(then="in feet") if request.tool_results else terminal("true")

    model.script = script
    chain = await mesh.send("subject", "Measure it", peer=someone())
    await until(lambda: len(model.requests) == begun + 2, PATIENCE)
    await mesh.steer(chain, CORRECTION)
    result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.status, result.text) == ("completed", "in metres")
    assert Tokens.of(result.usage) == model.tally(begun)


async def overspend(mesh, model, folder):
    """A budget ends a turn that is still at work."""
    begun = len(model.requests)
    model.script = lambda request: terminal(f"cd {folder}; sleep 600")
    result = await mesh.ask("subject", "Go", peer=someone(), max_tokens=500, timeout=PATIENCE)
    assert (result.status, result.reason) == ("stopped", "max_tokens")
    assert Tokens.of(result.usage) == model.tally(begun)


async def clarify(mesh, model):
    asked = []

    async def on_question(question):
        asked.append(question)
        return "grün"

    call = Call("clarify", {"question": "Which colour?", "choices": ["red", "grün"]})
    model.script = lambda request: "painted" if request.tool_results else call
    result = await mesh.ask("subject", "Paint it", peer=someone(), on_question=on_question, timeout=PATIENCE)
    assert (result.text, result.turns) == ("painted", 1)
    assert [(one.text, one.options) for one in asked] == [("Which colour?", ("red", "grün"))]
    assert '"user_response": "grün"' in model.requests[-1].tool_results[0]
