"""Every way to damage one field of an event."""

import logging

from tests.waiting import until

GONE = object()
# The last two pass for an id or a time, in a far future.
VALUES = (GONE, None, -1, 1e300, "", "../\n\ud800", [7], {"a": 7}, "9" * 400, "9" * 19, "9" * 19 + ".0")


def _paths(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *rest) for rest in _paths(value[key]))


def _replaced(whole, path, value):
    copy, (key, *rest) = whole.copy(), path
    if value is GONE and not rest:
        del copy[key]
    else:
        copy[key] = _replaced(whole[key], rest, value) if rest else value
    return copy


def damaged(make):
    """``make`` returns a sound event, each time with new ids so that none is dropped as a repeat."""
    for path in [*_paths(make())]:
        for value in VALUES:
            yield _replaced(make(), path, value)


class Listener:
    """An agent that answers nothing."""

    def __init__(self, mesh, connector, caplog):
        self._words, self._caplog = set(), caplog
        mesh.agent("alpha")(self._take_turn)
        mesh.add("bot", connector, agent="alpha", max_per_minute=10_000)

    async def _take_turn(self, turn):
        self._words.update(turn.text.split())

    def _crashes(self):
        return [each.getMessage() for each in self._caplog.records if each.levelno > logging.WARNING]

    async def hears(self, word):
        """With no crash of the connector on the way."""
        await until(lambda: word in self._words or self._crashes(), 60)
        assert self._crashes() == []
