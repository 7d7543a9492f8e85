"""The handlers of the meshes that these tests run. They run in the rig's folder."""

import json
from pathlib import Path

import anyio

from agentmesh import AgentError, Attachment, Reply
from agentmesh.errors import Unavailable


async def echo(turn):
    return turn.text


async def who(turn):
    files = {file.name: file.data.decode() for file in turn.attachments}
    return json.dumps({"session": turn.session_key, "turn": turn.id, "files": files})


async def boss(turn):
    return f"echo says {turn.text.split()[-1]}" if turn.kind == "result" else f"@echo {turn.text.split()[-1]}"


async def ring(turn):
    return f"@{ {'rock': 'paper', 'paper': 'scissors', 'scissors': 'rock'}[turn.agent] } your move"


async def broken(turn):
    raise AgentError("out of quota")


async def away(turn):
    raise Unavailable("asleep")


async def mute(turn):
    return None


async def painter(turn):
    return Reply("here", [Attachment("../../sketch.txt", b"lines")])


async def careful(turn):
    return "it was allowed" if await turn.approve("Run \x1b[2Jrm?") else "it was denied"


async def gate(turn):
    """Leaves WORD.started, and answers once there is a WORD.open. WORD is the text's last."""
    word = turn.text.split()[-1]
    await turn.progress("so far")
    Path(f"{word}.started").write_text(turn.chain)
    while not Path(f"{word}.open").exists():
        await anyio.sleep(0.02)
    return f"so far, so good: {word}"


async def curious(turn):
    """A second word is a gate before the question; or after it, if that is "then-wait"."""
    words = turn.text.split()[1:]
    if words and words != ["then-wait"]:
        await gate(turn)
    answer = await turn.ask_user("Which [b]\x1b[2Jcolour?", ["red", "blue"])
    if words == ["then-wait"]:
        await gate(turn)
    return f"you said {answer!r}"


async def steered(turn):
    return f"now {turn.corrections[-1]}" if turn.corrections else await gate(turn)


async def relay(turn):
    """Has echo repeat a draft twice."""
    draft = turn.text.split()[-1]
    return f"done with {draft}" if draft == "second" else f"@echo {'second' if draft == 'first' else 'first'}"


async def author(turn):
    """Its last words are what it was asked."""
    return turn.request.text if turn.kind == "result" else "Part 1.\nStill part 1.\n\n@mute @painter draw it"


async def spender(turn):
    await turn.spend(input_tokens=1200, output_tokens=30, cost=0.1, model="small")
    return "done" if turn.kind == "result" else "@echo hello"
