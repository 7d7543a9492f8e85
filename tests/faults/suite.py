"""One run: traffic through three nodes, while the faults come one after another."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import anyio

from agentmesh import connect
from tests.faults.plan import BUSY, NODE_FAULTS, Tag, lock_term, plan_faults, plan_messages
from tests.faults.record import Record
from tests.faults.stage import set_stage
from tests.faults.traffic import Traffic

# Traffic flows for this long before each fault, and after it.
MARGIN = 2.0
# Besides the backlog. So a long run goes at the machine's pace.
MOST_OPEN = 1000
# What gathers on a link meanwhile is read in one go, which saves CPU time.
LIGHT_LATENCY = 0.01


@dataclass(frozen=True, kw_only=True)
class Options:
    messages: int = 10_000
    sessions: int = 200
    light: bool = False
    seed: int = 1
    cluster: bool = False
    faults: tuple[str, ...] = ()
    rounds: int = 1
    #: Seconds that the first turn of one more session takes, and how many messages wait behind it.
    long_turn: float = 0
    backlog: int = 0
    sabotage: bool = False
    #: A message counts as lost once nothing has been answered for this many seconds.
    patience: float = 90


async def run(folder, options, say=lambda text: None):
    """Returns the record's lines."""
    record = Record(Path(folder, "record.jsonl"))
    latency = LIGHT_LATENCY if options.light else 0
    async with (
        set_stage(
            Path(folder), record, cluster=options.cluster, sabotage=options.sabotage, latency=latency
        ) as stage,
        connect(nats=[server.url for server in stage.servers]) as client,
        anyio.create_task_group() as tasks,
    ):
        version = subprocess.check_output([stage.servers[0].program, "--version"], text=True).split()[-1]
        record.add("began", term=lock_term(options.cluster), servers=len(stage.servers), version=version)
        traffic = Traffic(client, record, tasks, options.patience)
        tasks.start_soon(_note_the_load, record)
        await _drive(stage, traffic, record, options, say)
        await traffic.settle(traffic.open)
        for node in stage.nodes.values():
            if node.process.poll() is not None:
                record.add("died", node=node.name)
        tasks.cancel_scope.cancel()
    return record.lines()


async def _drive(stage, traffic, record, options, say):
    tags = plan_messages(options.seed, options.messages, options.sessions, options.light)
    faults = plan_faults(options.seed, options.faults, options.rounds, options.cluster)
    if options.long_turn:
        traffic.offer(Tag(BUSY, 0, ms=int(options.long_turn * 1000)))
        for n in range(options.backlog):
            traffic.offer(Tag(BUSY, n + 1))
    if not faults:
        await traffic.spread(tags, options.long_turn, MOST_OPEN + options.backlog)
        return
    spans = [fault.lasts + 2 * MARGIN for fault in faults]
    ends = [round(len(tags) * sum(spans[:count]) / sum(spans)) for count in range(len(spans) + 1)]
    for index, fault in enumerate(faults):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(traffic.spread, tags[ends[index] : ends[index + 1]], spans[index], MOST_OPEN)
            await anyio.sleep(MARGIN)
            node = (fault.node or traffic.channel_node) if fault.kind in NODE_FAULTS else None
            await _until_busy(traffic, node)
            say(f"{index + 1}/{len(faults)}: {fault.kind} {node or 'the server'} for {fault.lasts:.1f} s")
            caught = traffic.open
            record.add("fault", kind=fault.kind, node=node, channel=node == traffic.channel_node)
            async with getattr(stage, fault.kind)(node):
                await anyio.sleep(fault.lasts)
            record.add("healed", kind=fault.kind, node=node)
        # A turn that three faults in a row cut off is set aside, and rightly so.
        await traffic.settle({key for key in caught if key[0] != BUSY})


async def _until_busy(traffic, node):
    """A fault that meets no running turn proves little."""
    with anyio.move_on_after(MARGIN):
        while not any(node in (None, runner) for runner in traffic.running.values()):
            await anyio.sleep(0.005)


async def _note_the_load(record):
    while True:
        record.add("load", average=os.getloadavg()[0])
        await anyio.sleep(5)
