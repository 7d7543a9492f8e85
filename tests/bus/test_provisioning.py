"""Real servers, limited as operators and hosting plans limit them."""

import json
import random
from contextlib import ExitStack

import pytest

from agentmesh import Attachment, BusError, Mesh, Refused, Reply, connect
from agentmesh.bus.mail.mailboxes import agent_mailbox
from agentmesh.bus.nats.connection import open_connection
from agentmesh.config import load_config
from agentmesh.doctor import examine
from agentmesh.testing import TestChannel
from tests.bus.nats.users import operator_and_user
from tests.scripted import Gate, echo, script, stored_events
from tests.servers import Cluster, Server, recent_server
from tests.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

KIB, MIB = 2**10, 2**20
PLAN = {"max_bytes_required": True, "max_file": 64 * MIB, "max_mem": 0}


class Host:
    """A server with one limited account, and the meshes of its user."""

    def __init__(self, folder, program, stack):
        self._folder, self._program, self._stack = folder, program, stack
        self.server = None

    def start(self, account=None, jetstream=None, traffic=None, jwt=None, **config):
        """Again, it is the same store under other limits."""
        if self.server:
            self.server.kill()
        if jwt:
            config |= operator_and_user(creds := self._folder / "user.creds", **jwt)
            self._login = {"creds": str(creds)}
        else:
            self._login = {"user": "ann", "password": "a-password"}
            limits = {"jetstream": account or "enabled"} | ({"limits": traffic} if traffic else {})
            config["accounts"] = {"A": {"users": [self._login]} | limits}
        config["jetstream"] = {"store_dir": str(self._folder / "store")} | (jetstream or {})
        self.server = self._stack.enter_context(Server(self._folder, program=self._program, **config))
        self.nats = self.server.settings(**self._login)

    def mesh(self, **settings):
        return Mesh(nats=self.nats, shutdown_grace=0, **{"retention": "1d"} | settings)

    def file(self, agents=("alpha", "beta"), name="default", **nats):
        keys = {"url": self.server.url} | self._login | nats
        text = f'[mesh]\nname = "{name}"\n[nats]\n'
        text += "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        text += "".join(f'[agents.{agent}]\ntype = "command"\ncommand = ["cat"]\n' for agent in agents)
        (path := self._folder / "mesh.toml").write_text(text)
        return path

    async def diagnosis(self, **file):
        nats, *_ = await examine(load_config(self.file(**file)), timeout=60)
        return [f"{finding.message} {finding.cure}" for finding in nats.findings if finding.level != "ok"]

    async def refusal(self, **file):
        """What stops the mesh from starting, which must be what doctor says."""
        diagnosis = await self.diagnosis(**file)
        with pytest.raises(BusError) as raised:
            async with Mesh.from_toml(self.file(**file)):
                pass
        assert diagnosis == str(raised.value).splitlines()
        return str(raised.value)

    async def streams(self):
        async with open_connection(self.nats, name="test") as client:
            return {info.config.name: info for info in await client.jetstream().streams_info()}


@pytest.fixture(params=["system", "recent"])
def host(request, tmp_path):
    with ExitStack() as stack:
        yield Host(tmp_path, recent_server() if request.param == "recent" else None, stack)


def noise(size):
    return random.randbytes(size // 2).hex()


async def do_real_work(host):
    """A handover, a large text and files, with as many consumers as there are agents and channels."""
    mesh, text = host.mesh(), noise(600 * KIB)
    files = [Attachment(f"{number}.bin", random.randbytes(200 * KIB)) for number in range(5)]
    script(mesh, "alpha", lambda turn: "@beta say it" if turn.text == "hand over" else turn.text)
    script(mesh, "beta", lambda turn: Reply("said", turn.attachments))
    mesh.add("chat", chat := TestChannel(), agent="alpha")
    async with mesh, connect(nats=host.nats) as client:
        await chat.say("hand over")
        await until(lambda: any("said" in message.text for message in chat.sent))
        assert (await client.ask("alpha", text)).text == text
        assert list((await client.ask("beta", "look", attachments=files)).attachments) == files
        assert client._services.bus.wire.client.stats["reconnects"] == 0


TIER = {"disk_storage": 64 * MIB, "streams": 7, "consumer": 3, "max_bytes_required": True}
LIMITS = {
    "max_bytes_required": {"account": {"max_bytes_required": True}},
    "max_bytes_required on a small server": {
        "account": {"max_bytes_required": True},
        "jetstream": {"max_file_store": 100 * MIB},
    },
    "disk_max_stream_bytes": {"account": PLAN | {"disk_max_stream_bytes": 8 * MIB}},
    "max_storage": {"account": {"max_file": 32 * MIB}},
    "max_streams, max_consumers": {"account": {"max_streams": 7, "max_consumers": 3}},
    "max_ack_pending, max_request_batch, duplicate_window": {
        "account": {"max_ack_pending": 1},
        "jetstream": {"limits": {"max_ack_pending": 1, "max_request_batch": 2, "duplicate_window": "5s"}},
    },
    "max_payload": {"max_payload": 64 * KIB},
    "the account's max_payload": {"traffic": {"max_payload": 32 * KIB}},
    "a hosting plan": {"jwt": {"payload": 64 * KIB, "tiered_limits": {"R1": TIER}}},
}


@pytest.mark.parametrize("limits", LIMITS)
async def test_work_passes_within_the_limits_also_after_a_restart(host, limits):
    host.start(**LIMITS[limits])
    assert await host.diagnosis() == []
    await do_real_work(host)
    script(mesh := host.mesh(retention="2d"), "alpha", echo)
    async with mesh:
        assert (await mesh.ask("alpha", "again")).text == "again"
    assert await host.diagnosis() == []


REFUSALS = [
    ({"account": {"max_streams": 5}}, {}, "max_streams = 5, and the mesh needs 7. Have it raised to 7."),
    ({"account": {"max_consumers": 1}}, {}, "max_consumers = 1, and the mesh needs 2: one for each agent"),
    ({"account": PLAN | {"max_file": 4 * MIB}}, {}, "of which 4 MiB is free, and the mesh needs 8 MiB"),
    ({"account": {"max_file": 0}}, {}, "max_storage = 0 KiB, of which 0 KiB is free"),
    ({"account": PLAN | {"disk_max_stream_bytes": 100 * KIB}}, {}, "100 KiB, and the mesh needs 1 MiB"),
    ({"max_payload": 8 * KIB}, {}, "max_payload = 8192 bytes, and the mesh needs 32768."),
    ({"traffic": {"max_payload": 8 * KIB}}, {}, "max_payload = 8192 bytes, and the mesh needs 32768."),
    ({"jwt": {"tiered_limits": {"R3": TIER}}}, {}, "for streams with [nats] replicas = 1. Set it to 3."),
    ({}, {"replicas": 3}, "replicas = 3 needs a cluster"),
]


@pytest.mark.parametrize(("limits", "file", "said"), REFUSALS, ids=range(len(REFUSALS)))
async def test_up_and_doctor_name_a_limit_that_is_too_low_and_nothing_is_made(host, limits, file, said):
    host.start(**limits)
    assert said in await host.refusal(**file)
    assert await host.streams() == {}


async def test_consumers_of_agents_that_are_gone_are_named(host):
    host.start({"max_consumers": 3})
    await do_real_work(host)
    refusal = await host.refusal(agents=["alpha", "gamma"])
    assert "max_consumers = 3, and the mesh needs 4" in refusal
    assert refusal.endswith("agentmesh_default_mail: agent-beta, channel-chat.")


async def test_a_second_mesh_gets_what_the_first_gives_back(host):
    host.start(PLAN)
    await do_real_work(host)
    assert "= 64 MiB, of which 0 KiB is free, and the mesh needs 8 MiB" in await host.refusal(name="second")
    async with host.mesh(max_storage=32 * MIB), host.mesh(name="second"):
        sizes = {name: info.config.max_bytes for name, info in (await host.streams()).items()}
    assert sizes["agentmesh_default_mail"] == sizes["agentmesh_second_mail"] == int(3.2 * MIB)


async def test_streams_grow_with_the_plan_and_never_shrink_below_what_they_hold(host):
    host.start(PLAN)
    script(mesh := host.mesh(), "alpha", "got it")
    async with mesh:
        await mesh.ask("alpha", "keep", attachments=[Attachment("a.bin", bytes(5 * MIB))])
    before = (await host.streams())["OBJ_agentmesh_default_files"]
    async with host.mesh(max_storage=8 * MIB):
        after = (await host.streams())["OBJ_agentmesh_default_files"]
    assert (after.config.max_bytes, after.state.bytes) == (before.config.max_bytes, before.state.bytes)
    host.start(PLAN | {"max_file": 100 * MIB})
    async with Mesh(nats=host.nats):
        assert (await host.streams())["OBJ_agentmesh_default_files"].config == before.config
    async with host.mesh():
        assert (await host.streams())["OBJ_agentmesh_default_files"].config.max_bytes == 48 * MIB


@pytest.mark.parametrize(
    ("account", "said"),
    [
        (PLAN | {"max_file": 8 * MIB}, "(max_bytes = 819 KiB)"),
        ({"max_file": 2 * MIB}, "(max_storage = 2 MiB)"),
    ],
    ids=["sized streams", "quota"],
)
async def test_a_full_account_refuses_new_work_and_finishes_what_it_took(host, account, said, monkeypatch):
    host.start(account)
    turns = script(mesh := host.mesh(), "alpha", gate := Gate())
    texts, chains = [], []
    async with mesh:
        with pytest.raises(Refused, match="no room for more") as too_large:
            await mesh.send("alpha", "look", attachments=[Attachment("a.bin", bytes(9 * MIB))])
        monkeypatch.setattr("agentmesh.chains.admission._REMEASURE_AFTER", 0)
        with pytest.raises(Refused) as full:
            for _ in range(500):
                chains.append(await mesh.send("alpha", text := noise(20 * KIB)))
                texts.append(text)
        assert said in str(full.value) and full.value.reason == too_large.value.reason == "storage_full"
        gate.open()
        assert {(await mesh.result(chain)).text for chain in chains} == {"done"}
    assert len(texts) > 10 and [turn.text for turn in turns] == texts
    discards = {name.rpartition("_")[2]: info.config for name, info in (await host.streams()).items()}
    assert [part for part, c in discards.items() if c.max_bytes > 0 and c.discard == "old"] == ["events"]


async def test_doctor_finds_an_account_that_has_filled_up_and_the_mesh_still_starts(host):
    host.start({"max_file": 8 * MIB})
    async with host.mesh() as mesh:
        await mesh._services.bus.files.save([Attachment("a.bin", bytes(7 * MIB))])
        with pytest.raises(BusError) as raised:
            await mesh._services.bus.files.save([Attachment("b.bin", bytes(2 * MIB))])
        assert raised.value.reason == "storage_full"
    async with host.mesh():
        (finding,) = await host.diagnosis()
    assert finding.startswith("The NATS account has no room for more (max_storage = 8 MiB).")


@pytest.mark.parametrize(
    "limits",
    [{"account": {"max_consumers": 1}}, {"jetstream": {"limits": {"max_request_batch": 2}}}],
    ids=["no consumer to spare", "small batches"],
)
async def test_waiting_mail_is_counted_and_searched(host, limits):
    host.start(**limits)
    turns = script(mesh := host.mesh(max_backlog=5), "alpha", gate := Gate())
    async with mesh, connect(nats=host.nats) as other:
        chains = [(await mesh.ask("alpha", f"{number}", timeout=0)).chain for number in range(5)]
        await gate.reached()
        assert await other._services.bus.mailboxes.waiting_by_owner() == {"agent.alpha": 5}
        with pytest.raises(Refused, match="max_backlog"):
            await other.send("alpha", "one too many")
        assert await other.stop(chains[4]) == 1
        gate.open()
        statuses = [(await other.result(chain)).status for chain in chains]
    assert (statuses, len(turns)) == (["completed"] * 4 + ["stopped"], 4)


async def test_more_sessions_run_at_once_than_max_ack_pending(host):
    host.start({"max_ack_pending": 1}, {"limits": {"max_ack_pending": 1}})
    script(mesh := host.mesh(), "alpha", gate := Gate(), concurrency=3)
    async with mesh:
        for peer in "abc":
            await mesh.send("alpha", "hello", peer=peer)
        await gate.reached(3)


async def test_a_post_that_is_tried_again_after_a_short_duplicate_window_runs_once(host):
    host.start(jetstream={"limits": {"duplicate_window": "100ms"}})
    turns = script(mesh := host.mesh(), "alpha", echo)
    async with mesh:
        mailboxes, posts = mesh._services.bus.mailboxes, []
        post = mailboxes.post
        mailboxes.post = lambda *arguments: posts.append(arguments) or post(*arguments)
        await mesh.ask("alpha", "once")
        ((mailbox, request),) = posts
        assert mailbox == agent_mailbox("alpha", request.session)

        async def is_stored_again():
            await post(mailbox, request)
            return await mailboxes.last_seq(mailbox) > 1

        await until(is_stored_again)
        (dropped, *_) = await stored_events(mesh, "dropped")
    assert (dropped.reason, len(turns)) == ("duplicate", 1)


async def test_on_a_cluster_three_replicas_share_the_quota(tmp_path):
    login, cluster = {"user": "ann", "password": "a-password"}, Cluster(tmp_path)
    limits = PLAN | {"max_file": 150 * MIB, "max_consumers": 1}
    for server in cluster.servers:
        server.config["accounts"] = {"A": {"users": [login], "jetstream": limits}}
        server.config["jetstream"]["limits"] = {"duplicate_window": "1m"}
    script(mesh := Mesh(nats=cluster.settings(**login)), "alpha", lambda turn: Reply("", turn.attachments))
    file = Attachment("a.bin", random.randbytes(MIB))
    with cluster:
        async with mesh:
            assert list((await mesh.ask("alpha", "look", attachments=[file])).attachments) == [file]
            with pytest.raises(Refused, match=r"files has no room for more \(max_bytes = 24 MiB\)"):
                await mesh.send("alpha", "look", attachments=[Attachment("b.bin", bytes(20 * MIB))])
