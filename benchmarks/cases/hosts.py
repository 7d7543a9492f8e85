"""Real Hermes and real OpenClaw on a model that answers at once, through the mesh and without it."""

import time
from collections.abc import Mapping
from typing import Any

from benchmarks.options import Options
from benchmarks.report import Outcome, Row
from benchmarks.rig import Rig, System
from benchmarks.samples import Sample, cpu_columns, interleave, latency, ratio
from benchmarks.systems import TEXT
from tests.real import hermes as real_hermes
from tests.real import openclaw as real_openclaw
from tests.real.cache import CACHE
from tests.real.model import ScriptedModel

_WARM_TURNS = 2
# A host tidies up after it has replied, which must not fall into the next system's turn.
_PAUSE = 0.1


def hermes(options: Options) -> Outcome:
    stamp = real_hermes.VENV / "installed"
    if not stamp.exists():
        return Outcome(notes=["Not run, since Hermes is not installed."])
    with ScriptedModel(lambda request: TEXT) as model, Rig(options) as rig:

        def keys() -> dict[str, Any]:
            return dict(real_hermes.hermes_keys(real_hermes.make_home(rig.folder(), model.url)))

        def through_mesh(*, tools: bool) -> System:
            agent = {"type": "hermes-acp", "tools": tools} | keys()
            return rig.mesh({"hermes": agent}, rig.server(), up=True)

        def directly(system: str) -> System:
            own = keys()
            env = own["env"] | {"HERMES_HOME": own["home"]}
            return System(rig.worker("caller", system, command=own["command"], env=env, cwd=rig.folder()))

        # The mesh's tools lengthen every request to the model, and the direct call has none.
        mesh = through_mesh(tools=False)
        systems = {
            "mesh": mesh,
            "direct": directly("hermes_acp"),
            "mesh, with tools": through_mesh(tools=True),
        }
        warm, warm_rows = _converse(systems, model, options.rounds or 60, session=0)
        systems = {"mesh": mesh, "hermes chat": directly("hermes_chat")}
        cold, cold_rows = _converse(systems, model, options.rounds or 3, session=1)
    return Outcome(
        figures={
            "a warm Hermes turn, against a direct call": ratio(latency, warm, "mesh", "direct"),
            "starting `hermes chat`, against a warm turn": ratio(latency, cold, "hermes chat", "mesh"),
        },
        tables={"A warm turn over ACP": warm_rows, "Against a process for each turn": cold_rows},
        versions={"Hermes": stamp.read_text().strip().rpartition("==")[2]},
    )


def openclaw(options: Options) -> Outcome:
    version = real_openclaw.CURRENT
    if not (real_openclaw.NODE.exists() and (CACHE / f"openclaw-{version}" / "installed").exists()):
        return Outcome(notes=["Not run, since OpenClaw is not installed."])
    with ScriptedModel(lambda request: TEXT) as model, Rig(options) as rig:
        gateway = rig.enter_context(real_openclaw.Gateway(rig.folder(), model.url))
        keys = {"url": gateway.url, "token": gateway.token}
        systems = {
            "mesh": rig.mesh({"claw": {"type": "openclaw"} | keys}, rig.server(), up=True),
            "direct": System(rig.worker("caller", "openclaw", **keys)),
        }
        samples, rows = _converse(systems, model, options.rounds or 50, session=0)
    return Outcome(
        figures={"a warm OpenClaw turn, against a direct call": ratio(latency, samples, "mesh", "direct")},
        tables={"A warm turn": rows},
        versions={"OpenClaw": version},
    )


def _converse(
    systems: Mapping[str, System], model: ScriptedModel, rounds: int, *, session: int
) -> tuple[dict[str, list[Sample]], list[Row]]:
    """One turn a round, so that the sessions grow in step. What the model receives shows that they do."""
    received: dict[str, Row] = {}

    def take(name: str) -> Sample:
        time.sleep(_PAUSE)
        model.requests.clear()
        sample = systems[name].run(lanes=1, turns=1, first_session=session)
        last = model.requests[-1]
        received[name] = {"turns in the last prompt": len(last.user_texts), "tools": len(last.tool_names)}
        return sample

    interleave(systems, take, _WARM_TURNS)
    samples = interleave(systems, take, rounds)
    if len({row["turns in the last prompt"] for row in received.values()}) > 1:
        raise RuntimeError(f"The sessions differ in length, so their turns can't be compared: {received}")
    return samples, [{"system": name} | _columns(taken) | received[name] for name, taken in samples.items()]


def _columns(samples: list[Sample]) -> Row:
    times = [1e3 * sample.median for sample in samples]
    columns = {"turns": len(times), "median ms": 1e3 * latency(samples)}
    return columns | {"fastest": min(times), "slowest": max(times)} | cpu_columns(samples)
