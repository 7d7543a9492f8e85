"""The dashboard: a page that anyone may load, and its data, which needs the token."""

from agentmesh.serve.dashboard.pages import routes

__all__ = ["routes"]
