"""Serves one agent's mailboxes: decides which messages get a turn."""

from __future__ import annotations

import math
import time

import anyio
import attrs
from anyio import to_thread
from anyio.abc import TaskGroup

from agentmesh.agents.agent import Agent
from agentmesh.agents.attempt import Attempt
from agentmesh.agents.exits import contain_exits
from agentmesh.agents.running import RunningTurn
from agentmesh.bus.mail.handling import Claim, CutOff
from agentmesh.bus.mail.mailboxes import Owner, agent_mailbox
from agentmesh.bus.records.codec import Unreadable
from agentmesh.chains.admission import too_long
from agentmesh.config.model import Config
from agentmesh.envelope import Envelope, Kind
from agentmesh.errors import BusError, Reason
from agentmesh.hosting import courier
from agentmesh.hosting.runner import Runner
from agentmesh.hosting.workspace import Workspace
from agentmesh.routing import notices, questions
from agentmesh.routing.chain import Chain
from agentmesh.routing.directory import AgentCard
from agentmesh.routing.limits import MOST_ATTEMPTS
from agentmesh.status import ConnectorStatus
from agentmesh.tasks import background, every
from agentmesh.values import duration_text

_SWEEP_EVERY = 3600.0
_LOOK_FOR_ASKERS_EVERY = 0.5


class AgentRunner(Runner):
    """Reads an agent's mailboxes, and gives each message a turn or says why it gets none."""

    def __init__(self, agent: Agent, *, is_patient: bool = False) -> None:
        """If ``is_patient``, an error of NATS at its start is outlasted, and doesn't end the node."""
        super().__init__()
        self._is_patient = is_patient
        self._keeping = anyio.CancelScope()
        self.agent = agent
        self.turns: dict[str, RunningTurn] = {}
        self._card = agent.card
        self._services = agent.services
        self._engine = agent.services.engine
        self._owner = Owner("agent", agent.card.name)
        self._concurrency = agent.options.concurrency or agent.connector.traits.concurrency
        self.reader = agent.services.bus.reader(self._owner, self._handle, self._concurrency, agent.is_shared)

    def reconfigure(self, config: Config, card: AgentCard) -> None:
        """For keys that the connector doesn't build on."""
        context = self.agent.context
        context.config, context.options = config, config.agents[card.name].options
        self.agent, self._card = attrs.evolve(self.agent, card=card), card

    def take_over_from(self, earlier: AgentRunner) -> None:
        """Before it runs. The turns that the earlier one still has count against ``concurrency``."""
        earlier._keeping.cancel()
        self.reader.places = earlier.reader.places
        self.reader.places.resize(self._concurrency)

    async def finish(self) -> None:
        """Begins nothing more, and waits for the running turns however long they take."""
        await self.reader.drain(math.inf)

    async def drain(self, grace: float) -> None:
        async with background() as tasks:
            tasks.start_soon(every, _LOOK_FOR_ASKERS_EVERY, self._hand_back_askers)
            await self.reader.drain(grace)

    async def _hand_back_askers(self) -> None:
        """A question outlives the process, so a shutdown needn't wait for the person."""
        for turn in [turn for turn in self.turns.values() if turn.is_waiting]:
            entry, _ = await self._services.bus.chains.head(turn.message.chain)
            if entry and turn.is_waiting and questions.open_in(entry.chain):
                turn.claim.cut_off()

    def status(self) -> ConnectorStatus:
        problem = self.agent.supervisor.problem
        return ConnectorStatus(
            name=self._card.name,
            role="agent",
            type=self._card.type,
            state="down" if problem else "up",
            problem=problem or "",
            running=len(self.turns),
        )

    async def _run(self) -> None:
        supervisor = self.agent.supervisor
        supervisor.on_up, supervisor.on_crash = self.reader.wake, self.reader.interrupt
        contain_exits()
        async with background() as tasks:
            if workspace := self.agent.workspace:
                tasks.start_soon(self._keep, workspace)
            tasks.start_soon(supervisor.run, anyio.sleep_forever)
            await supervisor.tried.wait()
            await self._open_mailboxes(tasks)
            self.settled.set()
            await anyio.sleep_forever()

    async def _open_mailboxes(self, tasks: TaskGroup) -> None:
        while True:
            try:
                await tasks.start(self.reader.run)
                return
            except BusError as error:
                if not self._is_patient:
                    raise
                self.agent.context.log.warning("%s could not start. %s", self._card.name, error)
            await anyio.sleep(1)

    async def _keep(self, workspace: Workspace) -> None:
        """Serves the files of calls from outside any turn, and removes those whose chains are gone."""
        with self._keeping:
            async with courier.serving(self._services.bus, workspace, self._card.name, None):
                while True:
                    retention = self.agent.context.config.mesh.retention
                    await to_thread.run_sync(workspace.sweep, retention)
                    await anyio.sleep(min(retention, _SWEEP_EVERY))

    async def _handle(self, claim: Claim) -> None:
        message = None
        try:
            message = self._checked(await self._services.bus.files.unpack(Envelope, claim.data), claim)
            is_restart = False
            while is_restart := await self._attend(message, claim, is_restart=is_restart):
                if claim.is_cut_off:
                    raise CutOff
                claim.scope = anyio.CancelScope()
                await claim.slot.take()
        except Unreadable as error:
            kept = message if error.reason == Reason.EXPIRED else None
            await self._services.failed.set_aside(self._owner, claim, kept, error.reason, str(error))
        else:
            if message.blocker:
                await self._engine.waits.remove(message)

    async def _attend(self, message: Envelope, claim: Claim, *, is_restart: bool) -> bool:
        """True if the turn must start again, for a correction."""
        # Listed before the chain is read, so that a stop is seen one way or the other.
        running = self.turns[message.id] = RunningTurn(self.agent, message, claim)
        try:
            return await self._serve(running, is_restart=is_restart)
        finally:
            running.ended = True
            await running.let_go()
            await running.meter.close(is_rerun=not running.cancelled)
            self.turns.pop(message.id, None)

    def _checked(self, message: Envelope, claim: Claim) -> Envelope:
        if (
            message.recipient != self._card.name
            or agent_mailbox(self._card.name, message.session) != claim.mailbox
        ):
            raise Unreadable("The message is not addressed to the mailbox that it is in.")
        if message.kind not in (Kind.REQUEST, Kind.TASK, Kind.RESULT):
            raise Unreadable(f"A {message.kind} starts no turn.")
        if message.kind is not Kind.RESULT and too_long(message.text):
            raise Unreadable("The text is longer than the mesh allows.", reason=Reason.TOO_LARGE)
        if message.hops_left > self._card.max_hops:
            return attrs.evolve(message, hops_left=self._card.max_hops)
        return message

    async def _serve(self, running: RunningTurn, *, is_restart: bool) -> bool:
        message, claim = running.message, running.claim
        # A first message with no record stands for its whole chain, so the common turn needs no read.
        is_new = (
            message.max_turns is not None and claim.attempt == 1 and not (claim.maybe_stopped or is_restart)
        )
        head = (None, 0) if is_new else await self._services.bus.chains.head(message.chain)
        if head[0] is None and message.max_turns is None:
            raise Unreadable(
                "Its chain's record is gone: it is older than `retention`.", reason=Reason.EXPIRED
            )
        chain = head[0].chain if head[0] else None
        is_closed = chain is not None and message.id not in chain.open
        # Whoever closed or cancelled it may have got no further, and nothing else would come back to that.
        if claim.attempt > 1 or is_closed:
            await self._engine.recover(message.chain)
        if chain and is_closed:
            if claim.attempt == 1 and chain.stopped != Reason.CANCELLED:
                await self._services.events.about("dropped", message, reason=Reason.DUPLICATE)
        elif not await self._refused(running, chain):
            starts_again = await Attempt(self.agent, running, head).make()
            if running.cancelled:
                await self._engine.recover(message.chain)
            return starts_again and not running.cancelled
        return False

    async def _refused(self, running: RunningTurn, chain: Chain | None) -> bool:
        message, claim = running.message, running.claim
        name, retention = self._card.name, self.agent.context.config.mesh.retention
        # A turn that only waits for a person is not what brings its process down.
        if claim.attempt > MOST_ATTEMPTS and not (chain and questions.hold_up(chain, message.id)):
            reason, why = Reason.CUT_OFF, notices.cut_off(name, MOST_ATTEMPTS)
        elif message.time and time.time() - message.time > retention:
            reason, why = Reason.EXPIRED, notices.expired(name, duration_text(retention))
        elif message.hops_left < 1:
            reason = Reason.MAX_HOPS
            why = notices.limit_reached(reason, self._card.max_hops, message.sender, name)
        elif refusal := await running.meter.open(chain):
            reason, why = Reason(refusal.reason), str(refusal)
        elif message.lender and not await self._engine.lend(message.lender, message.id):
            reason = Reason.MAX_TURNS
            why = notices.limit_reached(reason, self._card.max_turns, message.sender, name)
        else:
            return False
        if reason in (Reason.CUT_OFF, Reason.EXPIRED):
            await self._services.failed.keep(self._owner, claim.mailbox, claim.seq, message, reason, why)
        await self._engine.refuse(message, reason, why)
        return True
