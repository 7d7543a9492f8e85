"""Stands in for systemctl and launchctl, and really runs the service. systemd itself reads the unit."""

import os
import plistlib
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_WATCH = 'at=$1; shift; "$@" & echo $! >"$at/new"; mv "$at/new" "$at/pid"; wait $!; echo $? >"$at/code"; rm "$at/pid"'  # noqa: E501


def read_unit(path):
    """The settings as systemd understands them, each with its values. It must have nothing to object to."""
    with tempfile.TemporaryDirectory() as empty:
        command = [shutil.which("systemd-analyze"), "--user", "--man=no", "verify", path]
        env = {"HOME": empty, "XDG_RUNTIME_DIR": empty}
        verified = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (verified.returncode, verified.stderr) == (0, "")
        env["SYSTEMD_LOG_LEVEL"] = "debug"
        dump = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    settings = {}
    for key, value in re.findall(r"(?m)^\t+([\w ]+): (.*)", dump):
        settings.setdefault(key, []).append(value)
    settings["Command Line"] = [shlex.split(line.replace("\\$", "$")) for line in settings["Command Line"]]
    settings["Environment"] = dict(pair.split("=", 1) for pair in settings["Environment"])
    return settings


@contextmanager
def standing_in(folder):
    """Puts both programs into the folder. It also gets the service's ``log``."""
    folder.mkdir(exist_ok=True)
    for name in ("systemctl", "launchctl"):
        command = shlex.join([sys.executable, __file__, name, str(folder)])
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    try:
        yield folder
    finally:
        stop(folder)


def number(path):
    try:
        return int(path.read_text() or 0)
    except FileNotFoundError:
        return 0


def start(at, command, cwd, env):
    (at / "code").unlink(missing_ok=True)
    with (at / "log").open("ab") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.Popen(["/bin/sh", "-c", _WATCH, "sh", at, *command], cwd=cwd, env=env, **streams)
    while not ((at / "pid").exists() or (at / "code").exists()):
        time.sleep(0.02)


def stop(at, *, wait=True):
    if pid := number(at / "pid"):
        os.kill(pid, signal.SIGTERM)
    while wait and (at / "pid").exists():
        time.sleep(0.02)


def systemctl(at, scope, verb, *words):
    assert scope == "--user"
    if verb == "show":
        print(f"MainPID={number(at / 'pid')}\nExecMainStatus={number(at / 'code')}")
    elif verb == "enable":
        (at / "enabled").write_text(words[0])
    elif verb == "disable":
        (at / "enabled").unlink()
    elif verb in ("stop", "restart"):
        stop(at)
    if verb == "restart":
        unit = read_unit((at / "enabled").read_text())
        start(at, unit["Command Line"][0], unit["WorkingDirectory"][0], unit["Environment"])


def launchctl(at, verb, target, *words):
    is_loaded = (at / "enabled").exists() or (at / "pid").exists()
    if verb == "print" and target.count("/") == 2:
        if not is_loaded:
            sys.exit(113)
        pid = f"\tpid = {number(at / 'pid')}\n" if (at / "pid").exists() else ""
        print(f"{target} = {{\n{pid}\tlast exit code = {number(at / 'code') or '(never exited)'}\n}}")
    elif verb == "bootout":
        (at / "enabled").unlink()
        stop(at, wait=False)
    elif verb == "bootstrap":
        assert not is_loaded
        (at / "enabled").write_text(words[0])
        keys = plistlib.loads(Path(words[0]).read_bytes())
        start(at, keys["ProgramArguments"], keys["WorkingDirectory"], keys["EnvironmentVariables"])


if __name__ == "__main__":
    program, folder, *arguments = sys.argv[1:]
    {"systemctl": systemctl, "launchctl": launchctl}[program](Path(folder), *arguments)
