"""Finds past and open chains. It only reads their logs and the mail, and so costs a turn nothing."""

from agentmesh.control.history.history import History, NoSuchChain

__all__ = ["History", "NoSuchChain"]
