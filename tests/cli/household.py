"""A HOME of a test's own, with the files of hosts in it but no real programs."""

import json

from tests.cli.rig import Rig


def isolated_rig(folder, toml=None, **variables):
    """The command sees no OpenClaw or Hermes of whoever runs the tests."""
    rig = Rig(folder / "mesh", toml)
    rig.home = folder / "home"
    rig.home.mkdir(exist_ok=True)
    theirs = ("OPENCLAW_", "HERMES_", "TELEGRAM_")
    rig.env = {name: value for name, value in rig.env.items() if not name.startswith(theirs)}
    rig.env |= {"HOME": str(rig.home)} | variables
    return rig


def put(path, content):
    """Anything but text is written as JSON, which is JSON5 and YAML too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path
