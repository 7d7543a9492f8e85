"""Takes samples in rounds, and sums them up."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median
from typing import Any, TypeVar

import attrs

Taken = TypeVar("Taken")


@attrs.frozen
class Sample:
    """One load on one system. Times are in seconds."""

    turns: int
    seconds: float
    median: float
    p99: float
    #: By the role of the process.
    cpu: dict[str, float]


def interleave(names: Iterable[str], take: Callable[[str], Taken], rounds: int) -> dict[str, list[Taken]]:
    """A, B, C, A, B, C: whatever else the machine does falls on all alike."""
    samples: dict[str, list[Taken]] = {name: [] for name in names}
    for _ in range(rounds):
        for name, taken in samples.items():
            taken.append(take(name))
    return samples


def rate(samples: Sequence[Sample]) -> float:
    return median(sample.turns / sample.seconds for sample in samples)


def latency(samples: Sequence[Sample]) -> float:
    return median(sample.median for sample in samples)


def ratio(
    measure: Callable[[Sequence[Sample]], float], samples: Mapping[str, list[Sample]], of: str, to: str
) -> float | None:
    """None if one of the two did not run."""
    return measure(samples[of]) / measure(samples[to]) if of in samples and to in samples else None


def load_rows(samples: Mapping[str, list[Sample]]) -> list[dict[str, Any]]:
    return [{"system": name} | speed_columns(taken) | cpu_columns(taken) for name, taken in samples.items()]


def speed_columns(samples: Sequence[Sample]) -> dict[str, Any]:
    rates = [sample.turns / sample.seconds for sample in samples]
    return {
        "turns": sum(sample.turns for sample in samples),
        "turns/s": rate(samples),
        "slowest round": min(rates),
        "fastest round": max(rates),
        "median ms": 1e3 * latency(samples),
        "p99 ms": 1e3 * median(sample.p99 for sample in samples),
    }


def cpu_columns(samples: Sequence[Sample]) -> dict[str, float]:
    return {
        f"{role} CPU µs": 1e6 * median(sample.cpu[role] / sample.turns for sample in samples)
        for role in samples[0].cpu
    }


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
