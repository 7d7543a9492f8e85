"""The Discord channel of agentmesh."""

from agentmesh_discord.channel import Discord

__all__ = ["Discord"]
