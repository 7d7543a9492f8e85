"""Tries NATS and every connector, and finds mistakes that no connector can see by itself."""

from agentmesh.doctor.checks import Report, examine

__all__ = ["Report", "examine"]
