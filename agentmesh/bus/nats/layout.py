"""The subjects and streams of one mesh."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Literal

import attrs

from agentmesh.envelope import digest

Role = Literal["agent", "channel"]

_NANOSECONDS = 10**9
# Records outlive `retention` a little, so that an expired message can still be closed with a notice.
_LONGEST_GRACE = 3600
# No lease's record may go before its term is over.
_SHORTEST_GRACE = 20
_GRACE_IN_RETENTIONS = 5
_DUPLICATE_WINDOW = 600
_SERVERS_DUPLICATE_WINDOW = 120
_MOST_EVENTS = 1_000_000
_MOST_CONSUMERS = 20_000
_PLAIN = re.compile(r"[a-z0-9_-]{1,48}")


@lru_cache(maxsize=4096)
def token(name: str) -> str:
    """One subject token for any text. Plain names stay readable; the capital keeps the two kinds apart."""
    return name if _PLAIN.fullmatch(name) else "X" + digest(name)


@attrs.frozen
class Stream:
    """A JetStream stream's name, and what all of its subjects begin with."""

    name: str
    prefix: str

    def subject(self, key: str) -> str:
        return f"{self.prefix}.{key}"

    def key(self, subject: str) -> str:
        """The reverse of ``subject``. In the mail stream it is the mailbox."""
        return subject[len(self.prefix) + 1 :]


class Layout:
    """The names that follow from a mesh's name."""

    def __init__(self, mesh: str) -> None:
        self.mesh = mesh
        self.prefix = f"agentmesh.{mesh}"
        self.mail = self._stream("mail")
        self.chains = self._stream("chains")
        self.events = self._stream("events")
        self.state = self._stream("state")
        self.recent = self._stream("recent")
        self.roster = self._stream("roster")
        self.bucket = f"agentmesh_{mesh}_files"
        self.files = Stream(f"OBJ_{self.bucket}", f"$O.{self.bucket}")
        #: By name, each stream's part of the storage, where an account demands that streams have a size.
        self.shares = {
            self.files.name: 0.48,
            self.chains.name: 0.20,
            self.mail.name: 0.10,
            self.events.name: 0.10,
            self.state.name: 0.06,
            self.recent.name: 0.05,
            self.roster.name: 0.01,
        }

    def _stream(self, part: str) -> Stream:
        return Stream(f"agentmesh_{self.mesh}_{part}", f"{self.prefix}.{part}")

    def live(self, key: str) -> str:
        """A subject that nothing stores."""
        return f"{self.prefix}.live.{key}"

    def owns(self, stream: str, subjects: Iterable[str]) -> bool:
        """Whether a stream is this mesh's, be it one that a later release or another part adds."""
        # With no underscore in the last part, the mesh "a" takes no bucket of "a_b".
        bucket = rf"agentmesh_{self.mesh}_[a-z0-9-]+"
        subject = rf"({re.escape(self.prefix)}|\$(O|KV)\.{bucket})\.[!-~]+"
        is_named = re.fullmatch(rf"(OBJ_|KV_)?agentmesh_{self.mesh}_[\w-]+", stream, re.ASCII)
        return bool(is_named) and {bool(re.fullmatch(subject, each)) for each in subjects} == {True}

    def stream_configs(self, retention: float, replicas: int) -> list[dict[str, Any]]:
        """For an account with no limits. None has ``max_bytes``, which the server would set aside."""
        grace = min(max(_GRACE_IN_RETENTIONS * retention, _SHORTEST_GRACE), _LONGEST_GRACE)
        keep = int((retention + grace) * _NANOSECONDS)
        window = min(keep, _SERVERS_DUPLICATE_WINDOW * _NANOSECONDS)

        def config(stream: Stream, **more: Any) -> dict[str, Any]:
            base = {"name": stream.name, "subjects": [stream.subject(">")], "storage": "file", "max_age": 0}
            return base | {"num_replicas": replicas, "duplicate_window": window} | more

        return [
            # Mail never ages out: it is trimmed once it has been dealt with.
            config(
                self.mail, duplicate_window=_DUPLICATE_WINDOW * _NANOSECONDS, max_consumers=_MOST_CONSUMERS
            ),
            config(self.chains, max_age=keep),
            config(self.events, max_age=keep, max_msgs=_MOST_EVENTS),
            config(self.state, max_msgs_per_subject=1),
            config(self.recent, max_msgs_per_subject=1, max_age=keep),
            config(
                self.files,
                subjects=[self.files.subject("C.>"), self.files.subject("M.>")],
                max_age=keep,
                discard="new",
                allow_rollup_hdrs=True,
            ),
            # Last, since clients take it as the sign that the mesh exists. It always has the longest grace,
            # since nodes renew their declarations only now and then.
            config(
                self.roster, max_msgs_per_subject=1, max_age=int((retention + _LONGEST_GRACE) * _NANOSECONDS)
            ),
        ]
