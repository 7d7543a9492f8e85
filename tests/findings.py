"""Runs a connector's ``check`` with what doctor lends it: no mesh, and so no store."""

import logging
import os
from types import SimpleNamespace

from agentmesh.settings import AgentOptions


async def findings_of(connector, folder):
    context = SimpleNamespace(
        name="subject",
        log=logging.getLogger("subject"),
        base_dir=folder,
        state_dir=folder,
        workspace=folder,
        options=AgentOptions(),
        environment=lambda turn=None: {"PATH": os.environ["PATH"]},
    )
    return await connector.check(context)
