"""The mesh tools that models get: over MCP, through a host's plugin, or as function calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agentmesh.calls.asking import ask_user
from agentmesh.calls.calls import Calls
from agentmesh.calls.sources import Source, counting_refusals
from agentmesh.chains.engine import Engine
from agentmesh.envelope import MAX_FILES, FileRef
from agentmesh.errors import BusError, MeshError, Reason, UsageError, nearest
from agentmesh.hosting import courier
from agentmesh.redaction import without_tokens
from agentmesh.result import Result
from agentmesh.routing.files import names_of
from agentmesh.turn import ToolSpec


def _texts(**descriptions: str) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": text} for name, text in descriptions.items()}
    return {"type": "object", "properties": properties, "required": list(properties)}


_TASK = _texts(
    agent="The agent's name, as list_agents gives it.",
    text="The whole task. The other agent does not see your conversation.",
)
_TASK["properties"]["files"] = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Files for the task: names of attached files, or paths in your workspace. "
    "Leave it out to pass on the files that you were given.",
}

_QUESTION = _texts(question="One question, with all that the person needs to know to answer it.")
_QUESTION["properties"]["options"] = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Short answers to choose from, if there are any. The person may also write another.",
}

SPECS = (
    ToolSpec(
        "list_agents",
        "Lists the other agents that you can call, and the chats that you can post to.",
        _texts(),
    ),
    ToolSpec("ask_agent", "Asks another agent and waits for its answer.", _TASK),
    ToolSpec(
        "send_to_agent",
        "Gives another agent a task without waiting. Its result comes to you as a later message.",
        _TASK,
    ),
    ToolSpec(
        "post",
        "Says something in a chat. An @mention in the text hands it to that agent.",
        _texts(to="The chat, as list_agents gives it.", text="What to say."),
    ),
    ToolSpec(
        "ask_user",
        "Asks the person whom you are working for, and waits for the answer. Use it rather than guess.",
        _QUESTION,
    ),
)


class Tools:
    """Runs a model's tool calls, and words their results."""

    def __init__(self, engine: Engine, calls: Calls) -> None:
        self._engine = engine
        self._calls = calls

    async def call(self, source: Source, name: str, arguments: Mapping[str, Any]) -> str:
        """Never raises for a refusal: hosts switch off a server whose tools report errors.

        Installed plugins tell success by the first word, "Sent" or "Posted", so those must stay.
        """
        try:
            _check(name, arguments)
            if name == "list_agents":
                return self._listing(source)
            if name == "ask_agent":
                return await self._ask(source, arguments)
            if name == "ask_user":
                return await self._ask_user(source, arguments)
            if name == "send_to_agent":
                await self._calls.send(
                    source, arguments["agent"], arguments["text"], await self._files(source, arguments)
                )
                return "Sent. The result will come to you as a later message, so you can end this turn."
            await self._calls.post(source, arguments["to"], arguments["text"])
            return "Posted."
        except BusError as error:
            return unreachable(error)
        except MeshError as error:
            return f"Refused: {error}"

    async def _ask(self, source: Source, arguments: Mapping[str, Any]) -> str:
        agent = arguments["agent"]
        result, files = await self._calls.ask(
            source, agent, arguments["text"], await self._files(source, arguments)
        )
        if not files:
            return _told(result, agent)
        notes = await courier.deliver(self._engine.bus, source, files)
        if source.turn and source.exact:
            notes = [
                *notes,
                f"[mesh] Unless your reply has files of its own, these go with it: {names_of(files)}.",
            ]
        return without_tokens("\n\n".join(filter(None, [result.text, *notes])))

    async def _ask_user(self, source: Source, arguments: Mapping[str, Any]) -> str:
        answer = await ask_user(self._engine, source, arguments["question"], arguments.get("options"))
        if answer is None:
            return "Nobody answered. Don't ask again: go on by your own judgement, and say what you assumed."
        notes = await courier.deliver(self._engine.bus, source, answer.files) if answer.files else ()
        return without_tokens("\n\n".join(filter(None, [answer.text, *notes])))

    async def _files(self, source: Source, arguments: Mapping[str, Any]) -> tuple[FileRef, ...] | None:
        """None if the call leaves the choice to the mesh."""
        names = arguments.get("files")
        if names is None:
            return None
        names = [names] if isinstance(names, str) else names
        async with counting_refusals(source):
            if not isinstance(names, list) or not all(
                isinstance(name, str) and len(name) < 4096 for name in names
            ):
                raise UsageError("`files` must be a list of names or paths.")
            if len(names) > MAX_FILES:
                raise UsageError(f"A message can carry {MAX_FILES} files, and this one has {len(names)}.")
            known: tuple[FileRef, ...] = ()
            if names and source.turn and source.exact:
                is_outsider = self._engine.directory.caller(source.agent).briefing == "task"
                known = await self._engine.files_of(source.turn, only_given=is_outsider)
            return await courier.collect(self._engine.bus, source, names, known)

    def _listing(self, source: Source) -> str:
        directory = self._engine.directory
        caller = directory.caller(source.agent)
        others = [
            card
            for card in directory.agents.values()
            if card.name != caller.name and caller.may_reach(card.name)
        ]
        lines = ["Agents you can call:" if others else "There is no agent that you can call."]
        lines += [
            f"- {card.name}: {card.description}" if card.description else f"- {card.name}" for card in others
        ]
        if caller.may_post:
            lines += ["Chats you can post to:", *(f"- {chat}" for chat in caller.may_post)]
        return "\n".join(lines)


def unreachable(error: BusError) -> str:
    return f"The mesh can't be reached just now. {error}"


def _check(name: str, arguments: Mapping[str, Any]) -> None:
    spec = next((spec for spec in SPECS if spec.name == name), None)
    if spec is None:
        raise UsageError(
            f"There is no tool named {name[:80]!r}. {nearest(name[:80], (s.name for s in SPECS))}"
        )
    for key in spec.parameters["required"]:
        if not isinstance(arguments.get(key), str):
            raise UsageError(f"{name} needs the argument {key!r}, as a string.")


def _told(result: Result, agent: str) -> str:
    if result.text:
        return without_tokens(result.text)
    if result.status == "stopped" or result.reason == Reason.NOT_ALLOWED:
        why = next((notice.text for notice in result.notices if notice.reason == result.reason), "")
        return f"Refused: {why.partition(chr(10))[0]} Don't try again; answer with what you have."
    # Only the code: an agent's error text is for the origin, not for another model.
    return f"{agent} failed ({result.reason})." if result.reason else f"{agent} gave no answer."
