"""Carries a tool call's files from and to the caller's workspace, which may be on another machine."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

import attrs
from anyio import to_thread

from agentmesh.bus.bus import Bus
from agentmesh.bus.nats.layout import token
from agentmesh.calls.sources import Source
from agentmesh.envelope import FileRef
from agentmesh.errors import BusError, Reason, Refused
from agentmesh.hosting.handout import hand_out
from agentmesh.hosting.workspace import Workspace
from agentmesh.routing.files import names_of, safe_name

_TIMEOUT = 300.0


@attrs.frozen(kw_only=True)
class _Errand:
    """To the process that has the workspace: store the files at these paths, or else save these files."""

    paths: tuple[str, ...] = ()
    #: With ``paths``, those that are stored already.
    files: tuple[FileRef, ...] = ()


@attrs.frozen(kw_only=True)
class _Receipt:
    """How an errand went."""

    files: tuple[FileRef, ...] = ()
    notes: tuple[str, ...] = ()
    refusal: str = ""


def serving(
    bus: Bus, workspace: Workspace, agent: str, turn: str | None
) -> AbstractAsyncContextManager[None]:
    """Runs the errands of one turn, or those of the agent's calls from outside any."""
    return bus.signals.serve([_key(agent, turn)], _Errand, partial(_run, bus, workspace, time.time()))


async def collect(
    bus: Bus, source: Source, names: Sequence[str], known: Sequence[FileRef]
) -> tuple[FileRef, ...]:
    """The files that a call names: the chain's, or else by their path in the workspace."""
    paths, by_name = tuple(dict.fromkeys(names)), _by_name(known)
    receipt = await _send(bus, source, _Errand(paths=paths, files=tuple(known))) if paths else _Receipt()
    if receipt is None:
        unknown = [name for name in paths if name not in by_name]
        receipt = (
            _Receipt(refusal=_cause(unknown[0], "you have no workspace"))
            if unknown
            else _Receipt(files=tuple(by_name[name] for name in paths))
        )
    if receipt.refusal:
        why = f"{receipt.refusal} This chain's files: {names_of(known) or 'none'}."
        raise Refused(why, reason=Reason.FILE_LEFT_OUT)
    return receipt.files


async def deliver(bus: Bus, source: Source, files: Sequence[FileRef]) -> Sequence[str]:
    """Gives the caller the files of its answer. Returns what it is told of them."""
    receipt = await _send(bus, source, _Errand(files=tuple(files)))
    if receipt and not receipt.refusal:
        return receipt.notes
    return (await hand_out(bus.files, files)).notes


async def _send(bus: Bus, source: Source, errand: _Errand) -> _Receipt | None:
    key = _key(source.agent, source.turn.id if source.turn and source.exact else None)
    return await bus.signals.ask(key, errand, _Receipt, timeout=_TIMEOUT)


async def _run(bus: Bus, workspace: Workspace, began: float, errand: _Errand) -> _Receipt:
    files: tuple[FileRef, ...] = ()
    known = _by_name(errand.files)
    try:
        if not errand.paths:
            handout = await hand_out(
                bus.files, errand.files, workspace=workspace, occasion=secrets.token_hex(8)
            )
            return _Receipt(notes=tuple(handout.notes))
        for path in errand.paths:
            # A namesake that the agent has just written is the later file.
            if path in known and not await to_thread.run_sync(workspace.has_changed, path, began):
                files += (known[path],)
                continue
            try:
                attachment = await to_thread.run_sync(workspace.read, path)
            except ValueError as error:
                return _Receipt(refusal=_cause(path, str(error)))
            files += await bus.files.save([attachment], (*errand.files, *files))
    except BusError as error:
        return _Receipt(refusal=str(error))
    return _Receipt(files=files)


def _by_name(files: Sequence[FileRef]) -> dict[str, FileRef]:
    """Also by the name under which each was saved."""
    return {name: file for file in files for name in (safe_name(file.name), file.name)}


def _cause(path: str, why: str) -> str:
    return f"Nothing was sent, since {path[-200:]!r} can't be attached: {why}."


def _key(agent: str, turn: str | None) -> str:
    return f"workspace.turn.{token(turn)}" if turn else f"workspace.agent.{token(agent)}"
