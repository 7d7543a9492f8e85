import sys
from pathlib import Path

import pytest

from tests.real.model import ScriptedModel
from tests.real.openclaw import Gateway
from tests.real.steering import steer

pytest.register_assert_rewrite("tests.openclaw.trials")


@pytest.fixture(scope="session")
def shared_model():
    with ScriptedModel(steer) as model:
        yield model


@pytest.fixture
def model(shared_model):
    """The model behind every gateway here, with no requests yet. A test may replace its script."""
    shared_model.requests.clear()
    yield shared_model
    shared_model.script = steer


@pytest.fixture(scope="session")
def gateway(shared_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("openclaw")
    tools = {"command": sys.executable, "args": [str(Path(__file__).with_name("tool_server.py"))]}
    config = {
        # A relay that adds X-Forwarded-For then stands for a client on another host.
        "gateway": {"trustedProxies": ["127.0.0.1"]},
        "agents": {
            # The other mode calls no model until a session has several turns to spare.
            "defaults": {"compaction": {"mode": "default"}},
            "entries": {
                "main": {
                    "default": True,
                    "workspace": str(folder / "workspace"),
                    "tools": {"deny": ["agentmesh__*"]},
                },
                "thinker": {
                    "model": "rig/thinker",
                    "thinkingDefault": "high",
                    "tools": {"deny": ["agentmesh__*"]},
                },
                "priced": {"model": "rig/priced", "tools": {"deny": ["agentmesh__*"]}},
                "wary": {
                    "tools": {"deny": ["agentmesh__*"], "exec": {"security": "allowlist", "ask": "always"}}
                },
                # As the README advises.
                "guarded": {
                    "workspace": str(folder / "guarded-workspace"),
                    "tools": {"profile": "minimal", "alsoAllow": ["agentmesh__*"]},
                },
            },
        },
        "tools": {"sessions": {"visibility": "self"}},
        "mcp": {"servers": {"agentmesh": tools}},
    }
    with Gateway(folder, shared_model.url, config=config) as gateway:
        yield gateway
