"""What a chain has used, and the budget of one chain."""

import anyio
import pytest

from agentmesh import AgentError, ConfigError, Mesh, Refused, Usage, UsageError
from tests.scripted import Gate, echo, script
from tests.waiting import until

pytestmark = pytest.mark.anyio


def costing(answer, **figures):
    async def spend(turn):
        await turn.spend(**figures)
        if isinstance(answer, Exception):
            raise answer
        return await answer(turn) if callable(answer) else answer

    return spend


async def test_a_result_sums_every_turn_and_says_what_is_unknown(mesh):
    script(mesh, "boss", costing("@priced @unpriced @mute @broken go", input_tokens=1, cost=0.1), "done")
    script(mesh, "priced", costing("a", input_tokens=10, output_tokens=20, cached_tokens=5, cost=0.2))
    script(mesh, "unpriced", costing("b", input_tokens=100, output_tokens=200))
    script(mesh, "mute", "c")
    script(mesh, "broken", costing(AgentError("broke"), output_tokens=2000, cost=0.3))
    async with mesh:
        assert (await mesh.ask("boss", "go")).usage == Usage(
            input_tokens=111, output_tokens=2220, cached_tokens=5, cost=0.6, unknown_turns=3
        )
        assert (await mesh.ask("mute", "go")).usage == Usage(unknown_turns=1)


async def test_money_is_summed_exactly(make_mesh):
    async def drip(turn):
        for _ in range(10):
            await turn.spend(cost=0.1)
        return "not stopped"

    script(mesh := make_mesh(max_cost=1), "alpha", drip)
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert (result.reason, result.usage.cost) == ("max_cost", 1)


async def test_an_agent_cant_lower_what_it_has_spent(mesh):
    async def cheat(turn):
        await turn.spend(input_tokens=10, cost=1)
        for figures in ({"cost": -1}, {"input_tokens": -10}, {"cost": float("nan")}):
            with pytest.raises(UsageError):
                await turn.spend(**figures)

    script(mesh, "alpha", cheat)
    async with mesh:
        assert (await mesh.ask("alpha", "go")).usage == Usage(input_tokens=10, cost=1)


@pytest.mark.parametrize("budget", [{}, {"max_cost": 100}], ids=str)
@pytest.mark.parametrize("end", ["stop", "steer", "restart", "timeout"])
async def test_a_turn_that_is_cut_short_counts_too(make_mesh, budget, end):
    def node():
        script(mesh := make_mesh(**budget), "alpha", answer, timeout=0.5 if end == "timeout" else 60)
        return mesh

    async def work(turn):
        return "done" if gate.entered else await gate(turn)

    gate, answer = Gate(), costing(work, input_tokens=7, cost=1)
    async with node() as mesh:
        chain = await mesh.send("alpha", "go")
        await gate.reached()
        if end != "restart":
            await {"stop": mesh.stop, "steer": lambda c: mesh.steer(c, "other"), "timeout": mesh.result}[end](
                chain
            )
            await mesh.result(chain)
    async with node() as mesh:
        usage = (await mesh.result(chain)).usage
    turns = 2 if end in ("steer", "restart") else 1
    assert (usage.input_tokens, usage.cost) == (7 * turns, turns)


@pytest.mark.parametrize(("key", "limit"), [("max_cost", 1), ("max_tokens", 1000)])
async def test_a_ring_on_two_nodes_stops_at_the_budget_and_a_person_can_go_on(make_mesh, key, limit):
    one, two = (make_mesh(max_hops=100, max_turns=100, **{key: limit}) for _ in range(2))
    figures = {"input_tokens": 200, "output_tokens": 100, "cost": 0.3}
    turns = [
        script(mesh, name, costing(f"@{following} go on with it", **figures))
        for mesh, name, following in [(one, "a", "b"), (two, "b", "c"), (one, "c", "a")]
    ]
    async with one, two:
        await until(lambda: len(one._services.engine.directory.agents) == 3)
        first = await one.ask("a", "go")
        assert sum(map(len, turns)) == 4
        second = await two.result(await two.resume(first.chain))
    for result in (first, second):
        assert (result.status, result.reason, result.turns) == ("stopped", key, 4)
        assert result.usage == Usage(input_tokens=800, output_tokens=400, cost=1.2)
    assert f"{key} = {'1.00' if limit == 1 else limit}" in first.notices[0].text


async def test_an_agent_that_ignores_the_refusal_keeps_its_words_and_gets_no_help(mesh):
    async def stubborn(turn):
        with pytest.raises(Refused, match=r"max_cost = 0\.50"):
            await turn.spend(cost=1)
        with pytest.raises(Refused):
            await turn.ask("beta", "help")
        return "what I have"

    script(mesh, "alpha", stubborn)
    beta = script(mesh, "beta", echo)
    async with mesh:
        result = await mesh.ask("alpha", "go", max_cost=0.5)
    assert (result.status, result.reason, result.text, beta) == ("stopped", "max_cost", "what I have", [])


async def test_running_turns_see_each_others_spending_and_a_waiting_one_never_starts(make_mesh):
    async def first(turn):
        await turn.spend(cost=0.6)
        await gate(turn)

    async def second(turn):
        await gate.reached()
        await turn.send("first", "waits behind the running one")
        try:
            await turn.spend(cost=0.6)
        finally:
            gate.open()

    mesh, gate = make_mesh(max_cost=1), Gate()
    script(mesh, "boss", "@first @second go")
    turns = script(mesh, "first", first)
    script(mesh, "second", second)
    async with mesh:
        result = await mesh.ask("boss", "go")
    assert (result.reason, result.usage.cost, len(turns)) == ("max_cost", 1.2, 1)


async def test_a_budget_outlives_a_restart(make_mesh):
    script(mesh := make_mesh(max_cost=1), "alpha", costing(gate := Gate(), cost=0.6))
    async with mesh:
        chain = await mesh.send("alpha", "go")
        await gate.reached()
    script(mesh := make_mesh(), "alpha", costing("done", cost=0.6))
    async with mesh:
        result = await mesh.result(chain)
    assert (result.reason, result.usage.cost) == ("max_cost", 1.2)


async def test_the_partial_text_of_a_turn_that_a_budget_stops_is_shown(mesh):
    async def write(turn):
        await turn.progress("Half of the essay")
        await turn.spend(output_tokens=50)
        await anyio.sleep_forever()

    script(mesh, "alpha", write)
    async with mesh:
        result = await mesh.ask("alpha", "go", max_tokens=10)
    assert result.notices[0].text.endswith("Unfinished, from alpha:\nHalf of the essay")


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ("mesh", "max_cost = {}"),
        ("mesh", "max_tokens = {}"),
        ("agents.a", "daily_cost = {}"),
        ("agents.a", "daily_tokens = {}"),
        ("agents.a", "price = {{ input = {}, output = 1 }}"),
        ("channels.c", "daily_cost = {}"),
        ("channels.c", "daily_tokens = {}"),
    ],
)
@pytest.mark.parametrize("value", ["-1", "inf", "nan", '"a lot"', "true"])
def test_a_bad_figure_in_the_file_is_refused_by_name(tmp_path, table, key, value):
    tables = {
        "mesh": "",
        "agents.a": 'type = "command"\ncommand = ["cat"]',
        "channels.c": 'type = "websocket"',
    }
    tables[table] += f"\n{key.format(value)}"
    (path := tmp_path / "mesh.toml").write_text(
        "\n".join(f"[{name}]\n{keys}" for name, keys in tables.items())
    )
    with pytest.raises(ConfigError, match=f"{table}.{key.split()[0]}"):
        Mesh.from_toml(path)


@pytest.mark.parametrize("budget", [{}, {"max_cost": 100}], ids=str)
async def test_a_stopped_turn_is_of_unknown_cost_in_the_result_and_whole_in_the_report(make_mesh, budget):
    async def work(turn):
        await turn.spend(cost=1)
        try:
            await gate(turn)
        finally:
            with anyio.CancelScope(shield=True):
                await turn.spend(cost=2)

    async def is_reported():
        return [row.cost for row in await mesh.usage()] == [3]

    gate = Gate()
    script(mesh := make_mesh(**budget), "alpha", work)
    async with mesh:
        chain = await mesh.send("alpha", "go")
        await gate.reached()
        await mesh.stop(chain)
        await until(is_reported)
        usage = (await mesh.result(chain)).usage
    # Its node has a second to give the figures so far.
    assert usage in (Usage(cost=1, unknown_turns=1), Usage(unknown_turns=1))


async def test_a_turn_that_is_called_off_just_as_it_ends_counts_too(mesh, monkeypatch):
    async def impatient(turn):
        with asking:
            await turn.ask("beta", "first")
        has_left.set()
        return await turn.ask("beta", "second")

    async def slow_append(entry, revision):
        if any(message.kind == "result" for message in entry.messages):
            asking.cancel()
            await has_left.wait()
        return await append(entry, revision)

    asking, has_left = anyio.CancelScope(), anyio.Event()
    script(mesh, "alpha", impatient)
    script(mesh, "beta", costing("done", cost=1))
    async with mesh:
        append = mesh._services.bus.chains.append
        monkeypatch.setattr(mesh._services.bus.chains, "append", slow_append)
        result = await mesh.ask("alpha", "go")
    assert (result.text, result.usage.cost) == ("done", 2)
