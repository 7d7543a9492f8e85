"""Real OpenClaw and real Hermes, on two nodes whose only link is a veth pair that carries TLS."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest

from tests.faults.machine import IP, Machine
from tests.faults.record import Record
from tests.real.cache import require
from tests.real.hermes import hermes_command
from tests.real.openclaw import Gateway
from tests.servers import make_certificates
from tests.waiting import until_blocking

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

ABSENCE = 60
SERVER, LAPTOP = "192.0.2.1", "192.0.2.2"
TOKEN = "a-token-for-this-test"


@pytest.fixture
def machines(tmp_path):
    require(IP and shutil.which("unshare") and shutil.which("nsenter"), "needs iproute2 and util-linux")
    allowed = subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0
    require(allowed, "can't make a network namespace: run pytest through scripts/offline")
    # These skip the test if the programs are missing, which the processes inside could not.
    hermes_command(), Gateway(tmp_path / "unused", "")

    with Machine("claw", tmp_path / "server") as server, Machine("hermes", tmp_path / "laptop") as laptop:
        server.ip(f"link add wire type veth peer name wire netns {laptop.process.pid}")
        for machine, address in ((server, SERVER), (laptop, LAPTOP)):
            machine.ip(f"address add {address}/30 dev wire")
            machine.ip("link set wire up")
            assert [route["dst"] for route in json.loads(machine.ip("-json route"))] == ["192.0.2.0/30"]
        yield server, laptop


def test_delegations_survive_a_minute_without_the_laptop(machines, tmp_path):
    server, laptop = machines
    record = Record(tmp_path / "record.jsonl")
    tls = make_certificates(tmp_path / "tls", names=[f"IP:{SERVER}"])

    with ExitStack() as stack:

        def ask(peer):
            arguments = ("ask", "claw", f"topic-{peer}", "--peer", peer, "--timeout", "400", "--json")
            return stack.enter_context(server.agentmesh(*arguments, stdout=subprocess.PIPE))

        here = stack.enter_context(
            server.up(listen=f"{SERVER}:4222", token=TOKEN, tls_cert=tls.cert, tls_key=tls.key)
        )
        there = stack.enter_context(laptop.up(url=f"tls://{SERVER}:4222", token=TOKEN, tls_ca=tls.ca))

        # Hermes finishes Ann's task with no link. Bob's is handed over while there is none.
        asks = {"ann": ask("ann")}
        until_blocking(lambda: record.lines("asked"), 180)
        laptop.ip("link set wire down")
        back = time.monotonic() + ABSENCE
        record.add("open")
        asks["bob"] = ask("bob")
        until_blocking(lambda: here.log.count("claw answered") == 2, 120)
        there.wait_for("Lost the connection to NATS")
        time.sleep(max(0, back - time.monotonic()))
        assert [process.poll() for process in asks.values()] == [None, None]
        assert [line.topic for line in record.lines("asked")] == ["ann"]
        laptop.ip("link set wire up")

        for peer, process in asks.items():
            result = json.loads(process.communicate(timeout=240)[0])
            assert (result["status"], result["turns"]) == ("completed", 3), result
            assert result["text"] == f"Hermes has found-{peer}"
            assert [line["reason"] for line in result["transcript"] if line["reason"]] == ["agent_down"]
    assert [line.topic for line in record.lines("asked")] == ["ann", "bob"]
