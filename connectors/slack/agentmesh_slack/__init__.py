"""The Slack channel of agentmesh."""

from agentmesh_slack.channel import Slack

__all__ = ["Slack"]
