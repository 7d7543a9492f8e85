"""Counts the requests that a mesh makes of NATS for one piece of work."""

from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def requests_of(mesh):
    """Yields the subjects of all that it sends and that expects an answer, the pulls of mail included."""
    client, subjects = mesh._services.bus.wire.client, []
    send = client.try_publish

    def counted(subject, data, reply="", header=None):
        if reply:
            subjects.append(subject)
        return send(subject, data, reply, header)

    with patch.object(client, "try_publish", counted):
        yield subjects


@contextmanager
def no_janitor():
    """Its rounds come by the clock, so a slow machine would count more of them."""

    async def skip(self, *_):
        pass

    with (
        patch("agentmesh.node.janitor.Janitor.round", skip),
        patch("agentmesh.spending.ledger.Ledger.fold_if_due", skip),
    ):
        yield
