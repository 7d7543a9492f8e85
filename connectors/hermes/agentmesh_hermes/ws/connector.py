"""The keys, the life and the doctor's checks of a ``hermes-ws`` agent."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import ClassVar

import anyio
import attrs

from agentmesh import values
from agentmesh.connector import (
    AgentConnector,
    AgentError,
    AgentTraits,
    Context,
    Finding,
    Turn,
    Unavailable,
    background,
)
from agentmesh.link import Offer, Plan
from agentmesh_hermes.home import home_in_use
from agentmesh_hermes.link import plan
from agentmesh_hermes.words import after_loss, version_findings
from agentmesh_hermes.ws.clarify import Clarify, Postponed
from agentmesh_hermes.ws.exchange import Exchange
from agentmesh_hermes.ws.link import Dropped, Link
from agentmesh_hermes.ws.pool import Pool
from agentmesh_hermes.ws.server import Misconfigured, Server, base_url


@attrs.define(kw_only=True, eq=False)
class HermesWs(AgentConnector):
    """An agent of a ``hermes serve`` that runs by itself, here or on another machine."""

    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="shared", attachments="images", streaming=True, usage="tokens"
    )

    url: str = attrs.field(default="ws://127.0.0.1:9119", converter=base_url)
    #: For a Hermes that listens on 127.0.0.1. Any other takes ``user`` and ``password``.
    token: str | None = attrs.field(default=None, repr=False)
    user: str | None = None
    password: str | None = attrs.field(default=None, repr=False)
    tls_ca: Path | None = attrs.field(default=None, converter=values.optional_path)
    #: The folder of new sessions, on Hermes's machine. None means the ``workspace``, if Hermes is here.
    cwd: str | None = None
    idle_close: float = attrs.field(default=600.0, converter=values.seconds)
    max_idle: int = attrs.field(default=8, validator=attrs.validators.ge(0))
    _pool: Pool = attrs.field(init=False, repr=False)
    _cwd: str | None = attrs.field(init=False, repr=False)
    #: By the turn's id.
    _exchanges: dict[str, Exchange] = attrs.field(init=False, repr=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        given = (bool(self.token), bool(self.user), bool(self.password))
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError("expected either `token`, or both `user` and `password`")

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        is_here = context.options.workspace is not None and values.is_loopback(self.url)
        self._cwd = self.cwd or (str(context.workspace) if is_here else None)
        server = self._server(context)
        link = await server.dial()
        async with anyio.create_task_group() as tasks:
            self._pool = Pool(server, context.log, tasks, idle_close=self.idle_close, max_idle=self.max_idle)
            tasks.start_soon(_watch, server, link, context)
            yield
            tasks.cancel_scope.cancel()

    async def take_turn(self, turn: Turn) -> str:
        stored = await turn.memory.get("hermes-ws")

        async def remember() -> None:
            # Hermes stores a session at its first prompt. An id kept sooner could pass for a lost history.
            nonlocal stored
            if session.stored != stored:
                await turn.memory.put("hermes-ws", stored := session.stored)

        async with self._pool.session(turn.session_key) as session, background() as tasks:
            clarify, prompt, images = Clarify(turn, tasks), turn.prompt, turn.attachments
            while True:
                state = await session.open(stored, self._cwd)
                assert session.stored is not None
                turn.tools.bind(session.stored)
                exchange = self._exchanges[turn.id] = Exchange(session, state, turn, clarify, prompt)
                try:
                    reply = await exchange.run(images, before_prompt=remember)
                except Postponed:
                    pass
                else:
                    was_lost, session.is_lost = session.is_lost, False
                    return after_loss(reply) if was_lost else reply
                finally:
                    del self._exchanges[turn.id]
                async with background() as meanwhile:
                    meanwhile.start_soon(session.rest)
                    prompt, images = await clarify.late_answer(), ()

    async def steer(self, turn: Turn, text: str) -> bool:
        return turn.id in self._exchanges and await self._exchanges[turn.id].steer(text)

    async def check(self, context: Context) -> list[Finding]:
        findings = []
        if self.url.startswith("ws:") and not values.is_loopback(self.url):
            message = f"The connection to {self.url} is not encrypted, and its login gives a shell there."
            findings.append(Finding("warning", message, "Put Hermes behind TLS and use wss://, or a tunnel."))
        findings.append(await self._try(context))
        if findings[-1].level == "ok":
            findings += version_findings(await self._server(context).version())
        return findings

    def link(self, offer: Offer) -> Plan:
        return plan(offer, home_in_use({}), is_elsewhere=not values.is_loopback(self.url))

    async def _try(self, context: Context) -> Finding:
        try:
            link = await self._server(context).dial()
            try:
                model = await link.call("setup.runtime_check")
            finally:
                await link.close()
        except Misconfigured as error:
            return Finding("error", error.cause, error.cure)
        except (Unavailable, AgentError) as error:
            return Finding("error", str(error), "Start `hermes serve`, or set `url` to its address.")
        if not model.get("ok"):
            message = f"Hermes has no model configured: {model.get('error')}"
            return Finding("error", message, "Run `hermes model` where `hermes serve` runs.")
        return Finding("ok", f"Logged in to Hermes at {self.url}, which has a model.")

    def _server(self, context: Context) -> Server:
        tls_ca = self.tls_ca and context.base_dir / self.tls_ca
        return Server(self.url, token=self.token, user=self.user, password=self.password, tls_ca=tls_ca)


async def _watch(server: Server, link: Link, context: Context) -> None:
    """Keeps an idle socket, to know when Hermes is away. A login that it refuses later ends ``running``."""
    while True:
        try:
            with suppress(Dropped):
                while True:
                    await link.receive()
        finally:
            await link.close()
        pause = 0.25
        while True:
            await anyio.sleep(pause)
            try:
                link = await server.dial()
                break
            except Unavailable as error:
                context.report(str(error))
            pause = min(pause * 2, 10.0)
        context.report(None)
