"""A real NATS server for tests: in a container where Docker answers, and a child process elsewhere."""

from __future__ import annotations

import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from anyio.from_thread import start_blocking_portal

from agentmesh.bus.embedded.server import embedded_server
from agentmesh.errors import ConfigError
from agentmesh.settings import NatsSettings

DEFAULT_IMAGE = "nats:2"


def nats_server() -> AbstractContextManager[str]:
    """Runs a server with JetStream and yields its URL, which holds its token.

    $AGENTMESH_TEST_NATS forces ``container`` or ``local``. $AGENTMESH_TEST_NATS_IMAGE names the image.
    """
    kind = os.environ.get("AGENTMESH_TEST_NATS") or ("container" if _docker_answers() else "local")
    if kind not in ("container", "local"):
        raise ConfigError(f'$AGENTMESH_TEST_NATS: expected "container" or "local", got {kind!r}')
    return _in_container() if kind == "container" else _local()


def _docker_answers() -> bool:
    try:
        import docker  # type: ignore[import-untyped]
        import testcontainers  # noqa: F401

        with closing(docker.from_env(timeout=5)) as engine:
            return bool(engine.ping())
    except Exception:  # Not installed, not running, not permitted: each has errors of its own.
        return False


@contextmanager
def _in_container() -> Iterator[str]:
    from testcontainers.community.nats import NatsContainer

    # Docker publishes the port on every interface, so the server needs a token.
    token = secrets.token_hex(16)
    config = {
        "authorization": {"token": token, "timeout": 10},
        "jetstream": {"store_dir": "/data"},
    }
    container = NatsContainer(os.environ.get("AGENTMESH_TEST_NATS_IMAGE") or DEFAULT_IMAGE)
    container.with_copy_into_container(json.dumps(config, indent=2).encode(), "/tests.conf")
    with container.with_command("--config /tests.conf"):
        yield _with_token(container.nats_uri(), token)


@contextmanager
def _local() -> Iterator[str]:
    # A thread of its own serves tests on any event loop, and those with none.
    with tempfile.TemporaryDirectory(prefix="agentmesh-") as folder, start_blocking_portal() as portal:
        server = embedded_server(Path(folder), NatsSettings(), durable=False)
        with portal.wrap_async_context_manager(server) as settings:
            yield _with_token(settings.url[0], settings.token)


def _with_token(url: str, token: str | None) -> str:
    return url.replace("://", f"://{token}@")
