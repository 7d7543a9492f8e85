"""Fixtures for testing against a real NATS server.

pytest loads this in every project that has agentmesh installed, so the fixtures import what they need.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator

import pytest


@pytest.fixture(scope="session")
def nats_url() -> Iterator[str]:
    """The URL of a NATS server with JetStream, shared by the whole test session."""
    from agentmesh.testing.nats import nats_server

    with nats_server() as url:
        yield url


@pytest.fixture
def mesh_name() -> str:
    """A name that keeps this test's mesh apart from the others on the shared server."""
    return f"test-{secrets.token_hex(6)}"
