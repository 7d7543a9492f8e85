"""OpenAI's own SDKs hold a streamed conversation with a team of real OpenClaw and real Hermes."""

import json
import re
import subprocess
from pathlib import Path

import openai
import pytest

from tests.cli.rig import Rig
from tests.hosts.machine import latest
from tests.real.cache import CACHE, require
from tests.real.openclaw import NODE

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

SDK = CACHE / "openai-js-7.79.0"
TOKEN = "anns-own-token"
MESH = f"""
[http]
listen = "127.0.0.1:0"

[agents.claw]
type = "openclaw"
url = "${{OPENCLAW_URL}}"
token = "${{OPENCLAW_TOKEN}}"

[agents.hermes]
type = "hermes-acp"

[channels.web]
type = "openai-server"
listen = "127.0.0.1:0"
tokens = {{ ann = "{TOKEN}" }}
"""


def in_python(url, *texts):
    messages, answers = [], []
    with openai.OpenAI(base_url=url, api_key=TOKEN) as client:
        for text in texts:
            messages.append({"role": "user", "content": text})
            options = {"model": "claw", "messages": messages, "stream_options": {"include_usage": True}}
            with client.chat.completions.stream(**options) as stream:
                answer = stream.get_final_completion()
            messages.append(answer.choices[0].message)
            answers.append([answer.choices[0].message.content, answer.usage.total_tokens])
    return answers


def in_javascript(url, *texts):
    env = {"NODE_PATH": str(SDK / "node_modules"), "OPENAI_BASE_URL": url, "OPENAI_API_KEY": TOKEN}
    command = [NODE, Path(__file__).with_name("openai_chat.cjs"), *texts]
    return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def claw(request):
    text = latest(request)
    if "[result from hermes]" in text:
        return f"I am told: {text.partition('[result from hermes]')[2].strip()}"
    if "Remind me" in text:
        return "You named " + " ".join(sorted(set(re.findall(r"\w+-word", " ".join(request.user_texts)))))
    return "@hermes please spell " + re.search(r"\w+-word", text)[0]


def test_both_sdks_talk_to_the_team(machine, tmp_path):
    require(SDK / "installed", "OpenAI's JavaScript SDK is not installed: run scripts/install-openai-js")
    machine.models["claw"].script = claw
    machine.models["hermes"].script = lambda request: re.search(r"(\w+)-word", latest(request))[1].upper()
    rig = Rig(tmp_path, MESH)
    rig.env = machine.env | {"OPENCLAW_URL": machine.gateway.url, "OPENCLAW_TOKEN": machine.gateway.token}
    with rig.up() as up:
        url = re.search(r"Listening on (\S+)", up.log)[1] + "/v1"
        for talk, word in [(in_python, "snake"), (in_javascript, "script")]:
            (first, tokens), (second, _) = talk(url, f"Have {word}-word spelled", "Remind me")
            assert first == f"@hermes please spell {word}-word\n\nI am told: {word.upper()}"
            assert second == f"You named {word}-word" and tokens > 0
            # It is the host's own session that remembers: the history was not sent again.
            assert "-word" not in latest(machine.models["claw"].requests[-1])
