"""Sees every write that this process sends to JetStream, and springs one fault at one of them."""

import os
import re
import signal
import sys
from collections import Counter
from typing import NamedTuple

import nats.errors

from agentmesh.bus.nats.connection import Connection
from agentmesh.bus.nats.streams import ApiError
from agentmesh.bus.nats.wire import NoAnswer, Wire

#: Whatever is not known to store nothing counts as a write, so a new one needs no entry anywhere.
STORES_NOTHING = re.compile(r"\.live\.|^_INBOX\.|^\$JS\.API\.(.*\.)?(INFO|GET|LIST|NEXT|CONSUMER)\b")
#: How many writes these tasks make depends on the clock, so only the first of each sort counts.
TIMERS = ("every", "beat", "renew")

#: Either sort, at every write, leaves the store in each state that it passes through.
KILLS = ("kill before", "kill after")


class Write(NamedTuple):
    """A write, named so that another run of the scenario has the same one."""

    subject: str
    number: int
    confirmed: bool
    timed: bool

    @property
    def errors(self):
        """A write that waits for no answer can't raise. It can only get lost."""
        return ("error before", "error after") if self.confirmed else ("lost",)

    def __str__(self):
        return f"write {self.number} to {self.subject}"


class Tripwire:
    """Lies under the mesh's own requests and under those of nats-py's object store."""

    def __init__(self, record, mesh, chance, write=None, fault=None):
        self._record = record
        self._mesh = mesh
        self._target, self._fault = write, fault
        self._counts = Counter()
        self._is_refusal = fault == "error before" and chance.random() < 0.3
        self._lasts = chance.random() < 0.5
        self._outage = False
        self.armed = False

    def install(self):
        def refusal():
            return ApiError({"err_code": 10077, "description": "injected"})

        def silence():
            return NoAnswer("Injected.")

        self._wrap(Wire, "request", refusal if self._is_refusal else silence)
        self._wrap(Wire, "publish", None)
        self._wrap(Connection, "request", nats.errors.TimeoutError)

    def _wrap(self, cls, method, error):
        send = getattr(cls, method)

        async def watched(sender, subject, data=b"", *arguments, **keywords):
            if self._outage and keywords.get("to_server"):
                self._outage = False
                self._record.add("outage", where=callers())
                raise NoAnswer("Injected.")
            if not self._is_target(subject, data, confirmed=error is not None):
                return await send(sender, subject, data, *arguments, **keywords)
            self._record.add("fault", where=callers())
            if self._fault.endswith("after"):
                await send(sender, subject, data, *arguments, **keywords)
                if error is None:
                    await sender.client.flush(60)
            if self._fault.startswith("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            if error is None:
                return None
            # The outage may take the next request too, which can be a read.
            self._outage = self._lasts
            raise error()

        setattr(cls, method, watched)

    def _is_target(self, subject, data, *, confirmed):
        if not self.armed or STORES_NOTHING.search(subject):
            return False
        subject = subject.replace(self._mesh, "MESH")
        if subject.startswith("$JS.ACK."):
            subject = f"{re.sub(r'[.][0-9]+', '', subject)} {data[:4].decode() or '+ACK'}"
        subject = re.sub(r"\.[A-Za-z0-9=]{20,}", ".*", subject)
        timed = callers()[0].rpartition(".")[2] in TIMERS
        self._counts[subject, timed] += 1
        write = Write(subject, self._counts[subject, timed], confirmed, timed)
        if write.number == 1 or not timed:
            self._record.add("write", write=write)
        return write == self._target


def callers():
    """The mesh's functions that the running task is in, outermost first."""
    frame, names = sys._getframe(), []
    while frame and not frame.f_globals["__name__"].startswith("asyncio."):
        if frame.f_globals["__name__"].startswith("agentmesh."):
            names.append(frame.f_code.co_qualname)
        frame = frame.f_back
    return names[::-1] or ["nats-py"]
