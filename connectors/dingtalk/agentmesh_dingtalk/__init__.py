"""The DingTalk channel of agentmesh."""

from agentmesh_dingtalk.channel import DingTalk

__all__ = ["DingTalk"]
