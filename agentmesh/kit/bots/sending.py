"""A message on its way out. A file that the platform refuses costs the chat nothing but that file."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence

from agentmesh.connector import Attachment, ConnectorError, Context, Outbound, redact
from agentmesh.kit.delivery import deliver, start_over
from agentmesh.kit.filenames import in_text
from agentmesh.kit.parts import Part, label
from agentmesh.kit.questions import buttons_of
from agentmesh.kit.styled import Styled, printable

__all__ = ["send_parts"]


async def send_parts(
    context: Context,
    message: Outbound,
    parts: Sequence[Part],
    post: Callable[[int, Part, Mapping[str, str]], Awaitable[object]],
    *,
    probe: Callable[[], Awaitable[object]] | None = None,
) -> None:
    """``deliver``, with a question's buttons on its last text. A refusal is a ``ConnectorError``."""
    last_text = max((number for number, part in enumerate(parts) if isinstance(part, Styled)), default=None)
    refusals: list[ConnectorError] = []
    key, has_files = f"refused:{message.id}", any(isinstance(part, Attachment) for part in parts)
    if has_files and not message.first_try and (why := await context.store.get(key, expires="always")):
        refusals.append(ConnectorError(why))

    async def post_or_excuse(number: int, part: Part) -> None:
        try:
            await post(number, part, buttons_of(message) if number == last_text else {})
        except ConnectorError as refusal:
            # In the second case, the bot that was asked takes the message over.
            if isinstance(part, Styled) or message.origin.via not in (None, "", context.name):
                raise
            refusals.append(refusal)
            excuse = Styled(printable(f"Could not send {in_text(part.name)}. {refusal}"))
            await post(number, label(message) + excuse, {})
            # A later part may meet an outage, and the next try does not come by this file.
            await context.store.put(key, redact(str(refusals[0])), expires="always")

    await deliver(context, message, parts, post_or_excuse, probe=probe)
    if refusals:
        # The mesh sets the message aside with its files.
        await start_over(context, message)
        await context.store.delete(key)
        raise refusals[0]
