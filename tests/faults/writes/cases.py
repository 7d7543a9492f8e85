"""Runs a scenario with one fault, in processes forked from this one, and judges what came of it."""

import asyncio
import gc
import logging
import os
import random
import secrets
import signal
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import nats

from agentmesh.bus.nats.layout import Layout
from tests.faults.record import Record, select
from tests.faults.writes.scenarios import AGENTS, SCENARIOS
from tests.faults.writes.tripwire import Tripwire, Write
from tests.faults.writes.world import PATIENCE, World


class Case(NamedTuple):
    """With no write and no fault, it is the undisturbed run."""

    scenario: str
    seed: int
    write: Write | None = None
    fault: str | None = None

    def __str__(self):
        return f"seed {self.seed}, {self.scenario}: {self.fault} {self.write}"


def run(case, url):
    """Returns the lines of the record."""
    name = f"writes-{secrets.token_hex(5)}"
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = folder  # A killed node removes nothing.
        record = Record(Path(folder, "record"))
        status = _in_child(case, record, url, name)
        if status == -signal.SIGKILL:
            record.add("killed")
            status = _in_child(Case(case.scenario, case.seed), record, url, name)
        if status:
            record.add("crashed", why=f"exit status {status}")
        tempfile.tempdir = None
        asyncio.run(_remove_mesh(url, name))
        return record.lines()


def _in_child(case, record, url, name):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        signal.alarm(5 * PATIENCE)
        logging.disable()
        gc.disable()
        tripwire = Tripwire(record, name, random.Random(str(case)), case.write, case.fault)
        tripwire.install()
        _play(case.scenario, World(record, tripwire, url, name), leave=lambda: os._exit(0))
    except BaseException:
        record.add("crashed", why=traceback.format_exc(-2))
    finally:
        os._exit(0)


def _play(scenario, world, leave):
    for agent, options in SCENARIOS[scenario].agents.items():
        world.agent(agent, AGENTS[agent], **options)
    asyncio.run(world.play(SCENARIOS[scenario].play, leave))


def warm_up(url):
    """Fills this process's caches, such as those of the codec, which would be half of each child's work."""
    for scenario in ("turn_ask", "stop"):
        name = f"writes-{secrets.token_hex(5)}"
        with tempfile.NamedTemporaryFile() as file:
            record = Record(file.name)
            _play(scenario, World(record, Tripwire(record, name, random), url, name), leave=lambda: None)
        asyncio.run(_remove_mesh(url, name))
    gc.freeze()


async def _remove_mesh(url, name):
    async with await nats.connect(url, connect_timeout=PATIENCE) as client:
        for stream in Layout(name).stream_configs(1, 1):
            await client.request(f"$JS.API.STREAM.DELETE.{stream['name']}", timeout=PATIENCE)


def writes(lines):
    (played,) = select(lines, "played")
    return [Write(*line.write) for line in select(lines[: played.at], "write")]


def outcome(lines):
    """What must be the same with a fault as without."""
    shown = {line.id: line for line in select(lines, "shown")}.values()
    return {
        "results": select(lines, "ended")[0].results,
        # A corrected turn runs beside the command's answer, so either may come first. The next line has both.
        "chat": [line.said for line in shown if not str(line.answers).startswith("/steer")],
        "chat, by what it answers": sorted([line.answers, line.said[3]] for line in shown),
        "turns": list({line.id: line.agent for line in select(lines, "turn")}.values()),
    }


def problems(lines, expected):
    if crashes := select(lines, "crashed"):
        return [crashes[0].why]
    found = [
        f"{part}:\n  got      {got}\n  expected {expected[part]}"
        for part, got in outcome(lines).items()
        if got != expected[part]
    ]
    turns, shown = select(lines, "turn"), select(lines, "shown")
    found += [f"{turn.agent} ran a turn whose outcome was stored" for turn in turns if turn.is_over]
    if max(Counter(turn.id for turn in turns).values()) > 1 + len(select(lines, "killed")):
        found.append("a turn ran again, though no kill had cut it off")
    if len(shown) - len({line.id for line in shown}) > len(select(lines, "fault") + select(lines, "outage")):
        found.append("the chat got more repeats than there were faults")
    return found
