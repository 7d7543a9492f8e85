"""The channel ``openai-server``: the mesh's agents as models of OpenAI's chat API."""

from agentmesh.serve.openai.channel import OpenAIServer

__all__ = ["OpenAIServer"]
