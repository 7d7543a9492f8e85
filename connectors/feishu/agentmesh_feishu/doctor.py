"""What ``agentmesh doctor`` finds out about an app. It opens no connection, which would take events away."""

from __future__ import annotations

from collections.abc import Sequence

from agentmesh.connector import Finding
from agentmesh_feishu.api import MESSAGES, Api, Json, Refusal

PUBLISH = "Then publish a new version of the app."

_ENABLED, _GRANTED, _NOT_A_MEMBER = 2, 1, 230002
_SEND = ("im:message:send_as_bot", "im:message", "im:message:send")
_DIRECT = ("im:message.p2p_msg:readonly", "im:message.p2p_msg")
_READ = ("im:message:readonly", "im:message", "im:message.history:readonly")
_UPLOAD = ("im:resource", "im:resource:upload")
_GROUP = ("im:message.group_msg", "im:message.group_msg:readonly")
_MENTIONS = ("im:message.group_at_msg:readonly", "im:message.group_at_msg", *_GROUP)
_BOTS = ("im:message.group_at_msg.include_bot:readonly",)


async def examine(api: Api, bot: Json, groups: Sequence[str], *, hears_bots: bool) -> list[Finding]:
    findings = [Finding("ok", f"Signed in as {bot['app_name']}.")]
    if bot.get("activate_status", _ENABLED) != _ENABLED:
        cure = "Publish a version, and have the tenant's administrator approve and enable it."
        findings.append(Finding("error", "The app is not enabled in its tenant.", cure))
    try:
        await api.endpoint()
    except Refusal as refusal:
        cure = "Only a custom app has one, not an app from the store."
        findings.append(Finding("error", f"The app gets no long connection. {refusal}", cure))
    findings += await _scopes(api, in_groups=bool(groups), hears_bots=hears_bots)
    for group in groups:
        try:
            await api.read(group, MESSAGES, container_id_type="chat", container_id=group, page_size=1)
        except Refusal as refusal:
            if refusal.code == _NOT_A_MEMBER:
                cure = "Add it in the group's settings, under Bots."
                findings.append(Finding("error", f"The bot is not in group {group}.", cure))
            else:
                cure = "Check the id in `groups`, and the scopes."
                findings.append(Finding("warning", f"Group {group} can't be caught up on. {refusal}", cure))
    return findings


async def _scopes(api: Api, *, in_groups: bool, hears_bots: bool) -> list[Finding]:
    try:
        listed = (await api.read("app", "/application/v6/scopes")).get("scopes") or ()
    except Refusal as refusal:
        cure = "Compare them with the connector's README."
        return [Finding("warning", f"The app's scopes can't be listed. {refusal}", cure)]
    granted = {
        each["scope_name"]
        for each in listed
        if each["grant_status"] == _GRANTED and each.get("scope_type") != "user"
    }
    # Any one scope of a line will do.
    needs = [
        (True, _SEND, "it can't answer"),
        (True, _DIRECT, "it hears no direct chat"),
        (True, _READ, "it gets no files, quotations or names, and can't catch up"),
        (True, _UPLOAD, "it can't send files"),
        (in_groups, _MENTIONS, "it hears no group"),
        (in_groups, _GROUP, "it hears only the messages of a group that mention it"),
        (hears_bots, _BOTS, "it hears no other bot"),
    ]
    return [
        Finding(
            "error" if scopes in (_SEND, _DIRECT, _MENTIONS) else "warning",
            f"The bot lacks the scope {scopes[0]}, so {loss}.",
            f"Add it under Permissions & Scopes in the developer console. {PUBLISH}",
        )
        for applies, scopes, loss in needs
        if applies and granted.isdisjoint(scopes)
    ]
