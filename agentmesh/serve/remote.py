"""An agent's calls from its shell, which has the listener's address and a token, and no access to NATS.

Cancelling a call hangs up, and that cancels the agent that was asked.
"""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.envelope import Attachment
from agentmesh.errors import BusError, NotRunning, Reason, Refused, UsageError
from agentmesh.result import Result
from agentmesh.serve import frames
from agentmesh.serve.frames import Call, Outcome

_TIME_TO_CONNECT = 10.0
# The mesh keeps the time. Ours runs out only if the mesh has stopped answering.
_MARGIN = 60.0
_LONGEST_WAIT = 24 * 3600.0


async def ask(
    url: str,
    token: str,
    agent: str,
    text: str,
    *,
    attachments: Sequence[Attachment] = (),
    timeout: float | None,
) -> Result:
    call = Call(action="ask", agent=agent, text=text, attachments=tuple(attachments), timeout=timeout)
    result = (await perform(url, token, call)).result
    if result is None:
        raise _no_mesh(url)
    return result


async def dispatch(
    url: str, token: str, text: str, *, suffix: str = "", timeout: float | None
) -> tuple[str, Result] | None:
    """The agent whose trigger opens the text, and its result. None if that is nobody, or the caller."""
    outcome = await perform(url, token, Call(action="dispatch", text=text, suffix=suffix, timeout=timeout))
    return (outcome.agent, outcome.result) if outcome.result else None


async def post(url: str, token: str, agent: str, to: str, text: str) -> str:
    """Returns the id of the chain that the post begins."""
    return (await perform(url, token, Call(action="post", agent=agent, to=to, text=text))).chain


async def perform(url: str, token: str, call: Call) -> Outcome:
    import httpx

    from agentmesh.kit.http import NOT_SENT, open_client

    body = frames.encode(call)
    if len(body) > frames.MAX_CALL_BYTES:
        why = f"A call can hold {frames.MAX_CALL_BYTES // 2**20} MiB. Send fewer files at a time."
        raise Refused(why, reason=Reason.TOO_LARGE)
    if not (token.isascii() and token.isprintable() and token.strip()):
        raise _wrong_token()
    headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
    wait = (_LONGEST_WAIT if call.timeout is None else call.timeout) + _MARGIN
    try:
        async with open_client(url, timeout=httpx.Timeout(wait, connect=_TIME_TO_CONNECT)) as client:
            response = await client.post(f"{url.rstrip('/')}/call", content=body, headers=headers)
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise UsageError("$AGENTMESH_URL must be an address such as http://127.0.0.1:8750.") from None
    except NOT_SENT:
        raise NotRunning(f"No mesh is running at {url}. Start it with `agentmesh up`.") from None
    except httpx.HTTPError:
        raise BusError(f"The mesh at {url} went away before it answered.") from None
    return _outcome(url, response.status_code, response.content)


def _outcome(url: str, status: int, body: bytes) -> Outcome:
    if status == 401:
        # Only the mesh knows whether it has an agent that can be linked.
        raise _wrong_token(body[:300].decode(errors="replace").strip().partition(". ")[2])
    try:
        outcome = frames.decode(Outcome, body)
    except ValueError:
        outcome = None
    if outcome and outcome.error:
        raise outcome.error.as_error()
    if outcome and status == 200:
        return outcome
    if status in (403, 503):
        why = body[:300].decode(errors="replace").strip()
        raise (UsageError if status == 403 else BusError)(f"{url} answered {status}: {why}")
    raise _no_mesh(url)


def _wrong_token(advice: str = "") -> UsageError:
    return UsageError(
        f"$AGENTMESH_TOKEN is not a token of this mesh. Unset it, or correct it. {advice}".rstrip()
    )


def _no_mesh(url: str) -> NotRunning:
    return NotRunning(f"What answers at {url} is no mesh. Check $AGENTMESH_URL.")
