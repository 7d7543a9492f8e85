"""The plugin that ``agentmesh link`` copies into Hermes's home. It runs there, on what Hermes ships."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from .line import NAME, Line


def register(context: Any) -> None:
    from hermes_cli.config import load_config

    from . import delivery, tools

    settings = (load_config().get("platforms") or {}).get(NAME) or {}
    if not settings.get("enabled"):
        return
    extra = settings["extra"]
    # In a `hermes-cli` turn the variable holds that turn's token.
    line = Line(extra["url"], os.environ.get("AGENTMESH_TOKEN", ""), float(extra["timeout"]))
    tools.register(context, line)
    context.register_platform(
        name=NAME,
        label="agentmesh",
        adapter_factory=partial(_adapter, line),
        check_fn=lambda: True,
        standalone_sender_fn=partial(delivery.without_gateway, line),
        allow_update_command=False,
        platform_hint=(
            "This chat holds the answers of other agents to your jobs. Nobody reads what you write here. "
            "If an answer calls for action, use your tools."
        ),
    )


def _adapter(line: Line, config: Any) -> object:
    # Only the gateway pays for importing the gateway.
    from .adapter import Adapter

    return Adapter(line, config)
