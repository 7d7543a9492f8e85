import pytest

from agentmesh.routing.text.silence import spoken, spoken_so_far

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


SENTENCES = [
    *("Nothing new today.", "All good!", "今天没有新消息。", "新着はありません。", "Сегодня ничего нового."),
    *("¿Algo más?", "لا جديد اليوم.", "आज कुछ नया नहीं है।", "วันนี้ไม่มีอะไรใหม่", "Checked ✅", "**Done.**"),
    *("Nothing to report", "One.\n- Two (all of it).", "I will answer tomorrow."),
]


@pytest.mark.parametrize("sentence", SENTENCES)
def test_a_marker_after_a_sentence_is_cut(sentence):
    for marker in [*MARKERS, "**NO_REPLY**", "`NO_REPLY`", "(no_reply)", "NO_REPLY.", "NO_REPLY NO_REPLY"]:
        assert spoken(f"{sentence} {marker}") == sentence


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("今天没有新消息。NO_REPLY", "今天没有新消息。"),
        ("今天没有新消息，NO_REPLY", "今天没有新消息"),
        ("All quiet — NO_REPLY", "All quiet"),
        ("All quiet, NO_REPLY", "All quiet"),
        ("Ничего нового NO_REPLY", "Ничего нового"),
        ("Sin novedades hoy NO_REPLY", "Sin novedades hoy"),
        ("NO_REPLY Nothing new today.", "Nothing new today."),
        ("[SILENT] Nothing new.", "Nothing new."),
        ("Done. NO_REPLY\nSee you.", "Done.\nSee you."),
        ("```\ncode\n```\nDone. NO_REPLY\n", "```\ncode\n```\nDone."),
    ],
)
def test_a_marker_that_is_no_part_of_a_sentence_is_cut(text, said):
    assert spoken(text) == said


@pytest.mark.parametrize(
    "text",
    [
        "To stay quiet, answer NO_REPLY.",
        "If there is nothing new, reply with NO_REPLY",
        "The marker is: NO_REPLY",
        "Use a marker, e.g. NO_REPLY",
        "The agent said nothing but NO_REPLY",
        "There are two. NO_REPLY is one.",
        "NO_REPLY means that there is nothing to say.",
        "没有新消息时请回复 NO_REPLY",
        "Если ничего нет, ответь NO_REPLY",
        "There are two: HEARTBEAT_OK, NO_REPLY",
        "Antworte einfach mit NO_REPLY.",
        "Markers:\n1. NO_REPLY",
        "I wrote twice. No reply.",
        "The phone is on SILENT",
        'It wrote "Done. NO_REPLY"',
        "It wrote `Done. NO_REPLY`",
        "> Done. NO_REPLY",
        "```\nDone. NO_REPLY\n```",
        "return Marker.NO_REPLY",
    ],
)
def test_a_sentence_about_a_marker_stays_whole(text):
    assert spoken(text) == text


SILENT_JSON = [
    '{"status": "NO_REPLY"}',
    '{\n  "action": "heartbeat_ok"\n}\n',
    '```json\n{"status": "NO_REPLY"}\n```',
    '~~~\n{"reply": "[SILENT]", "message": null}\n~~~',
    '`{"response": {"text": "NO_REPLY"}}`',
    '{"no_reply": true}',
    "```text\nNO_REPLY\n```",
]


@pytest.mark.parametrize("text", SILENT_JSON)
def test_json_with_only_a_marker_is_silence_also_in_a_draft(text):
    assert spoken(text) == ""
    assert {spoken_so_far(text[:length]) for length in range(len(text) + 1)} == {""}


@pytest.mark.parametrize(
    "text",
    [
        '{"status": "NO_REPLY", "reason": "Ann is away"}',
        '{"status": "NO_REPLY", "value": 0}',
        '{"status": "late", "status": "NO_REPLY"}',
        '{"ringer": "silent"}',
        '{"no_reply": false}',
        '{"status": ""}',
        "{}",
        '["NO_REPLY", "SILENT"]',
        'It sent {"status": "NO_REPLY"}',
        '```json\n{"status": "NO_REPLY"}\n```\nThat is the format.',
        "{" * 400,
    ],
)
def test_json_that_says_more_is_an_answer(text):
    assert spoken(text) == text


@pytest.mark.parametrize("marker", [*MARKERS, "**no_reply**"])
@pytest.mark.parametrize("sentence", ["Nothing new today. ", "今天没有新消息。"])
def test_no_piece_of_a_marker_after_a_sentence_shows(sentence, marker):
    drafts = {spoken_so_far(sentence + marker[:length]).rstrip() for length in range(len(marker) + 1)}
    assert drafts == {sentence.rstrip()}


def test_a_marker_at_the_end_of_a_long_text_is_cut_unless_it_is_code():
    long = "A line of the report.\n" * 20_000
    assert spoken(f"{long}Done. NO_REPLY") == f"{long}Done."
    assert spoken(f"```\n{long}Done. NO_REPLY").endswith("NO_REPLY")
    assert spoken("NO_REPLY\n" * 50_000) == ""
