"""``output=``: a reply as a value of a given type."""

import dataclasses
import datetime
import enum
import json
import re
from typing import Literal, TypedDict

import attrs
import pydantic
import pytest

from agentmesh import AgentError, Attachment, UsageError
from agentmesh.output import Misfit, Shape
from tests.scripted import echo, script
from tests.spending.test_budgets import costing

pytestmark = pytest.mark.anyio


@dataclasses.dataclass
class Plain:
    name: str
    count: int = 0


@attrs.define
class Attributed:
    name: str
    count: int = attrs.field(default=0, validator=attrs.validators.ge(0))


class Modelled(pydantic.BaseModel):
    name: str
    count: int = pydantic.Field(default=0, ge=0)


@pydantic.dataclasses.dataclass
class Checked:
    name: str
    count: int = pydantic.Field(default=0, ge=0)


class Typed(TypedDict):
    name: str
    count: int


class Colour(enum.Enum):
    RED = "red"


class Nested(pydantic.BaseModel, strict=True):
    inner: list[Modelled]
    day: datetime.date


@attrs.define
class Mixed:
    plain: Plain
    modelled: Modelled | None
    colour: Colour
    size: Literal["s", "m"]


FITS = '{"name": "@beta 春", "count": 2}'


@pytest.mark.parametrize("cls", [Plain, Attributed, Modelled, Checked, Typed])
@pytest.mark.parametrize("wording", ["{}", "```json\n{}\n```"])
async def test_each_kind_of_class_comes_back_parsed_and_wakes_nobody(mesh, cls, wording):
    turns = script(mesh, "alpha", wording.format(FITS))
    beta = script(mesh, "beta", echo)
    async with mesh:
        result = await mesh.ask("alpha", "count them", output=cls)
    assert (result.status, result.output, beta) == ("completed", cls(name="@beta 春", count=2), [])
    assert turns[0].text.startswith("count them\n") and '"count"' in turns[0].prompt
    assert "output" not in json.loads(json.dumps(result.to_json()))


@pytest.mark.parametrize(
    "reply",
    [
        f"Sure! {FITS} Anything else?",
        f"See [1] and {{this}}: {FITS}",
        f'For example:\n```json\n{{"name": "x"}}\n```\nSo:\r\n```JSON\r\n{FITS}\r\n```',
        f"```\n{FITS}\n```\n```sh\nls\n```",
        f"```json\n{FITS}",
    ],
)
def test_the_value_is_found_among_words(reply):
    assert Shape(Plain).parse(reply) == Plain("@beta 春", 2)


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (list[Plain], '[{"name": "a"}]', [Plain("a")]),
        (Nested | Modelled, 'It is {"name": "a"}', Modelled(name="a")),
        (list[Nested | Modelled | str], '[{"name": "a"}, "b"]', [Modelled(name="a"), "b"]),
        (bool, "false", False),
        (int | None, "```json\nnull\n```", None),
        (Nested, '{"inner": [], "day": "2026-01-02"}', Nested(inner=[], day=datetime.date(2026, 1, 2))),
        (
            Mixed,
            '{"plain": {"name": "a"}, "modelled": {"name": "b"}, "colour": "red", "size": "s"}',
            Mixed(Plain("a"), Modelled(name="b"), Colour.RED, "s"),
        ),
    ],
)
def test_types_nest_and_mix(output, reply, value):
    assert Shape(output).parse(reply) == value


@pytest.mark.parametrize(
    ("output", "reply", "cause"),
    [
        (Plain, '{"name": 1}', r"got `int` - at `\$.name`"),
        (Plain, '{"count": 1}', "missing required field `name`"),
        (Attributed, '{"name": "a", "count": -1}', "must be >= 0"),
        (Modelled, '{"name": "a", "count": -1}', "greater than or equal to 0"),
        (Plain, '{"items": [{"name": "part of a value that was cut off"}, ', "no valid JSON|missing"),
        (list[Checked], '[{"name": "a", "count": -1}]', "greater than or equal to 0"),
        (Checked, "No.", "no valid JSON"),
        (Plain, "", "no valid JSON"),
        (list, "[" * 100_000, "no valid JSON"),
    ],
    ids=range(9),
)
def test_a_misfit_says_why(output, reply, cause):
    with pytest.raises(Misfit, match=cause):
        Shape(output).parse(reply)


@pytest.mark.parametrize("output", [Nested, list[Nested], tuple[Attributed, Nested]], ids=range(3))
def test_the_schema_defines_what_it_refers_to(output):
    text = Shape(output).request("").split("```")[1].removeprefix("json")
    assert "Modelled" in (named := set(re.findall(r'"#/\$defs/(\w+)"', text)))
    assert named <= set(json.loads(text)["$defs"])


async def test_a_reply_that_doesnt_fit_is_sent_back_once_with_the_error(mesh):
    turns = script(mesh, "alpha", costing('{"name": 1}', cost=0.1), costing(FITS, cost=0.2))
    async with mesh:
        keywords = {"output": Plain, "id": 7, "attachments": [Attachment("a.txt", b"a")]}
        result = await mesh.ask("alpha", "count them", **keywords)
        assert await mesh.ask("alpha", "count them", **keywords) == result
    assert (result.output.count, result.turns, result.usage.cost, len(turns)) == (2, 2, 0.3, 2)
    assert all(part in turns[1].text for part in ("count them", '> {"name": 1}', "$.name"))
    assert turns[1].attachments and turns[0].session_key == turns[1].session_key


@pytest.mark.parametrize(
    ("limits", "reason", "turns"),
    [({}, "bad_output", 2), ({"max_turns": 1}, "bad_output", 1), ({"max_cost": 0.15}, "max_cost", 2)],
)
async def test_a_second_misfit_fails_and_the_two_tries_share_the_limits(mesh, limits, reason, turns):
    taken = script(mesh, "alpha", costing("no", cost=0.1))
    async with mesh:
        result = await mesh.ask("alpha", "go", output=Plain, **limits)
    assert (result.reason, result.notices[-1].reason, result.output, len(taken)) == (
        reason,
        reason,
        None,
        turns,
    )


async def test_a_failed_chain_is_not_tried_again(mesh):
    turns = script(mesh, "alpha", AgentError("broke"))
    async with mesh:
        result = await mesh.ask("alpha", "go", output=Plain)
    assert (result.reason, len(turns)) == ("agent_error", 1)


async def test_a_turn_asks_for_a_type_within_its_chain(mesh):
    async def asker(turn):
        answer = await turn.ask("beta", "go", output=Plain)
        with pytest.raises(AgentError, match="beta's reply is not of the type") as raised:
            await turn.ask("beta", "go", output=list[int])
        by_client = await mesh.ask("beta", "go", output=Plain)
        return f"{answer.output.count} {answer == FITS} {raised.value.reason} {by_client.output.count}"

    script(mesh, "alpha", asker)
    script(mesh, "beta", "no", FITS)
    async with mesh:
        result = await mesh.ask("alpha", "go")
    assert (result.text, result.turns) == ("2 True bad_output 2", 6)


@pytest.mark.parametrize("output", [type("Opaque", (), {}), Plain("an instance"), "Plain", 3], ids=range(4))
async def test_a_type_that_json_cant_hold_is_refused_before_anything_is_sent(mesh, output):
    turns = script(mesh, "alpha", echo)
    async with mesh:
        with pytest.raises(UsageError, match="not a type that JSON can hold"):
            await mesh.ask("alpha", "go", output=output)
    assert not turns
