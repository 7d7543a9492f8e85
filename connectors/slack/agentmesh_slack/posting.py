"""All that the bot shows: messages, files, buttons and drafts."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs
from anyio import to_thread

from agentmesh.connector import Attachment, Kind, Origin, Outbound, Progress
from agentmesh.kit.bots.sending import send_parts
from agentmesh.kit.parts import Part, label, parts_of
from agentmesh.kit.styled import Styled, printable
from agentmesh_slack.api import EDIT, POST, Json, Refusal
from agentmesh_slack.bot import Bot
from agentmesh_slack.markup import ROOM, closed, content, escape

_AS_IT_IS = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
_MORE_TO_COME = Styled(" …")


@attrs.frozen
class Poster:
    """What speaks for the bot. ``Questions`` takes it as a ``Board``, and ``Previews`` as an ``Editor``."""

    _bot: Bot

    async def tell(self, notice: Outbound) -> None:
        # Not in ``post``, where a call that gets no answer would be taken for the post.
        where, head, looks = await self._to(notice.origin), label(notice), {}
        if notice.kind != Kind.NOTICE:
            looks = self._looks(notice.author if notice.labelled else "", notice.avatar)

        async def post(number: int, part: Part, buttons: Mapping[str, str]) -> None:
            if isinstance(part, Attachment):
                await self._share(notice.origin, part, head)
                return
            # The label of a handover stays, since it also names the recipient.
            if "username" in looks and notice.kind != Kind.TASK:
                part = part.cut(len(head.text), len(part.text))
            await self._bot.api.call(POST, **where, **content(part, buttons), **looks)

        parts = await to_thread.run_sync(parts_of, notice, ROOM)
        await send_parts(self._bot.context, notice, parts, post, probe=self._probe)

    def _looks(self, name: str, avatar: str) -> Json:
        if "chat:write.customize" not in self._bot.api.scopes:
            return {}
        return {key: value for key, value in (("username", printable(name)), ("icon_url", avatar)) if value}

    async def _to(self, origin: Origin) -> Json:
        return {"channel": await self._bot.channel_of(origin), "thread_ts": origin.thread, **_AS_IT_IS}

    async def _share(self, origin: Origin, file: Attachment, head: Styled) -> None:
        channel = await self._bot.channel_of(origin)
        await self._bot.api.call(
            "files.completeUploadExternal",
            files=[{"id": await self._bot.api.upload(file, channel), "title": file.name}],
            channel_id=channel,
            thread_ts=origin.thread,
            initial_comment=escape(head.text.strip()) or None,
        )

    async def _probe(self) -> None:
        with suppress(Refusal):
            await self._bot.api.request("auth.test")

    async def post(self, origin: Origin, text: str, buttons: Mapping[str, str]) -> Json:
        body = await self._to(origin) | content(Styled(text), buttons)
        return body | {"ts": (await self._bot.api.call(POST, **body))["ts"]}

    async def close(self, posted: Json, verdict: str) -> None:
        await self._bot.api.call(EDIT, channel=posted["channel"], ts=posted["ts"], **closed(posted, verdict))

    async def whisper(self, channel: str, thread: str | None, user: str, text: str) -> None:
        """Shows the text to this one person."""
        if text:
            await self._bot.api.call(
                "chat.postEphemeral", channel=channel, thread_ts=thread, user=user, text=escape(text)
            )

    def takes_drafts(self, origin: Origin) -> bool:
        return not origin.group

    def has_spare(self, origin: Origin) -> bool:
        return self._bot.api.has_spare(self._bot.known_channel(origin))

    async def show_typing(self, origin: Origin) -> None:
        """Slack has no way for an app to show it."""

    async def show_draft(self, progress: Progress, text: Styled, posted: Any) -> Any:
        where, body = await self._to(progress.origin), content(text + _MORE_TO_COME)
        if posted is None:
            looks = self._looks(progress.display_name, progress.avatar)
            return (await self._bot.api.try_briefly(POST, **where, **body, **looks))["ts"]
        await self._bot.api.try_briefly(EDIT, channel=where["channel"], ts=posted, **body)
        return posted

    async def remove(self, origin: Origin, posted: Any) -> None:
        await self._bot.api.call("chat.delete", channel=await self._bot.channel_of(origin), ts=posted)
