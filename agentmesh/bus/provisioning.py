"""Fits a mesh's streams into its NATS account, or names the limit that leaves no room for them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import attrs

from agentmesh.bus.mail.mailboxes import Mailboxes, Owner
from agentmesh.bus.nats.account import Account
from agentmesh.bus.nats.connection import Connection
from agentmesh.bus.nats.group_commit import FIRST_WITH_GROUP_COMMIT
from agentmesh.bus.nats.layout import Layout
from agentmesh.bus.nats.streams import SERVER_HAS_NO_ROOM, ApiError, Streams
from agentmesh.config.model import Config
from agentmesh.errors import BusError
from agentmesh.settings import MeshSettings

MIB = 2**20
#: An event, which is never split, must fit into one message.
_LEAST_PAYLOAD = 32 * 1024
#: With these, the streams for mail and for chains each hold the largest record that is kept inline.
_LEAST_RESERVATION, _LEAST_STREAM = 8 * MIB, MIB
_LEAST_STORAGE = MIB

StreamConfig = dict[str, Any]


@attrs.frozen(kw_only=True)
class Needs:
    """What a node asks of NATS."""

    retention: float
    replicas: int
    max_storage: int = MeshSettings().max_storage
    #: Each takes a consumer.
    owners: tuple[Owner, ...] = ()
    #: The settings of existing streams that it may change.
    update: tuple[str, ...] = ()
    #: Whether the server is known to sync every write, so that writes gain by going in groups.
    is_synced: bool = False

    @classmethod
    def of(cls, config: Config) -> Needs:
        mesh = config.mesh
        # A program that joins with default settings must not shorten what the mesh keeps, or drop replicas.
        update: tuple[str, ...] = ("num_replicas",) if config.nats.replicas > 1 else ()
        if config.path or not config.nats.url or mesh.retention != MeshSettings().retention:
            update += ("max_age",)
        return cls(
            retention=mesh.retention,
            replicas=config.nats.replicas,
            max_storage=mesh.max_storage,
            owners=(
                *(Owner("agent", name) for name, agent in config.agents.items() if agent.connector),
                *(Owner("channel", name) for name, channel in config.channels.items() if channel.connector),
            ),
            update=update,
            is_synced=not config.nats.url and mesh.state_dir is not None,
        )


class Provisioning:
    """One look at the account. ``up`` and ``doctor`` both go by it, so they find the same problems."""

    def __init__(
        self, client: Connection, streams: Streams, mailboxes: Mailboxes, layout: Layout, needs: Needs
    ) -> None:
        self._client = client
        self._streams = streams
        self._mailboxes = mailboxes
        self._layout = layout
        self._needs = needs
        self._account = Account.of(client.account_info, needs.replicas)
        self._configs = {c["name"]: c for c in layout.stream_configs(needs.retention, needs.replicas)}
        #: What the server says of the mesh's streams by name, and of the others under the same limits.
        self._ours: dict[str, dict[str, Any]] = {}
        self._others: list[dict[str, Any]] = []
        self._consumers: set[Owner] = set()

    async def problems(self) -> list[str]:
        """The limits that the mesh can't work within. Nothing is written."""
        if self._account.is_limited:
            await self._survey()
        return [*self._server_problems(), *self._storage_problems(), *self._count_problems()]

    async def provide(self) -> None:
        """Creates the streams, or brings them in line."""
        if problems := await self.problems():
            raise BusError("\n".join(problems))
        budget = min(self._free, max(self._needs.max_storage, _LEAST_RESERVATION))
        while True:
            try:
                return await self._ensure(budget)
            except ApiError as error:
                # How much the server itself can set aside, it tells nobody.
                if error.code != SERVER_HAS_NO_ROOM or not self._account.is_limited:
                    raise
                if budget <= _LEAST_RESERVATION:
                    raise BusError(
                        f"The NATS server can't set aside the {size_text(_LEAST_RESERVATION)} that the mesh "
                        "needs. Have its max_file_store raised."
                    ) from error
            budget = max(budget / 2, _LEAST_RESERVATION)
            await self._survey()

    async def _ensure(self, budget: float) -> None:
        layout, update = self._layout, self._needs.update
        # The server refuses a window that is longer than the age.
        update += ("duplicate_window",) if "max_age" in update else ()
        gains = self._needs.is_synced and self._client.version >= FIRST_WITH_GROUP_COMMIT
        batches = {"allow_atomic": True} if gains else {}
        update += tuple(batches)
        configs = {
            name: config | batches | self._size_of(name, budget) for name, config in self._configs.items()
        }
        mail = configs[layout.mail.name]
        if mail["max_consumers"] > self._account.max_consumers:
            # The account's limit then holds, also once it is raised.
            mail["max_consumers"] = -1
        for name, info in self._ours.items():
            # First, since it frees what the others need.
            if 0 < configs[name].get("max_bytes", 0) < info["config"]["max_bytes"]:
                await self._streams.ensure(configs[name], update=("max_bytes",))
        self._mailboxes.eras.config = mail
        await self._mailboxes.eras.restore()
        for config in configs.values():
            sized = ("max_bytes", "discard") if "max_bytes" in config else ()
            actual = await self._streams.ensure(config, update=update + sized)
            if config is mail:
                self._mailboxes.duplicate_window = actual.get("duplicate_window", 0) / 10**9

    def _size_of(self, name: str, budget: float) -> StreamConfig:
        """Under a mere quota only the events get a size, since nothing else keeps them from filling it."""
        account, is_events = self._account, name == self._layout.events.name
        if not (account.max_bytes_required or (is_events and account.max_storage < math.inf)):
            return {}
        size = int(min(budget * self._layout.shares[name], account.max_stream_bytes))
        if info := self._ours.get(name):
            may_resize = "max_age" in self._needs.update or len(self._ours) < len(self._configs)
            # A stream that is cut below what it holds loses the rest.
            would_squeeze = size < 2 * info["state"]["bytes"] and not 0 < info["config"]["max_bytes"] <= size
            if would_squeeze or not may_resize or self._lacks_storage:
                return {key: info["config"][key] for key in ("max_bytes", "discard")}
        # A full stream must refuse a message. The server's default is to drop the oldest.
        return {"max_bytes": size, "discard": "old" if is_events else "new"}

    async def _survey(self) -> None:
        self._ours, self._others = {}, []
        async for info in self._streams.listed("STREAM.LIST", "streams"):
            config = info["config"]
            if config["name"] in self._configs:
                self._ours[config["name"]] = info
            elif not self._account.is_tiered or config["num_replicas"] == self._needs.replicas:
                self._others.append(info)
        if self._layout.mail.name in self._ours:
            self._consumers = {backlog.owner for backlog in await self._mailboxes.backlogs()}

    @property
    def _free(self) -> float:
        """The account's storage, less what other streams hold or have set aside."""
        taken = sum(
            max(info["config"]["max_bytes"], info["state"]["bytes"]) * info["config"]["num_replicas"]
            for info in self._others
            if info["config"]["storage"] == "file"
        )
        return float(max(0, self._account.max_storage - math.ceil(taken / self._needs.replicas)))

    @property
    def _least_storage(self) -> int:
        return _LEAST_RESERVATION if self._account.max_bytes_required else _LEAST_STORAGE

    @property
    def _lacks_storage(self) -> bool:
        return self._free < self._least_storage

    def _server_problems(self) -> Iterator[str]:
        if self._client.max_payload < _LEAST_PAYLOAD:
            yield (
                f"NATS has max_payload = {self._client.max_payload} bytes, and the mesh needs "
                f"{_LEAST_PAYLOAD}. Have it raised, for the server and for the account."
            )
        server = self._client.server_info
        # One without JetStream of its own may be a leaf of a cluster.
        if self._needs.replicas > 1 and server.get("jetstream") and not server.get("cluster"):
            yield (
                f"[nats] replicas = {self._needs.replicas} needs a cluster, and this NATS server is in none. "
                "Set it to 1."
            )

    def _storage_problems(self) -> Iterator[str]:
        account, replicas = self._account, self._needs.replicas
        if len(self._ours) == len(self._configs):
            return  # What waits in them must be served, however full the account is.
        if account.is_tiered and not account.max_storage:
            tiers = self._client.account_info["tiers"]
            usable = sorted(name[1:] for name, tier in tiers.items() if tier["limits"]["max_storage"])
            yield (
                f"The NATS account has no storage for streams with [nats] replicas = {replicas}. "
                + (f"Set it to {' or '.join(usable)}." if usable else "Have some added.")
            )
        elif self._lacks_storage:
            copies = 1 if account.is_tiered else replicas
            yield (
                f"The NATS account has max_storage = {size_text(account.max_storage * copies)}, of which "
                f"{size_text(self._free * copies)} is free, and the mesh needs "
                f"{size_text(self._least_storage * copies)}. Have it raised, or make other streams smaller: "
                "another mesh gives back what is past its [mesh] max_storage when it starts."
            )
        if account.max_bytes_required and account.max_stream_bytes < _LEAST_STREAM:
            yield (
                f"The NATS account has disk_max_stream_bytes = {size_text(account.max_stream_bytes)}, "
                f"and the mesh needs {size_text(_LEAST_STREAM)}. Have it raised."
            )

    def _count_problems(self) -> Iterator[str]:
        account, owners = self._account, set(self._needs.owners)
        streams = len(self._others) + len(self._configs)
        if streams > account.max_streams and len(self._ours) < len(self._configs):
            others = f", beside {len(self._others)} that are there" if self._others else ""
            yield (
                f"The NATS account has max_streams = {account.max_streams}, and the mesh needs "
                f"{len(self._configs)}{others}. Have it raised to {streams}."
            )
        consumers = len(owners | self._consumers)
        if consumers > account.max_consumers and owners - self._consumers:
            idle = ", ".join(sorted(owner.consumer for owner in self._consumers - owners))
            spare = f" Or delete those that are out of use from the stream {self._layout.mail.name}: {idle}."
            yield (
                f"The NATS account has max_consumers = {account.max_consumers}, and the mesh needs "
                f"{consumers}: one for each agent and channel. Have it raised to {consumers}."
                + (spare if idle else "")
            )


def size_text(size: float) -> str:
    return f"{size / MIB:.1f}".removesuffix(".0") + " MiB" if size >= MIB else f"{size // 1024:.0f} KiB"
