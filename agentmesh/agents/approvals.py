"""Puts an agent's request for approval to the person, and remembers an "always"."""

from __future__ import annotations

import secrets

import attrs

from agentmesh.agents.agent import Agent
from agentmesh.chains import audience
from agentmesh.chains.admission import clean
from agentmesh.chat import Approval
from agentmesh.envelope import Envelope, digest
from agentmesh.errors import UsageError
from agentmesh.redaction import redact
from agentmesh.turn import Store
from agentmesh.values import span_text

_LONGEST_QUESTION = 20_000
_LONGEST_KIND = 200


async def ask_approval(
    agent: Agent,
    message: Envelope,
    memory: Store,
    question: str,
    kind: str | None,
    host_timeout: float | None,
) -> bool:
    """``memory`` is the session's, so an "always" ends with the session."""
    if not (isinstance(question, str) and isinstance(kind, str | None)):
        raise UsageError("An approval's question and kind must be text.")
    if not (host_timeout is None or (isinstance(host_timeout, int | float) and host_timeout >= 0)):
        raise UsageError(f"An approval's timeout must be a number of seconds, not {host_timeout!r:.80}.")
    if len(question) > _LONGEST_QUESTION:
        agent.context.log.warning("An approval was denied: its question is too long to show whole")
        return False
    # A kind that can't be shown whole would allow more than the person has read.
    kind = kind if kind and len(kind) <= _LONGEST_KIND else None
    # People can share a session, even across channels, and one's word must not answer for another's work.
    person = (message.origin.id_space or message.origin.channel, message.origin.peer)
    key = f"agentmesh.always.{digest(*person, kind, None if kind else question)}"
    if await memory.get(key):
        return True
    approval = Approval(
        id=secrets.token_hex(8),
        agent=message.recipient,
        chain=message.chain,
        origin=message.origin,
        question=redact(clean(question)),
        timeout=agent.card.question_timeout,
    )
    if kind:
        approval = attrs.evolve(approval, always=redact(" ".join(clean(kind).split())))
    if host_timeout is not None and host_timeout < approval.timeout:
        hurry = f"({approval.agent} waits only {span_text(host_timeout)} for this.)"
        approval = attrs.evolve(approval, question=f"{approval.question}\n\n{hurry}", timeout=host_timeout)
    verdict = await audience.request_approval(agent.services.bus, approval)
    if verdict == "always":
        await memory.put(key, True, expires=True)
    return bool(verdict)
