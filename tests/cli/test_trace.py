import re

import pytest

from agentmesh.control.trace import trace_of
from agentmesh.events import Event
from tests.cli.meshes import with_client
from tests.waiting import until


def ask(mesh, agent, text, **origin):
    """Returns the chain once its last event is stored."""

    async def use(client):
        chain = (await client.ask(agent, text, **origin)).chain

        async def ended():
            return "chain_ended" in [event.type async for event in client.events(chain=chain, follow=False)]

        await until(ended)
        return chain

    return with_client(mesh, use)


def test_the_last_chain_is_a_tree_that_says_why_it_ended(mesh):
    chain = ask(mesh, "rock", "go")
    heading, *lines = re.sub(
        r" *\+\S+ | in [\d.]+m?s|, [\d.]+m?s", "", mesh.run("trace", "last").stdout
    ).splitlines()
    assert chain in heading
    assert lines[:5] == [
        "local → rock request [answered]: go",
        "└ rock → paper task [answered]: @paper your move",
        "  └ paper → scissors task [answered]: @scissors your move",
        "    └ scissors → rock task [answered]: @rock your move",
        "      ├ rock → paper task [dropped, max_hops]: @paper your move",
    ]
    assert lines[5].startswith("      └ mesh → local notice [max_hops]: Stopped at the limit")
    assert lines[6:] == ["stopped (max_hops) after 4 turns"]


def test_text_stays_text_in_mermaid(mesh):
    chain = ask(mesh, "echo", "<b>;\nend %%{init}%% #1;", peer="a;b")
    label = "#60;b#62;#59; end #37;#37;#123;init#125;#37;#37; #35;1#59;"
    assert mesh.run("trace", chain[:10], "--mermaid").stdout.splitlines()[:5] == [
        "sequenceDiagram",
        "    actor p0 as a#59;b",
        "    participant p1 as echo",
        f"    p0->>p1: request, {label}",
        f"    p1-->>p0: reply, {label}",
    ]


@pytest.mark.slow
def test_an_unknown_chain_is_a_usage_error(mesh):
    assert "No recent chain begins with 'xyz'" in mesh.run("trace", "xyz", expect=2).stderr


def event(type, id, parent=None, **fields):
    return Event(
        type=type, time=1, chain="c", id=id, parent=parent, **{"kind": "task", "session": "s"} | fields
    )


def test_branches_come_depth_first_with_the_state_of_their_turns():
    trace = trace_of(
        [
            event("message", "root"),
            event("turn_started", "root", count=1),
            event("message", "left", "root"),
            event("message", "right", "root"),
            event("turn_started", "left", "root", count=1),
            event("message", "leaf", "left"),
            event("turn_ended", "left", "root", status="cut_off"),
            event("turn_started", "left", "root", count=2),
            event("dropped", "leaf", "left", reason="duplicate"),
            event("dropped", "right", kind="", reason="cancelled"),
        ]
    )
    assert (trace.status, trace.turns) == ("open", 2)
    assert [(b.id, b.depth, b.status, b.attempts) for b in trace.branches] == [
        ("root", 0, "running", 1),
        ("left", 1, "running", 2),
        ("leaf", 2, "waiting", 0),
        ("right", 1, "dropped", 0),
    ]


def test_missing_and_circular_parents_lose_no_message():
    trace = trace_of(
        [event("message", "a", "b"), event("message", "b", "a"), event("turn_started", "c", "gone")]
    )
    assert [(b.id, b.depth) for b in trace.branches] == [("a", 0), ("b", 1), ("c", 0)]


def test_a_chain_may_be_deeper_than_the_stack():
    trace = trace_of(event("message", str(number), str(number - 1)) for number in range(5000))
    assert trace.branches[-1].depth == 4999
