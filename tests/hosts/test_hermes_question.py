"""Real Hermes, two handovers deep, asks a person in Telegram, and the node dies before the answer."""

import json
from contextlib import ExitStack

import pytest
from anyio.from_thread import start_blocking_portal

from tests.cli.rig import Rig
from tests.hosts.hermes_world import PATIENCE, Hermes, tool
from tests.real.hermes_serve import TOKEN, HermesServe
from tests.real.model import Call, ScriptedModel
from tests.servers import free_port
from tests.telegram.fake import FakeTelegram
from tests.telegram.fake_world import ANN
from tests.waiting import until_blocking

pytestmark = [pytest.mark.real, pytest.mark.timeout(3 * PATIENCE)]

MESH = """
[http]
listen = "127.0.0.1:{port}"
[channels.bot]
type = "telegram"
base_url = "{url}"
token = "{token}"
agent = "lead"
allow = [{person}]
mirror = false
[agents.lead]
type = "python"
handler = "handlers:lead"
[agents.painter]
type = "python"
handler = "handlers:painter"
[agents.hermes]
"""
HANDLERS = """
async def lead(turn):
    with open("requests", "a") as file:
        print(turn.chain, file=file)
    return f"All done: {turn.text}" if turn.kind == "result" else "@painter paint the shed"

async def painter(turn):
    return turn.text if turn.kind == "result" else "@hermes buy the paint"
"""
QUESTION = "Which colour should it be?"


@pytest.mark.parametrize("type", ["hermes-acp", "hermes-ws"])
def test_the_answer_given_after_a_kill_completes_the_chain_and_starts_no_other(tmp_path, type):
    def script(request):
        if request.tool_results:
            return "bought teal" if "teal" in request.tool_results[-1] else "bought any"
        if type == "hermes-ws":
            return Call("clarify", {"question": QUESTION})
        return tool(request, "ask_user", question=QUESTION)

    def said(words):
        return [post for post in chat.answers if words in post.text]

    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        telegram = stack.enter_context(portal.wrap_async_context_manager(FakeTelegram().serving()))
        bot = telegram.bot("shed_bot")
        chat = telegram.direct(ANN, bot)
        hermes = Hermes(tmp_path / "home", stack.enter_context(ScriptedModel(script)))
        keys = hermes.keys(type)
        if type == "hermes-ws":
            url = stack.enter_context(HermesServe(hermes.home)).url
            keys = f'type = "{type}"\nurl = "{url}"\ntoken = {json.dumps(TOKEN)}\n'
        toml = MESH.format(port=free_port(), url=telegram.url, token=bot.token, person=ANN["id"])
        rig = Rig(tmp_path / "mesh", toml + keys)
        (rig.folder / "handlers.py").write_text(HANDLERS)

        with rig.up() as up:
            portal.call(chat.say, ANN, "The shed needs paint")
            until_blocking(lambda: said(QUESTION), PATIENCE)
            up.process.kill()
            up.process.wait()
        portal.call(chat.say, ANN, "teal")
        with rig.up():
            until_blocking(lambda: said("All done"), PATIENCE)
            [chain] = set((rig.folder / "requests").read_text().split())
            last = rig.json("trace")

    assert (last["chain"], last["status"]) == (chain, "completed")
    assert (len(said(QUESTION)), len(said("All done")), len(said("bought teal"))) == (1, 1, 1)
