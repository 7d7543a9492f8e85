"""The markers with which a model says that it has nothing to say."""

from __future__ import annotations

import re

from agentmesh.routing.markup import split_fences

_MARKERS = ("no_reply", "no reply", "silent", "reply_skip", "announce_skip", "heartbeat_ok")
_PUNCTUATION = r"[\s!-/:-@\[-`{-~\u200b-\u2027\u2060\u3001-\u3011\ufeff！（），．：；？～]"
_ONLY_A_MARKER = re.compile(rf"{_PUNCTUATION}*+(?:{'|'.join(_MARKERS)}){_PUNCTUATION}*+", re.IGNORECASE)
_OPENING = re.compile(rf"{_PUNCTUATION}*+")
# Among other lines, "Silent" and "No reply." are ordinary words, and "- NO_REPLY" is an item of a list.
_MARKER_LINE = re.compile(
    r"^[ \t]*+[*_`\[(]{0,4}(?:(?i:no_reply|reply_skip|announce_skip|heartbeat_ok|(?<=\[)silent(?=\]))"
    r"|NO REPLY|SILENT)[*_`\]).!。]{0,5}[ \t\r]*+(?:\n|\Z)",
    re.MULTILINE,
)
_BLANK = re.compile(r"[\s\u200b-\u200d\u2060\ufeff]*+")
_LONGEST_MARKER = max(map(len, _MARKERS))


def spoken(text: str | None) -> str:
    """What the text says: "" for silence, else the text without any line that is only a marker."""
    if text is None or _BLANK.fullmatch(text) or _ONLY_A_MARKER.fullmatch(text):
        return ""
    if not _MARKER_LINE.search(text):
        return text
    kept = "".join(piece if fenced else _MARKER_LINE.sub("", piece) for piece, fenced in split_fences(text))
    return text if kept == text else kept.lstrip("\r\n").rstrip()


def spoken_so_far(partial: str) -> str:
    """As ``spoken``, for a text still being written: a last line that may become a marker is held back."""
    earlier, _, line = partial.rpartition("\n")
    opening = _OPENING.match(line)
    begun = line[opening.end() if opening else 0 :][: _LONGEST_MARKER + 1].lower()
    if line and any(marker.startswith(begun) for marker in _MARKERS):
        return spoken(earlier).rstrip()
    return spoken(partial)
