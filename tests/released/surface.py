"""Lists what programs and people rely on, as found in the agentmesh that is imported.

To write a release's list, in a checkout of that release::

    python -m tests.released.surface > tests/released/surface-VERSION.txt
"""

import asyncio
import inspect
import pkgutil
import re
import typing
from enum import Enum
from http.client import HTTPConnection
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import urlsplit

import attrs
import typer.main

import agentmesh
from agentmesh import cli, kit, settings
from agentmesh.builtin.command import Command
from agentmesh.chat import COMMANDS
from agentmesh.config import loader
from agentmesh.connector import Connector
from agentmesh.testing import plugin

#: The table that opens the Python reference. None stands for the module's ``__all__``.
MODULES = {
    "agentmesh": None,
    "agentmesh.connector": None,
    "agentmesh.values": None,
    "agentmesh.process": None,
    "agentmesh.link": None,
    "agentmesh.testing": None,
    "agentmesh.builtin.acp": None,
    "agentmesh.builtin.python": ["Python"],
    "agentmesh.builtin.command": ["Command"],
    "agentmesh.builtin.openai": ["OpenAI"],
    "agentmesh.builtin.websocket": ["WebSocket"],
    "agentmesh_openclaw": ["OpenClaw"],
    "agentmesh_hermes": ["HermesAcp", "HermesCli", "HermesWs"],
    "agentmesh_telegram": ["Telegram"],
    "agentmesh.sync": None,
    "agentmesh.hosts": None,
    "agentmesh.builtin.a2a": ["A2A"],
    "agentmesh.serve.a2a": ["A2AServer"],
    "agentmesh.serve.openai": ["OpenAIServer"],
    **{f"agentmesh_{name.lower()}": [name] for name in ("Discord", "Matrix", "Feishu", "Slack", "DingTalk")},
    **{
        module.name: None
        for module in pkgutil.walk_packages(kit.__path__, "agentmesh.kit.")
        if not module.ispkg and "._" not in module.name
    },
}
#: Only the mesh makes these, so their constructors are its own business.
HANDED_OUT = {"Client", "Turn", "Child"}
TO_CALL_OR_EXTEND = {"Connector", "AcpAgent", "TestChannel"}
TABLES = {
    "mesh": settings.MeshSettings,
    "nats": settings.NatsSettings,
    "http": settings.HttpSettings,
    "agents.NAME": settings.AgentOptions,
    "channels.NAME": settings.ChannelOptions,
    "routes": settings.Route,
    "schedules": settings.Schedule,
}
ROUTES = {
    "GET": ["/", "/healthz", "/readyz", "/metrics"],
    "POST": ["/mcp", "/call"],
}


def surface():
    """A set of (kind, subject, item)."""
    groups = [*_python(), *_commands("agentmesh", typer.main.get_command(cli._application())), *_keys()]
    groups += [*asyncio.run(_of_a_running_mesh()), *_variables()]
    groups += [("reasons", "Reason", [reason.value for reason in agentmesh.Reason])]
    groups += [("commands", "in a chat", [f"/{name}" for name in COMMANDS])]
    groups += [("fixtures", "pytest", [name for name in ("nats_url", "mesh_name") if hasattr(plugin, name)])]
    return {(kind, subject, item) for kind, subject, items in groups for item in items}


def _python():
    for path, names in MODULES.items():
        module = import_module(path)
        names = [name for name in names or module.__all__ if hasattr(module, name)]
        yield "names", path, names
        for name in names:
            found = getattr(module, name)
            if inspect.isfunction(found):
                yield from _arguments(f"{path}.{name}", found)
            elif inspect.isclass(found):
                yield from _class(f"{path}.{name}", found)


def _class(subject, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("agentmesh")]
    if issubclass(cls, Exception | Connector):
        yield "bases", subject, [base.__name__ for base in cls.__mro__[1:] if _is_public(base)]
    made_by_users = cls.__name__ not in HANDED_OUT and not getattr(cls, "_is_protocol", False)
    if made_by_users and not issubclass(cls, Enum) and any("__init__" in vars(base) for base in ours):
        yield from _arguments(subject, cls.__init__)
    if issubclass(cls, Connector) and not inspect.isabstract(cls) and cls.__name__ not in TO_CALL_OR_EXTEND:
        # Only the mesh calls a ready-made connector's methods.
        yield "members", subject, [name for name in ("url",) if hasattr(cls, name)]
    else:
        yield from _members(subject, cls)


def _is_public(cls):
    exported = (*agentmesh.__all__, *agentmesh.connector.__all__)
    return cls in (ValueError, Exception) or cls.__name__ in exported


def _members(subject, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("agentmesh")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for method in (vars(base).get("__init__") for base in ours):
        if inspect.isfunction(method) and not attrs.has(cls):
            names |= set(re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(method)))
    names = {name for name in names if not name.startswith(("_", "test_"))}
    yield "members", subject, names
    for name in names:
        if inspect.isfunction(method := getattr(cls, name, None)) or inspect.ismethod(method):
            yield from _arguments(f"{subject}.{name}", method)


def _arguments(subject, function):
    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    yield "arguments", subject, [stars.get(one.kind, one.name) for one in given]
    yield "optional", subject, [one.name for one in given if one.default is not one.empty]
    in_order = [one.name for one in given if one.kind <= one.POSITIONAL_OR_KEYWORD]
    yield "positions", subject, [f"{place}={name}" for place, name in enumerate(in_order, 1)]


def _commands(words, command):
    spellings = [name for one in command.params for name in (*one.opts, *one.secondary_opts)]
    yield "flags", words, [name for name in spellings if name.startswith("-")]
    operands = [one for one in command.params if one.param_type_name == "argument"]
    yield "operands", words, [str(place) for place, _ in enumerate(operands, 1)]
    below = getattr(command, "commands", {})
    yield "commands", words, below
    for name, subcommand in below.items():
        yield from _commands(f"{words} {name}", subcommand)


def _keys():
    yield "keys", "mesh.toml", loader._SECTIONS
    points = [point for point in entry_points(group="agentmesh.connectors") if point.dist.name == "agentmesh"]
    yield "types", "mesh.toml", [point.name for point in points]
    for subject, cls in (TABLES | {f"type {point.name}": point.load() for point in points}).items():
        yield from _table(subject, cls)


def _table(subject, cls):
    fields = [field for field in attrs.fields(cls) if field.init]
    yield "keys", subject, [field.alias for field in fields]
    if cls is settings.Route:
        yield from _table(f"{subject}.match", typing.get_type_hints(cls)["match"])


def _variables():
    """Those that the code spells out in full, as it must to read or to set one."""
    for package in [path for path in MODULES if "." not in path]:
        files = Path(import_module(package).__file__).parent.rglob("*.py")
        source = "".join(file.read_text(encoding="utf-8") for file in files)
        yield "variables", package, re.findall(r'"([A-Z]+(?:_[A-Z]+)+)"', source)


async def _of_a_running_mesh():
    mesh = agentmesh.Mesh(http={"listen": "127.0.0.1:0"})
    turns = []
    mesh.agent("python")(lambda turn: turns.append(turn))
    mesh.add("env", Command(command=["sh", "-c", "env | grep -o '^AGENTMESH_[A-Z_]*'"]))
    async with mesh:
        await mesh.ask("python", "hello")
        given = (await mesh.ask("env", "hello")).text.split()
        status = await mesh.status()
        returned = {
            "client.failed": mesh.failed,
            "client.status()": status,
            "client.status().connectors[]": status.connectors[0],
            "client.sessions()[]": (await mesh.sessions())[0],
            "client.agents[]": mesh.agents[0],
            "turn.memory": turns[0].memory,
        }
        routes = await asyncio.to_thread(_routes, status.nodes[0].url)
    objects = {subject: type(value) for subject, value in returned.items()}
    objects["result.report"] = typing.get_args(typing.get_type_hints(agentmesh.Result)["report"])[0]
    specs = turns[0].tools.specs
    return [
        *routes,
        ("variables", "given to a program", given),
        ("tools", "mesh", [spec.name for spec in specs]),
        *(("tools", spec.name, spec.parameters["properties"]) for spec in specs),
        *(group for subject, cls in objects.items() for group in _members(subject, cls)),
    ]


def _routes(url):
    def exists(method, path):
        connection = HTTPConnection(urlsplit(url).netloc)
        try:
            connection.request(method, path)
            return connection.getresponse().status not in (404, 405)
        finally:
            connection.close()

    return [
        ("routes", method, [path for path in paths if exists(method, path)])
        for method, paths in ROUTES.items()
    ]


def _promised(entries, checkout):
    """Leaves out the variables, and the members of what calls return, that the manual does not name."""

    def code_words(*pages):
        text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
        return set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.DOTALL))))

    in_manual = code_words(*checkout.glob("docs/**/*.md"), *checkout.glob("connectors/*/*.md"))
    in_reference = code_words(checkout / "docs/reference/python.md")
    unsaid = {
        (kind, subject, item)
        for kind, subject, item in entries
        if (kind == "variables" and (item not in in_manual or item == "NO_REPLY"))
        or (kind == "members" and not subject.startswith("agentmesh") and item not in in_reference)
    }
    methods = {f"{subject}.{item}" for _, subject, item in unsaid}
    return {entry for entry in entries - unsaid if entry[1] not in methods}


def as_text(entries):
    lines = {}
    for kind, subject, item in sorted(entries):
        lines.setdefault(f"{kind} | {subject} |", []).append(item)
    return "".join(f"{head} {' '.join(items)}\n" for head, items in lines.items())


def from_text(text):
    rows = (line.split(" | ") for line in text.splitlines() if not line.startswith("#"))
    return {(kind, subject, item) for kind, subject, items in rows for item in items.split()}


if __name__ == "__main__":
    print("# What a release promised, as: kind | subject | items. Written by surface.py. Remove nothing.")
    print(as_text(_promised(surface(), Path(agentmesh.__file__).parents[1])), end="")
