"""Counts what the clients send to the servers, from the servers' own traces."""

import json
import os
import re
import signal
from collections import Counter

from benchmarks.report import Row
from benchmarks.rig import System, pid_of
from tests.servers import Server
from tests.waiting import until_blocking

_OPERATION = re.compile(r"cid:\d+ .*?<<- \[(H?PUB|SUB|UNSUB) ([^\]]*)\]$", re.MULTILINE)
# Enough of a subject to tell what it is for, without its ids.
_KIND = re.compile(r"\$JS\.API(\.[A-Z]+(?=\.|$))+|\$JS\.ACK|agentmesh\.[^.]+\.[^.]+|[^.]+")


def count(system: System, servers: list[Server], lanes: int, turns: int) -> Row:
    """For one turn. A request is a message that asks for an answer. Tracing stays on, so do this last."""
    for server in servers:
        _trace(server)
    starts = [server.log.stat().st_size for server in servers]
    system.run(lanes=lanes, turns=turns)
    trace = b"".join(server.log.read_bytes()[start:] for server, start in zip(servers, starts, strict=True))

    size = 0
    requests: Counter[str] = Counter()
    others: Counter[str] = Counter()
    for operation, arguments in _OPERATION.findall(trace.decode(errors="replace")):
        if operation.endswith("SUB"):
            others[operation] += 1
            continue
        subject, *rest = arguments.split()
        size += int(rest[-1])
        sizes = 2 if operation == "HPUB" else 1
        kind = _KIND.match(subject)
        (requests if len(rest) > sizes else others)[kind[0] if kind else subject] += 1

    def listed(counts: Counter[str]) -> str:
        return ", ".join(f"{n / turns:.2f} `{kind}`" for kind, n in counts.most_common() if n >= turns / 100)

    return {
        "requests": requests.total() / turns,
        "other operations": others.total() / turns,
        "bytes": size / turns,
        "the requests": listed(requests),
        "the others": listed(others),
    }


def _trace(server: Server) -> None:
    if not server.config.get("trace"):
        server.config["trace"] = True
        (server.folder / "server.conf").write_text(json.dumps(server.config))
        os.kill(pid_of(server), signal.SIGHUP)
        until_blocking(lambda: server.logged("Reloaded server configuration"))
