"""Finds, for ``doctor``, a host that was linked once and no longer fits the mesh."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from agentmesh.calls.tokens import Tokens
from agentmesh.config.model import Config
from agentmesh.connector import Finding
from agentmesh.link import CannotLink, Linkable, Offer, Plan
from agentmesh.link.install import obstacle
from agentmesh.link.offer import offer_for

_TOKEN = re.compile(r"am1\.[\w-]+\.0\.\w+")
# The host's files are found without the mesh, which is asked only about a host that is linked.
_NO_OFFER = Offer(agent="", token="", http_url="", websocket_url=None, command=(), skill="", timeout=0)


async def link_findings(config: Config, agent: str) -> list[Finding]:
    """Nothing for a host that was never linked, or that is linked as another agent of this mesh."""
    connector = config.agents[agent].connector
    if not isinstance(connector, Linkable):
        return []
    files = list(connector.link(_NO_OFFER).edits)
    settings = "\n".join(map(_text, files))
    tokens = _TOKEN.findall(settings)
    linked_as = {name for name in config.agents if Tokens.opening(name) in settings}
    if not tokens or (linked_as and agent not in linked_as):
        return []

    offer, _ = await offer_for(config, agent)
    plan = connector.link(offer)
    cure = f"Run `agentmesh link {agent} --apply`, and restart the host."
    if obstacle(plan):
        cure = f"Run `agentmesh link {agent} --by-hand`, merge what it prints, and restart the host."
    if offer.token not in tokens:
        if not linked_as:
            message = f"Its host, in {files[0].parent}, is linked as an agent that this mesh doesn't have."
            return [Finding("warning", message, cure)]
        message = (
            f"Its link is broken: the token in {files[0].parent} is not this mesh's. "
            "The state folder was lost, or the host is linked to another mesh."
        )
        return [Finding("error", message, cure)]
    for url in filter(None, (offer.http_url, offer.websocket_url)):
        # Only the port is compared, since a host in a container has another name for this machine.
        if not re.search(rf":{urlsplit(url).port}\b", settings):
            message = f"Its link is broken: the settings in {files[0].parent} don't lead to {url}."
            return [Finding("error", message, cure)]
    return [_of_files(plan, cure)]


def _of_files(plan: Plan, cure: str) -> Finding:
    config = next(iter(plan.edits))
    if missing := [path for path in plan.files if not path.is_file()]:
        return Finding("warning", f"Its link lacks {missing[0]}.", cure)
    if stale := [path for path, text in plan.files.items() if _text(path) != text]:
        return Finding("warning", f"Its link is out of date: {stale[0]} is not what `link` installs.", cure)
    for path, edit in plan.edits.items():
        text = _text(path)
        # A file that `link` can't edit was linked by hand, and only its token and ports can be judged.
        with suppress(CannotLink):
            if edit(text) != text:
                return Finding("warning", f"Its link's settings in {path} have been changed.", cure)
    return Finding("ok", f"Its host is linked, in {config.parent}.")


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace") if path.is_file() else ""
    except OSError:
        return ""
