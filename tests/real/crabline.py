"""Crabline's stand-ins for chat platforms."""

import json
import subprocess
from contextlib import contextmanager

from tests.real.cache import CACHE, require

FOLDER = CACHE / "crabline-0.1.29"
SERVER = """
import * as crabline from "@openclaw/crabline";
const { manifest } = await crabline[process.argv[1]](JSON.parse(process.argv[2]));
console.log(JSON.stringify(manifest));
"""


@contextmanager
def crabline(function, **options):
    """Runs the server that this function starts, and gives its addresses and secrets."""
    require(FOLDER / "installed", "crabline is not installed: run scripts/install-crabline")
    command = [CACHE / "node/bin/node", "--input-type=module", "-e", SERVER, function, json.dumps(options)]
    with subprocess.Popen(command, cwd=FOLDER, stdout=subprocess.PIPE) as node:
        try:
            yield json.loads(node.stdout.readline())
        finally:
            node.kill()
