"""The servers and the three nodes, and what can be done to them."""

import json
import shutil
import signal
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import httpx
from anyio import to_thread

from tests.cli.rig import Rig, Up
from tests.faults import channel
from tests.faults.agents import RING
from tests.faults.plan import MAX_HOPS, MAX_TOKENS, MAX_TURNS, NODES
from tests.faults.relay import Relay
from tests.servers import Cluster, Server
from tests.waiting import until

HANDLERS = {"front": "front", "helper": "helper"} | dict.fromkeys(RING, "runaway")


def mesh_toml(urls):
    agents = "".join(
        f'[agents.{name}]\ntype = "python"\nhandler = "tests.faults.agents:{handler}"\ntimeout = "1h"\n'
        for name, handler in HANDLERS.items()
    )
    return (
        f"[mesh]\nmax_hops = {MAX_HOPS}\nmax_turns = {MAX_TURNS}\nmax_tokens = {MAX_TOKENS}\n"
        f"[nats]\nurl = {json.dumps(urls)}\nreplicas = {len(urls)}\n"
        '[http]\nlisten = "127.0.0.1:0"\n'
        '[channels.chat]\ntype = "recorded-chat"\nagent = "front"\n'
    ) + agents


class Node:
    """An ``agentmesh up`` that writes to the record, and can be started again and again."""

    def __init__(self, name, folder, toml, record, **variables):
        self.name = name
        self.rig = Rig(folder, toml, FAULTS_RECORD=str(record.path), FAULTS_NODE=name, **variables)
        self.process = self.up = None
        self._starts = 0
        channel.install(folder)

    async def start(self):
        self._starts += 1
        path = self.rig.folder / f"up-{self._starts}.log"
        with path.open("wb") as log:
            self.process = self.rig.start("up", "mesh.toml", stdout=log, stderr=log)
        self.up = Up(self.process, path)
        await to_thread.run_sync(self.up.wait_for, "The mesh is ready", abandon_on_cancel=True)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


async def together(actions):
    async with anyio.create_task_group() as tasks:
        for action in actions:
            tasks.start_soon(action)


class Stage:
    """Each fault is a context manager: it lasts for the block, and has been put right afterwards."""

    def __init__(self, servers):
        self.servers = servers
        self.nodes = {}
        self.relays = {}

    @asynccontextmanager
    async def kill(self, node):
        self.nodes[node].kill()
        yield
        await self.nodes[node].start()

    @asynccontextmanager
    async def freeze(self, node):
        self.nodes[node].process.send_signal(signal.SIGSTOP)
        yield
        self.nodes[node].process.send_signal(signal.SIGCONT)

    @asynccontextmanager
    async def cut(self, node):
        self.relays[node].cut()
        yield
        self.relays[node].mend()

    def restart(self, _):
        return self._without(self.servers)

    @asynccontextmanager
    async def leader(self, _):
        async with self._without([await until(self._leader_of_the_mail, 60)]):
            yield

    @asynccontextmanager
    async def wipe(self, _):
        """No fault that the mesh can survive. It shows that the checker notices a loss."""
        async with self._without(self.servers):
            for node in self.nodes.values():
                node.kill()
            for server in self.servers:
                shutil.rmtree(server.folder / "jetstream")
            yield
        await together(node.start for node in self.nodes.values())

    @asynccontextmanager
    async def _without(self, servers):
        for server in servers:
            server.kill()
        yield
        for server in servers:
            shutil.copy(server.log, server.log.with_suffix(f".{server.process.pid}.log"))
            await to_thread.run_sync(server.start)
        if len(self.servers) > 1:
            await until(self._leader_of_the_mail, 120)

    async def _leader_of_the_mail(self):
        """None until every stream has a leader, with both followers up to date."""
        leaders = {}
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
            for server in self.servers:
                state = await http.get(f"http://127.0.0.1:{server.config['http_port']}/jsz?streams=true")
                for account in state.json().get("account_details", []):
                    for stream in account.get("stream_detail", []):
                        group = stream.get("cluster", {})
                        leaders.setdefault(stream["name"], None)
                        current = sum(follower["current"] for follower in group.get("replicas", []))
                        if group.get("leader") == server.config["server_name"] and current == 2:
                            leaders[stream["name"]] = server
        if leaders and all(leaders.values()):
            return leaders["agentmesh_default_mail"]
        await anyio.sleep(0.5)
        return None


@asynccontextmanager
async def set_stage(folder, record, *, cluster, sabotage, latency):
    async with AsyncExitStack() as stack:
        if cluster:
            three = Cluster(folder / "servers")
            for server in three.servers:
                # Or a node that is cut off would learn the way round its relay.
                server.config["cluster"]["no_advertise"] = True
            stage = Stage(stack.enter_context(three).servers)
        else:
            stage = Stage([stack.enter_context(Server(folder / "server"))])
        for name in NODES:
            relay = stage.relays[name] = Relay()
            relay.latency = latency
            stack.callback(relay.close)
            for server in stage.servers:
                await relay.forward_to(server.port)
            node = stage.nodes[name] = Node(
                name, folder / name, mesh_toml(relay.urls), record, FAULTS_SABOTAGE="1" if sabotage else ""
            )
            stack.callback(node.kill)
        await together(node.start for node in stage.nodes.values())
        yield stage
