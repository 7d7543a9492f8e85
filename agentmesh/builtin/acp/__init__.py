"""Agents that speak the Agent Client Protocol on standard input and output.

``Acp`` runs any of them. A connector for a particular one subclasses ``AcpAgent``, and states that
program's departures from the protocol in a ``Dialect``.
"""

from agentmesh.builtin.acp.agent import Acp, AcpAgent
from agentmesh.builtin.acp.calls import ToolCall
from agentmesh.builtin.acp.dialect import Answer, Dialect, Launch, Steering
from agentmesh.builtin.acp.usage import Spent

__all__ = ["Acp", "AcpAgent", "Answer", "Dialect", "Launch", "Spent", "Steering", "ToolCall"]
