"""The ``openai`` agent: a model behind any OpenAI-compatible endpoint."""

from agentmesh.builtin.openai.agent import OpenAI

__all__ = ["OpenAI"]
