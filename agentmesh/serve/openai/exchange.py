"""What one request is: a command, the answer to a question or an approval, or a chain's first message."""

from __future__ import annotations

import secrets
from contextlib import suppress

import anyio
import attrs

from agentmesh.channels.commands import chains_for, run_command
from agentmesh.channels.inbox import ChannelInbox
from agentmesh.chat import Inbound
from agentmesh.client.door import DoorClient
from agentmesh.envelope import MAX_FILES, digest
from agentmesh.errors import ALLOWANCES, AgentError, BusError, MeshError, Reason, Refused
from agentmesh.result import Result
from agentmesh.routing.addressing import Command, parse_command
from agentmesh.routing.questions import chosen
from agentmesh.serve.openai.approvals import VERDICTS, Approvals
from agentmesh.serve.openai.links import Links
from agentmesh.serve.openai.output import Output
from agentmesh.serve.openai.places import Place, Places
from agentmesh.serve.openai.request import ChatRequest, Line
from agentmesh.serve.openai.retries import Tries
from agentmesh.serve.openai.view import View
from agentmesh.serve.seat import TOO_LATE, command_answer, is_withdrawn

_TIME_TO_TIDY_UP = 5.0
_NOT_AGAIN = "This is an automatic retry, and the work of the first try was stopped. It is not run again."


@attrs.frozen
class Door:
    """What all requests of a channel share."""

    client: DoorClient
    inbox: ChannelInbox
    places: Places
    approvals: Approvals
    links: Links


class Exchange:
    """Runs one request. Cancelling it stops its chain."""

    def __init__(self, door: Door, person: str, request: ChatRequest, tries: Tries, output: Output) -> None:
        self._door = door
        self._client = door.client
        self._person = person
        self._request = request
        self._tries = tries
        self._output = output
        self._view = View(
            door.client,
            door.approvals,
            output,
            is_live=request.streams,
            is_attended=not request.is_side_request,
        )
        self._place = Place()
        #: How many of the request's lines the session has heard.
        self._heard = 0
        #: The chain that runs for this request alone.
        self._running: str | None = None
        #: Whether the message is to begin a chain once the one before it has been shown.
        self._is_put_off = False

    async def run(self) -> Result | None:
        """None unless a chain has come to its end."""
        is_cut_short = False
        try:
            return await self._run()
        except BaseException as error:
            is_cut_short = not isinstance(error, AgentError)
            raise
        finally:
            with anyio.move_on_after(_TIME_TO_TIDY_UP, shield=True), suppress(MeshError):
                if self._running:
                    await self._client.stop(self._running)
                await self._tries.note_end(is_cut_short=is_cut_short)

    async def _run(self) -> Result | None:
        request, places = self._request, self._door.places
        if earlier := await self._tries.earlier():
            self._place, self._running = earlier, earlier.chain
        else:
            # A hang-up in the middle would lose the place, or leave a chain that nobody stops.
            with anyio.CancelScope(shield=True):
                await self._start()
        result = await self._follow(is_retry=earlier is not None) if self._running else None
        if result and self._is_put_off:
            self._is_put_off = False
            with anyio.CancelScope(shield=True):
                await self._begin()
            result = await self._follow(is_retry=False)
        # If it is gone, another request has gone on from the part of this answer that it had.
        if await places.take(request.keys[-1], self._place.thread):
            text = self._output.text.strip()
            key = Line("assistant", text).key_after(request.keys[-1]) if text else request.keys[-1]
            await places.leave(key, self._place)
        return result

    async def _start(self) -> None:
        request, places, found = self._request, self._door.places, None
        if not request.is_side_request:
            found, self._heard = await places.take_for(request)
        self._place = found or self._place
        try:
            if command := parse_command(self._message().text, self._client.directory):
                await self._obey(command)
            elif self._place.awaited:
                await self._answer(self._place.awaited)
            else:
                await self._begin()
        except MeshError:
            if found:
                with suppress(BusError):
                    await places.leave(request.keys[self._heard], found)
            raise
        if self._running:
            await self._tries.note_start(self._place)
        if (found or self._running) and not request.is_side_request:
            # For the case that this answer is cut short.
            await places.leave(request.keys[-1], Place(thread=self._place.thread))

    def _message(self) -> Inbound:
        lines = self._request.lines[max(self._heard, self._request.unanswered) :]
        return Inbound(
            text="\n\n".join(line.text for line in lines if line.text),
            attachments=[file for line in lines for file in line.files],
            peer=self._person,
            name=self._person,
            thread=self._place.thread,
            agent=self._request.model,
        )

    async def _begin(self) -> None:
        request, message = self._request, self._message()
        unheard, context = request.lines[self._heard : request.unanswered], self._instructions()
        if unheard:
            context += ["[Context only. Said in this conversation before that message:]"]
            context += [
                " ".join([f"{line.role}:", line.text, *(f"({f.name})" for f in line.files)])
                for line in unheard
            ]
        older = [file for line in unheard for file in line.files]
        files = [*older[max(0, len(older) + len(message.attachments) - MAX_FILES) :], *message.attachments]
        message = attrs.evolve(
            message, quoted="\n".join(context), attachments=files, id=secrets.token_hex(16)
        )
        chain = self._door.inbox.chain_of(message)
        place = Place(thread=self._place.thread, instructions=digest(request.instructions), chain=chain)
        # First, since the message may be stored although storing it fails.
        await self._tries.note_start(place)
        await self._door.inbox.begin(message)
        self._place, self._running = place, chain

    def _instructions(self) -> list[str]:
        """Nothing if the session surely has them. They may be long, so they don't go with every message."""
        given, told = self._request.instructions, self._place.instructions
        if not given:
            return (
                [] if told in ("", digest(given)) else ["[The user's earlier instructions no longer hold.]"]
            )
        if told == digest(given) and not self._client.directory.find(self._request.model).forgets:
            return []
        return ["[The user's instructions for this conversation:]", given]

    async def _answer(self, awaited: str) -> None:
        message, chain, approvals = self._message(), self._place.chain, self._door.approvals
        assert chain is not None
        option = chosen(message.text, self._place.options)
        if approvals.is_open(awaited):
            approvals.decide(awaited, VERDICTS[option or "no"])
            self._is_put_off = option is None
        elif not await self._client.answer(
            chain, message.text, question=awaited, attachments=message.attachments
        ):
            # Only an option is surely meant for the question that has closed.
            self._is_put_off = option is None
            await self._view.say(TOO_LATE if option else "")
        self._running = chain

    async def _obey(self, command: Command) -> None:
        services, inbox, place = self._client.services, self._door.inbox, self._place
        origin = await inbox.admit(self._message())
        if command.name == "continue" and place.stopped:
            self._running = await self._client.resume(place.stopped)
            self._place = attrs.evolve(place, stopped=None, chain=self._running)
            return
        if command.name == "new":
            self._place = attrs.evolve(place, instructions="")
        chains = await chains_for(services, command, origin, None)
        answer = await run_command(services, command, origin, inbox.card, chains) or ""
        await self._view.say(command_answer(answer))
        if place.chain and place.awaited and place.chain in chains:
            await is_withdrawn(self._client, place.chain, place.awaited)
            self._running = place.chain
        elif not answer:
            await self._view.say("Stopped.")

    async def _follow(self, *, is_retry: bool) -> Result | None:
        await self._output.accept()
        end = await self._view.follow(self._place)
        self._running = None
        if isinstance(end, Place):
            self._place = end
            if self._is_put_off:
                await self._view.say("(Your last message was not passed on, since this came first.)")
            return None
        is_at_limit = any(notice.reason in ALLOWANCES for notice in end.notices)
        self._place = Place(
            thread=self._place.thread,
            instructions=self._place.instructions,
            stopped=end.chain if is_at_limit else None,
        )
        if is_retry and end.reason == Reason.CANCELLED:
            raise Refused(_NOT_AGAIN, reason=Reason.CANCELLED)
        await self._view.say(await self._door.links.to_files_of(end))
        # What has been said must reach the person, and an error in place of a whole answer would drop it.
        if end.status == "failed" and not (end.text or end.attachments or self._is_put_off):
            raise AgentError(
                self._view.take_notices() or f"The work failed ({end.reason}).", reason=end.reason
            )
        await self._view.say(self._view.take_notices())
        return end
