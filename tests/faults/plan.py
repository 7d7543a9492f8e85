"""What a seed decides: every message, and every fault."""

import hashlib
import random
import re
from dataclasses import dataclass, replace

MAX_HOPS = 6
MAX_TURNS = 12
MAX_TOKENS = 1000
#: What each turn of a spending ring reports, so that the fourth passes the budget.
TOKENS_A_TURN = 300
NODES = ("a", "b", "c")
NODE_FAULTS = ("kill", "freeze", "cut")
#: The session of the long turn and the backlog.
BUSY = "busy"


@dataclass(frozen=True)
class Job:
    share: int
    turns: int
    #: How many answers of the helper the reply is made from.
    helped: int = 0
    #: The limit that ends it. Such a job has no reply.
    limit: str | None = None


JOBS = {
    "echo": Job(share=50, turns=1),
    "mention": Job(share=11, turns=3, helped=1),
    "send": Job(share=9, turns=4, helped=2),
    "ask": Job(share=12, turns=2, helped=1),
    "file": Job(share=6, turns=3, helped=1),
    "question": Job(share=6, turns=1),
    "ring": Job(share=2, turns=MAX_HOPS, limit="max_hops"),
    "swarm": Job(share=1, turns=MAX_TURNS, limit="max_turns"),
    "spender": Job(share=3, turns=4, limit="max_tokens"),
}


@dataclass(frozen=True, slots=True)
class Tag:
    """Travels in the text, so that order and depth are known without trusting the mesh's own counters."""

    peer: str
    n: int
    job: str = "echo"
    #: How long each of its turns takes.
    ms: int = 0
    depth: int = 1

    def __str__(self):
        return f"<{self.peer} {self.n} {self.job} {self.ms} {self.depth}>"

    def deeper(self):
        return replace(self, depth=self.depth + 1)

    @classmethod
    def within(cls, text):
        peer, n, job, ms, depth = re.search(r"<(\w+) (\d+) (\w+) (\d+) (\d+)>", text).groups()
        return cls(peer, int(n), job, int(ms), int(depth))


@dataclass(frozen=True)
class Fault:
    kind: str
    #: In seconds.
    lasts: float
    #: None means the node that runs the channel at that moment.
    node: str | None = None


def lock_term(cluster):
    """For how long a silent node keeps a session."""
    return 15 if cluster else 5


def way_of(peer):
    """How a session's messages get in: through the channel, by ``ask``, or by ``send`` and ``result``."""
    return peer.rstrip("0123456789").replace(BUSY, "send")


def document(peer, n):
    """The file that a message brings. One in 50 is too large for one NATS message."""
    dice = random.Random(f"document {peer} {n}")
    return dice.randbytes(1_500_000 if dice.random() < 0.02 else dice.randint(1, 20_000))


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def answer_of(peer, n):
    """What the person says when they are asked."""
    return f"green for {peer} {n}"


def plan_messages(seed, count, sessions, light=False):
    dice = random.Random(f"messages {seed}")
    shares = {name: job.share for name, job in JOBS.items()}
    ways = ("chat", "send", "send", "ask", "send")
    if light:
        shares["echo"] *= 19
        ways = ("chat", *["send", "ask"] * 4, "ask")
    peers = [f"{ways[index % len(ways)]}{index}" for index in range(sessions)]
    sent = dict.fromkeys(peers, 0)
    tags = []
    while len(tags) < count:
        peer = dice.choice(peers)
        # In bursts, since order is only at stake where a message waits behind another.
        for _ in range(dice.randint(1, 4)):
            [job] = dice.choices(list(shares), shares.values())
            slow = dice.random() < 0.02 and not JOBS[job].limit
            tags.append(Tag(peer, sent[peer], job, dice.randint(1000, 2500) if slow else dice.randint(0, 80)))
            sent[peer] += 1
    return tags[:count]


def plan_faults(seed, kinds, rounds, cluster):
    """In the first round a node's fault hits the channel too, and outlasts every lock and lease."""
    dice = random.Random(f"faults {seed}")
    term = lock_term(cluster)
    faults = []
    for round in range(rounds):
        for kind in dice.sample(kinds, len(kinds)):
            if kind not in NODE_FAULTS:
                faults.append(Fault(kind, dice.uniform(0.5, 8)))
            elif round == 0:
                faults.append(Fault(kind, term + 9))
            else:
                faults.append(Fault(kind, dice.uniform(0.3, 1.6) * term, dice.choice(NODES)))
    return faults
