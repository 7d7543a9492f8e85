"""``agentmesh check``"""

from __future__ import annotations

from agentmesh.cli import exits, options, output
from agentmesh.errors import ConfigError


def check(
    file: options.ConfigArgument = None,
    only: options.Only = None,
    as_json: options.Json = False,
    config: options.ConfigPath = None,
) -> int:
    """Validate a mesh.toml, without connecting to anything."""
    from agentmesh.config import load_config, shared_sessions
    from agentmesh.spending import blind_spots

    try:
        loaded = load_config(options.one_file(file, config), only=options.names(only))
    except ConfigError as error:
        if not as_json:
            raise
        output.say_json({"valid": False, "problems": error.problems})
        return exits.Code.USAGE
    agents, channels = list(loaded.agents), list(loaded.channels)
    findings = [*shared_sessions.of_file(loaded), *blind_spots.of_file(loaded)]
    warnings = [f"{table}: {found.message} {found.cure}" for table, found in findings]
    if as_json:
        report = {
            "valid": True,
            "problems": [],
            "path": str(loaded.path),
            "agents": agents,
            "channels": channels,
        }
        output.say_json(report | {"warnings": warnings} if warnings else report)
    else:
        for warning in warnings:
            output.say(("warning", "yellow"), f": {warning}")
        counts = f"{output.counted(len(agents), 'agent')}, {output.counted(len(channels), 'channel')}"
        output.say(f"{loaded.path} is ", ("valid", "green"), f": {counts}.")
    return exits.Code.OK
