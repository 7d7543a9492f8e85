"""The Telegram channel of agentmesh."""

from agentmesh_telegram.channel import Telegram

__all__ = ["Telegram"]
