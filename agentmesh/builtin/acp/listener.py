"""The calls that the agent makes on us, and what they tell of its sessions."""

from __future__ import annotations

import logging
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

import anyio
import attrs
from acp import schema

from agentmesh.builtin.acp.exchange import Exchange
from agentmesh.builtin.acp.usage import Meter

_Opened = schema.NewSessionResponse | schema.LoadSessionResponse | schema.ForkSessionResponse


@attrs.define(kw_only=True)
class SessionView:
    """What one process has shown of a session since it opened it."""

    cwd: Path
    meter: Meter = attrs.Factory(Meter)
    model: str | None = None
    mode: str | None = None
    modes: list[str] = attrs.Factory(list)
    #: Only while our prompt is in flight, so that replayed history is never taken for an answer.
    exchange: Exchange | None = None
    is_loading: bool = False
    #: Whether the history that a load replayed ends with the user's words.
    ends_with_prompt: bool = False
    #: Whether a prompt was cancelled, or ended in an error.
    is_interrupted: bool = False

    def settled(self, response: _Opened) -> Self:
        self.is_loading = False
        if response.modes:
            self.mode = response.modes.current_mode_id
            self.modes = [mode.id for mode in response.modes.available_modes]
        for option in response.config_options or ():
            match option:
                case schema.SessionConfigOptionSelect(category="model"):
                    self.model = option.current_value
                case schema.SessionConfigOptionSelect(category="mode") if not response.modes:
                    self.mode = option.current_value
                    self.modes = [
                        choice.value
                        for choice in option.options
                        if isinstance(choice, schema.SessionConfigSelectOption)
                    ]
        return self

    def take(self, update: object) -> None:
        match update:
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=amount)):
                self.meter.note_cost(Decimal(str(amount)))
            case schema.UsageUpdate():
                pass
            case schema.CurrentModeUpdate(current_mode_id=mode):
                self.mode = mode
            case _ if self.exchange:
                self.exchange.take(update)
            case schema.SessionInfoUpdate():
                pass
            case _:
                self.ends_with_prompt = self.is_loading and isinstance(update, schema.UserMessageChunk)


class Listener:
    """Our end of the connection. We offer the agent no files and no terminal."""

    def __init__(self, log: logging.Logger) -> None:
        self.sessions: dict[str, SessionView] = {}
        self.is_logged_out = False
        self.told_login = anyio.Event()
        self._log = log

    async def ext_notification(self, method: str, params: dict[str, Any]) -> None:
        match method, params:
            case "auth/status_update", {"authStatus": {"kind": kind}}:
                self.is_logged_out = kind == "none"
                self.told_login.set()

    async def session_update(self, session_id: str, update: object, **meta: Any) -> None:
        if isinstance(update, schema.SessionUpdateNotice):
            level = logging.DEBUG if update.severity == "info" else logging.WARNING
            self._log.log(level, "The program says: %.300r", update.title)
        elif view := self.sessions.get(session_id):
            view.take(update)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **meta: Any,
    ) -> schema.RequestPermissionResponse:
        view = self.sessions.get(session_id)
        if view and view.exchange and (option := await view.exchange.permit(tool_call, options)) is not None:
            chosen = schema.AllowedOutcome(outcome="selected", option_id=option)
            return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
