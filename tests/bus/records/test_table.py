import attrs
import pytest

pytestmark = pytest.mark.anyio


@attrs.frozen
class Words:
    words: tuple[str, ...] = ()


def adding(word):
    async def added(record):
        words = record.words if record else ()
        return None if word in words else Words((*words, word))

    return added


@pytest.fixture
async def tables(mesh):
    """One table, as a process that remembers its writes has it and as another does."""
    async with mesh:
        bus = mesh._services.bus
        yield bus.busy("words", Words), bus.expiring("words", Words)


async def test_a_busy_table_loses_no_write_of_another(tables):
    ours, theirs = tables
    for table, word in ((ours, "a"), (theirs, "b"), (ours, "c")):
        await table.change("key", adding(word))
    assert await theirs.get("key") == Words(("a", "b", "c"))


@pytest.mark.parametrize("word", ["a", "b"])
async def test_a_busy_table_decides_nothing_by_a_record_that_is_gone(tables, word):
    ours, theirs = tables
    await ours.change("key", adding("a"))
    await theirs.delete("key")
    assert await ours.change("key", adding(word)) == await theirs.get("key") == Words((word,))
