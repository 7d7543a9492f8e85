"""``[[schedules]]``. Every node fires each one; the firing's id makes them one chain."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

import anyio

from agentmesh.chains.intake import Opening, chain_id
from agentmesh.config.cron import moments
from agentmesh.envelope import Origin, digest
from agentmesh.errors import BusError, MeshError, Reason
from agentmesh.hosting.services import Services
from agentmesh.redaction import get_logger
from agentmesh.settings import Schedule

log = get_logger("agentmesh")

SENDER = "schedule"
_LATEST = 300
# The clock that sleeps use stands still while a laptop sleeps, so look at the wall clock often.
_LONGEST_NAP = 20


def firings(schedule: Schedule, after: float) -> Iterator[float]:
    for moment in moments(schedule.cron, datetime.fromtimestamp(after, ZoneInfo(schedule.timezone))):
        # A time in the hour that repeats means its first pass, which is over if we begin in the second.
        if (due := moment.timestamp()) > after:
            yield due


async def run_schedule(services: Services, schedule: Schedule) -> None:
    for due in firings(schedule, time.time()):
        while (early := due - time.time()) > 0:
            await anyio.sleep(min(early, _LONGEST_NAP))
        try:
            await _fire_in_time(services, schedule, due)
        except MeshError as error:
            log.warning("The schedule %r for %s did not fire. %s", schedule.cron, schedule.agent, error)


async def _fire_in_time(services: Services, schedule: Schedule, due: float) -> None:
    while time.time() - due < _LATEST:
        try:
            await fire(services, schedule, due)
            return
        except BusError:
            await anyio.sleep(1)
    await services.events.dropped(Reason.EXPIRED, sender=SENDER, recipient=schedule.agent, text=schedule.text)


async def fire(services: Services, schedule: Schedule, due: float) -> None:
    identity = digest(schedule.cron, schedule.timezone, schedule.agent, schedule.text, schedule.to)
    card = await services.intake.find(schedule.agent)
    if schedule.to:
        origin = services.engine.directory.chat(schedule.to, speaker=SENDER)
    else:
        origin = Origin(channel=SENDER, peer=identity[:12], name=SENDER, person=False)
    chain = chain_id(origin, identity, str(int(due)))
    await services.intake.begin(
        Opening(chain=chain, origin=origin, sender=SENDER, agents=[card], text=schedule.text)
    )
