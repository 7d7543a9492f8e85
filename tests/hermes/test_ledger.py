"""Costs and subagents in state.db, which the scripted model can't give the real Hermes."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace
from unittest import mock

import pytest

from agentmesh_hermes.database import Database
from agentmesh_hermes.ledger import Ledger

pytestmark = pytest.mark.anyio

TABLES = """
CREATE TABLE sessions (id, parent_session_id);
CREATE TABLE session_model_usage (session_id, model, input_tokens, output_tokens, cache_read_tokens,
    cache_write_tokens, estimated_cost_usd, cost_status);
INSERT INTO sessions VALUES ('ours', NULL), ('child', 'ours'), ('grandchild', 'child'), ('other', NULL);
INSERT INTO session_model_usage VALUES ('ours', 'big', 1000, 100, 10, 1, 0.1, 'estimated');
"""


@pytest.fixture
def database():
    with closing(Database()) as database:
        yield database


async def spent_by(database, home, script):
    spent = []

    async def spend(**figures):
        spent.append(tuple(figures.values()))

    ledger = Ledger(database, home, SimpleNamespace(spend=spend), lambda: "ours")
    await ledger.begin()
    async with ledger.counting():
        run(home, script)
    return spent


def run(home, script):
    with closing(sqlite3.connect(home / "state.db")) as database:
        database.executescript(script)


async def test_a_turn_spends_what_its_family_of_sessions_grows_by(database, tmp_path):
    (home := tmp_path / "a home?#%").mkdir()
    run(home, TABLES)
    rows = """INSERT INTO session_model_usage VALUES
        ('ours', 'big', 50, 5, 20, 30, 0.2, 'estimated'), ('other', 'big', 7, 7, 7, 7, 7, 'estimated'),
        ('child', 'local', 9, 1, 0, 0, 0, 'unknown'), ('grandchild', 'plan', 8, 2, 0, 0, 0, 'included')"""
    assert await spent_by(database, home, rows) == [
        (100, 5, 20, 30, Decimal("0.2"), "big"),
        (9, 1, 0, 0, None, "local"),
        (8, 2, 0, 0, 0, "plan"),
    ]


async def test_totals_that_could_not_be_read_before_the_turn_are_not_charged_to_it(database, tmp_path):
    assert await spent_by(database, tmp_path, TABLES) == []


async def test_a_session_that_has_spent_nothing_is_told_from_an_unknown_one(database, tmp_path):
    run(tmp_path, TABLES)
    assert await Ledger(database, tmp_path, None, lambda: "other").begin()
    assert not await Ledger(database, tmp_path, None, lambda: "unknown").begin()


async def test_the_file_is_opened_once_and_again_when_it_has_been_replaced(database, tmp_path):
    more = "UPDATE session_model_usage SET output_tokens = output_tokens + 3"
    for _ in range(2):
        run(tmp_path, "PRAGMA journal_mode = WAL;" + TABLES)
        with mock.patch("sqlite3.connect", wraps=sqlite3.connect) as connect:
            for _ in range(2):
                assert await spent_by(database, tmp_path, more) == [(0, 3, 0, 0, None, "big")]
        assert sum("uri" in call.kwargs for call in connect.call_args_list) == 1
        for file in tmp_path.glob("state.db*"):
            file.unlink()
