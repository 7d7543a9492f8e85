"""Scripted agents that record their turns."""

import inspect

import anyio

from tests.waiting import until


def script(mesh, name, *answers, **options):
    """Adds an agent that gives these answers in order, and then the last again. Returns its turns.

    An answer is text, None, an exception to raise, or a function of the turn.
    """
    turns = []

    @mesh.agent(name, **options)
    async def handler(turn):
        turns.append(turn)
        answer = answers[min(len(turns), len(answers)) - 1]
        if isinstance(answer, BaseException):
            raise answer
        answer = answer(turn) if callable(answer) else answer
        return await answer if inspect.isawaitable(answer) else answer

    return turns


def echo(turn):
    return turn.text


class Gate:
    """An answer that holds its turn until the test opens it."""

    def __init__(self, answer="done"):
        self._answer = answer
        self._open = anyio.Event()
        self.entered = 0
        self.cancelled = 0

    async def __call__(self, turn):
        self.entered += 1
        try:
            await self._open.wait()
        except anyio.get_cancelled_exc_class():
            self.cancelled += 1
            raise
        return self._answer

    def open(self):
        self._open.set()

    async def reached(self, count=1):
        await until(lambda: self.entered >= count)


def reasons(result):
    return [notice.reason for notice in result.notices]


async def stored_events(client, type, count=1, **filters):
    async def found():
        events = [e async for e in client.events(since=0, follow=False, **filters) if e.type == type]
        return events if len(events) >= count else None

    return await until(found)


async def gather(*calls):
    results = [None] * len(calls)

    async def run(index, call):
        results[index] = await call

    async with anyio.create_task_group() as tasks:
        for index, call in enumerate(calls):
            tasks.start_soon(run, index, call)
    return results
