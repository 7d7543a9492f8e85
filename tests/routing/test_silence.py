import pytest

from agentmesh.routing.silence import spoken, spoken_so_far

MARKERS = ["NO_REPLY", "NO REPLY", "[SILENT]", "SILENT", "REPLY_SKIP", "ANNOUNCE_SKIP", "HEARTBEAT_OK"]


@pytest.mark.parametrize("text", [None, "", " \n\u200b", "no_reply.", "**NO_REPLY**", "【Silent】", *MARKERS])
def test_a_blank_or_a_marker_is_silence(text):
    assert spoken(text) == ""


@pytest.mark.parametrize("marker", MARKERS)
def test_a_marker_on_its_own_line_is_cut(marker):
    assert spoken(f"Done.\r\n\r\n{marker}\r\n") == "Done."
    assert spoken(f"{marker}\nDone.") == "Done."
    assert spoken(f"One\n{marker}\nTwo") == "One\nTwo"
    assert spoken(f"{marker}\n{marker}") == ""


@pytest.mark.parametrize(
    "text",
    [
        "NO, that is wrong",
        "NO",
        "...",
        "  indented\n",
        "Answer NO_REPLY to say nothing",
        "Silent\nnight",
        "I wrote twice.\nNo reply.",
        "Markers:\n- NO_REPLY",
        "Send:\n```\nNO_REPLY\n```\n",
    ],
)
def test_other_text_is_unchanged(text):
    assert spoken(text) == text


@pytest.mark.parametrize("marker", [*MARKERS, "**no_reply**"])
def test_no_piece_of_a_streamed_marker_shows(marker):
    for length in range(len(marker) + 1):
        assert spoken_so_far(marker[:length]) == ""
        assert spoken_so_far(f"Done.\n{marker[:length]}").rstrip() == "Done."


@pytest.mark.parametrize("text", ["NO,", "NO, that is wrong", "Silently", "One\nNot", "NO_REPLY means"])
def test_streamed_text_shows_once_it_cannot_be_a_marker(text):
    assert spoken_so_far(text) == text
