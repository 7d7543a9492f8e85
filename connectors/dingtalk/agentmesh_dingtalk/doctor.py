"""What ``agentmesh doctor`` finds out about an app. It posts nothing and opens no Stream."""

from __future__ import annotations

from agentmesh.connector import Finding, Unavailable
from agentmesh_dingtalk.api import SCOPE_CURE, SECRET_CURE, Api, Refusal, WrongSecret

_ROBOT_CURE = "Give the app a robot in Stream mode, and publish a new version."


async def examine(api: Api) -> Finding:
    try:
        # The ticket stays unused: a second connection would take messages from a running mesh.
        await api.stream_url()
        return _verdict_on(await api.probe())
    except WrongSecret as error:
        return Finding("error", error.PROBLEM, SECRET_CURE)
    except Refusal as refusal:
        return Finding("error", f"The app gets no Stream. {refusal}", _ROBOT_CURE)
    except Unavailable as error:
        return Finding("error", str(error), "If DingTalk is blocked on this network, set `proxy`.")


def _verdict_on(probed: Refusal | None) -> Finding:
    if probed and probed.lacks_scope:
        return Finding("error", "The app may neither send messages nor fetch files.", SCOPE_CURE)
    if probed and probed.code.endswith("IpNotInWhiteList"):
        return Finding("error", str(probed), "Add this machine's address on the app's Security page.")
    if probed and probed.code.endswith(("robotCode.notExsit", "robotCode.invalid")):
        return Finding("error", "The app has no robot.", _ROBOT_CURE)
    return Finding("ok", "DingTalk accepts the app, and offers it a Stream.")
