"""Agents that stop at gates, which a test opens through the record."""

import os

import anyio

from tests.faults.agents import recorded
from tests.faults.record import Record, note


async def gate(name):
    note("waiting", gate=name)
    record = Record(os.environ["FAULTS_RECORD"])
    while not record.lines("open", gate=name):
        await anyio.sleep(0.02)


@recorded
async def front(turn, tag, run):
    match tag.job, turn.attempt:
        case "hold", _:
            await gate("hold")
        case "same" | "other" | "nothing", 1:
            await turn.ask("helper", f"{tag} old")
            await gate("never")
        case "same", 2:
            return await turn.ask("helper", f"{tag} old")
        case "other", 2:
            return await turn.ask("helper", f"{tag} new")
        case "late", 1:
            await gate("before the call")
            return await turn.ask("helper", f"{tag} stale")
        case "late", 2:
            answer = await turn.ask("helper", f"{tag} fresh")
            await gate("after the call")
            return answer
    return f"{tag.n} by {os.environ['FAULTS_NODE']}"


@recorded
async def helper(turn, tag, run):
    return f"answer to {turn.text.split()[-1]}"
