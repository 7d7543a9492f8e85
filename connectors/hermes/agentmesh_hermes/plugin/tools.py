"""The mesh tools, as Hermes's model gets them."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .line import NAME, Line, MeshError


def register(context: Any, line: Line) -> None:
    for spec in json.loads(Path(__file__).with_name("tools.json").read_text(encoding="utf-8")):
        name = f"{NAME}_{spec['name']}"
        context.register_tool(
            name=name,
            toolset=NAME,
            schema=spec | {"name": name},
            handler=partial(_call, line, spec["name"]),
            description=spec["description"],
        )


def _call(
    line: Line, tool: str, arguments: Mapping[str, Any], session_id: str | None = None, **_: Any
) -> str:
    from gateway.session_context import get_session_env
    from tools.environments.base import touch_activity_if_due
    from tools.interrupt import is_interrupted

    # The key is a gateway chat's, or the stored id in `hermes serve`. Unlike the id, it is the same for a
    # session's subagents. Neither comes from the model.
    session = get_session_env("HERMES_SESSION_KEY") or session_id
    activity = dict.fromkeys(("start", "last_touch"), time.monotonic())

    def is_wanted() -> bool:
        # Hermes ends a turn or a job that looks idle.
        touch_activity_if_due(activity, "waiting for the mesh")
        return not is_interrupted()

    try:
        return line.call(tool, arguments, session, is_wanted)
    except MeshError as error:
        return str(error)
