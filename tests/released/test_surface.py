"""What was released is still there."""

from pathlib import Path

from tests.released.surface import as_text, from_text, surface


def test_nothing_that_was_released_has_gone():
    released = from_text(Path(__file__).with_name("surface.txt").read_text(encoding="utf-8"))
    assert released, "The list is empty."
    gone = released - surface()
    assert not gone, f"These were released, and are gone:\n{as_text(gone)}"
