"""Tools for testing a mesh or a connector. Only the contracts need pytest, so they load on first use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentmesh.testing.channel import TestChannel
from agentmesh.testing.steering import Step, decide

if TYPE_CHECKING:
    from agentmesh.testing.agent_contract import AgentContract
    from agentmesh.testing.channel_contract import ChannelContract, ChannelDriver
    from agentmesh.testing.chat_contract import ChatContract, ChatDriver, Posted

__all__ = [
    "AgentContract",
    "ChannelContract",
    "ChannelDriver",
    "ChatContract",
    "ChatDriver",
    "Posted",
    "Step",
    "TestChannel",
    "decide",
]

_NEED_PYTEST = {
    "AgentContract": "agent_contract",
    "ChannelContract": "channel_contract",
    "ChannelDriver": "channel_contract",
    "ChatContract": "chat_contract",
    "ChatDriver": "chat_contract",
    "Posted": "chat_contract",
}


def __getattr__(name: str) -> Any:
    if name not in _NEED_PYTEST:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest

    module = f"{__name__}.{_NEED_PYTEST[name]}"
    pytest.register_assert_rewrite(module)
    globals()[name] = getattr(import_module(module), name)
    return globals()[name]
