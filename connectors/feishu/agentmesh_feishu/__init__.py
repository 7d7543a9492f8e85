"""The Feishu and Lark channel of agentmesh."""

from agentmesh_feishu.channel import Feishu

__all__ = ["Feishu"]
