"""A user's machine: a HOME with a running OpenClaw gateway and a Hermes, each where it is by default."""

import os
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.real.hermes import hermes_command, make_home
from tests.real.model import ScriptedModel
from tests.real.openclaw import Gateway


@contextmanager
def running_machine(home):
    """``models`` holds the model of "claw" and of "hermes"; ``env`` is all that the user's shell has."""
    [hermes] = hermes_command()
    (home / "bin").mkdir()
    (home / "bin" / "hermes").symlink_to(hermes)
    env = {
        "HOME": str(home),
        "PATH": os.pathsep.join([str(home / "bin"), sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "LANG": "C.UTF-8",
    }
    env |= {name: os.environ[name] for name in ["AGENTMESH_NATS_SERVER"] if name in os.environ}
    with ScriptedModel() as claw_model, ScriptedModel() as hermes_model:
        make_home(home / ".hermes", hermes_model.url)
        with Gateway(home / ".openclaw", claw_model.url) as gateway:
            models = {"claw": claw_model, "hermes": hermes_model}
            yield SimpleNamespace(home=home, env=env, gateway=gateway, models=models)


def latest(request):
    """The text of the turn, without the host's additions and the mesh's closing hint."""
    return request.last_user.partition("\n\n[mesh]")[0].partition("\n\nRuntime:")[0].strip()
