"""The ``a2a`` agent, and the parts of the protocol that it shares with the ``a2a-server`` channel."""

from agentmesh.connector import ConfigError

try:
    import a2a  # noqa: F401
except ModuleNotFoundError:
    raise ConfigError(
        "A2A needs the extra `a2a`. In agentmesh's checkout, run `pip install '.[a2a]'`"
    ) from None

from agentmesh.builtin.a2a.agent import A2A

__all__ = ["A2A"]
