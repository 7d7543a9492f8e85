"""What was released is still there."""

from pathlib import Path

from tests.released.surface import as_text, from_text, surface


def test_nothing_that_was_released_has_gone():
    lists = Path(__file__).parent.glob("surface-*.txt")
    released = from_text("".join(path.read_text(encoding="utf-8") for path in lists))
    assert released, "The list is empty."
    gone = released - surface()
    assert not gone, f"These were released, and are gone:\n{as_text(gone)}"
