"""In one room on real Synapse, real OpenClaw and real Hermes hand a file to each other, across a kill."""

import re
import secrets
import shlex
import signal
import threading

import pytest

from tests.cli.rig import Rig
from tests.real.model import Hang
from tests.real.synapse import Timeline, running_synapse
from tests.real.work import PATIENCE, saved_files, terminal
from tests.waiting import until_blocking

pytestmark = [pytest.mark.real, pytest.mark.timeout(1200)]

RESULT, LAST_WORDS, STILL_HERE = "marked-up.txt", "Hermes has marked it up.", "I am still here."
TASK = "@hermes please mark up the attached contract"

MESH = """
[http]
listen = "127.0.0.1:0"

[agents.claw]
type = "openclaw"
url = "{gateway.url}"
token = "{gateway.token}"
workspace = "{gateway.workspace}"

[agents.hermes]
type = "hermes-acp"
"""
BOT = """
[channels.{agent}-bot]
type = "matrix"
base_url = "{url}"
token = "{token}"
agent = "{agent}"
allow = ["{ann}"]
groups = ["{room}"]
"""


def claw(request):
    if "[result from hermes]" in request.last_user:
        [path] = saved_files(request.last_user)
        return f"{LAST_WORDS}\nMEDIA: {path}"
    if "are you there?" in request.last_user:
        return STILL_HERE
    return TASK


def hermes(request):
    if request.tool_results:
        return f"Done.\nMEDIA: {RESULT}"
    # After a kill, Hermes joins the prompt that was cut off to that of the rerun.
    return terminal(f"tr a-z A-Z < {shlex.quote(saved_files(request.last_user)[-1])} > {RESULT}")


def test_a_file_goes_there_and_back_and_a_kill_loses_nothing(machine, tmp_path):
    contract, go_on, models = f"clause {secrets.token_hex(8)}\n".encode(), threading.Event(), machine.models
    models["claw"].script, models["hermes"].script = claw, lambda request: Hang(go_on, then=hermes(request))
    models["hermes"].requests.clear()

    def said_by(agent):
        """Without labels, and without the notices that a message waits, which a slow start brings."""
        contents = (event["content"] for event in chat.events if event["sender"] == bots[agent].id)
        texts = (content.get("filename") or content["body"].rpartition("]\n")[2] for content in contents)
        return [text for text in texts if "message waits" not in text]

    with running_synapse(tmp_path) as synapse:
        ann, bots = synapse.user("ann"), {agent: synapse.user(f"{agent}bot") for agent in models}
        room = ann.room(invite=bots.values())
        chat = Timeline(ann, room, *bots.values())
        place = {"url": synapse.url, "ann": ann.id, "room": room}
        channels = (BOT.format(agent=agent, token=bot.token, **place) for agent, bot in bots.items())
        rig = Rig(tmp_path / "mesh", MESH.format(gateway=machine.gateway) + "".join(channels))
        rig.env = machine.env

        with rig.up() as first:
            until_blocking(lambda: len(ann.members(room)) == 3, PATIENCE)
            ann.send_file(room, "Vertrag für Ann.txt", contract)
            ann.say(room, "have this reviewed", to=bots["claw"])
            until_blocking(lambda: models["hermes"].requests, PATIENCE)
            first.stop(signal.SIGKILL)
        ann.say(room, "are you there?", to=bots["claw"])
        go_on.set()
        with rig.up() as second:
            until_blocking(lambda: chat.poll() and len(said_by("claw") + said_by("hermes")) >= 5, PATIENCE)
        chat.poll()

        assert sorted(said_by("claw")) == [TASK, LAST_WORDS, STILL_HERE, RESULT]
        assert said_by("hermes") == [f"Done.\n\n{RESULT}"]
        [file] = [event["content"] for event in chat.events if "url" in event["content"]]
        assert ann.download(file) == contract.upper()
    assert "claw → hermes task, attempt 2" in second.log
    assert not re.search("warning .*(dropped|Ignored)", first.log + second.log)
