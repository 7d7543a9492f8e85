"""The markers with which a model says that it has nothing to say."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from agentmesh.routing.text.markup import EXCERPT, split_fences, without_fences

_MARKERS = ("no_reply", "no reply", "silent", "reply_skip", "announce_skip", "heartbeat_ok")
_LONGEST_MARKER = max(map(len, _MARKERS))
_PUNCTUATION = r"[\s!-/:-@\[-`{-~\u200b-\u2027\u2060\u3001-\u3011\ufeff！（），．：；？～]"
_ANY_CASE = f"(?i:{'|'.join(_MARKERS)})"
_ONLY_MARKERS = re.compile(rf"{_PUNCTUATION}*+{_ANY_CASE}(?:\s*+{_ANY_CASE})*+{_PUNCTUATION}*+")
_PART_OF_A_MARKER = re.compile("reply|silent|_skip|_ok")
_OPENING = re.compile(rf"{_PUNCTUATION}*+")
_BLANK = re.compile(r"[\s\u200b-\u200d\u2060\ufeff]*+")

# Among other words, "Silent" and "No reply." are ordinary words too.
_UNMISTAKABLE = r"(?i:no_reply|reply_skip|announce_skip|heartbeat_ok|(?<=[\[【])silent(?=[\]】]))"
_OPENERS = r"[*_`\[(<【（]{0,4}"
_CLOSERS = r"[*_`\])>】）]{0,4}"
_MARKER = rf"{_OPENERS}(?:{_UNMISTAKABLE}|NO REPLY|SILENT){_CLOSERS}[.!。]?{_CLOSERS}"
_ENDS_LINE = re.compile(
    rf"(?<![A-Za-z0-9_]){_MARKER}(?: {_MARKER}){{0,3}}[.!]{{0,3}}(?=[ \t\r]*+$)", re.MULTILINE
)
_OPENS_TEXT = re.compile(
    rf"\s*+{_OPENERS}{_UNMISTAKABLE}{_CLOSERS}(?:[.!] ++|。| ++(?=[A-Z](?![A-Z_])))(?=\S)"
)
_BEGUN = re.compile(rf"(?<![A-Za-z0-9_])({_OPENERS})((?i:no )?[A-Za-z_]*+)\Z")

_LOOK_BACK = 200
_SENTENCE_END = re.compile(
    r"(?:[!?…。．！？؟۔।॥።။។։～\u2600-\u27bf\U0001f300-\U0001faff]\ufe0f?[\"'”’»」』)）*_]*\s*"
    r"|(?<!\b[a-z]\.[a-z])(?<!\b[a-z]\. [a-z])(?<!\bvs)(?<!\bej)\.[\"'”’»)*_]*\s+)\Z",
    re.IGNORECASE,
)
# Thai and Lao end a sentence with a mere space.
_PAUSE = re.compile(r"(?:\s-+|[–—,，]|[\u0e00-\u0eff]\s)\s*\Z")
_NO_NEWS = re.compile(
    r"\b(?:nothing|no (?:new|update|change)|nada|s(?:in|em) nov|nichts|keine|rien|nessun|niente|ничего|нет\b)"
    r"|没有|[无無]|ありません|なし|없",
    re.IGNORECASE,
)
_ABOUT_A_MARKER = re.compile(
    r"\b(?:(?:if|when|wenn|si)\b|marker|token|answer|repl|respon|antwort|répon)"
    r"|\b(?:says?|sends?|use|with|is|but|than|or|and)\W*\Z"
    r"|如果|就|回复|回答|返回|输出|发送|标记|[是用]\W*\Z|ตอบ|คือ|ว่า|ใช้|พิมพ์|_reply|_skip|_ok|отве|отправ|[:：=]\s*\Z",
    re.IGNORECASE,
)
# A quotation, or a list whose item is the marker.
_SHOWN = re.compile(r"\s*+(?:>|(?:[-*+•–—]|\d++[.)])\s*+\Z)")

_LONGEST_JSON = 400
_FENCE = re.compile(r"(?:`{3,}|~{3,})[\w-]*\s(.*?)(?:`{3,}|~{3,})?", re.DOTALL)
# Under any other key a marker is data: {"ringer": "silent"}.
_EMPTY_KEYS = frozenset(
    (
        "action",
        "answer",
        "content",
        "data",
        "decision",
        "message",
        "outcome",
        "output",
        "reason",
        "reply",
        "response",
        "result",
        "signal",
        "state",
        "status",
        "text",
        "type",
        "value",
        "状态",
    )
)


def spoken(text: str | None) -> str:
    """What the text says: "" for silence, else the text without its stray markers."""
    if text is None or _BLANK.fullmatch(text):
        return ""
    if not _PART_OF_A_MARKER.search(text.lower()):
        return text
    if _ONLY_MARKERS.fullmatch(text) or _is_wrapped_marker(text):
        return ""
    opening = _OPENS_TEXT.match(text)
    kept, read = [], opening.end() if opening else 0
    for start, end in _stray_markers(text):
        kept.append(text[read:start])
        read = max(read, end)
    return "".join((*kept, text[read:])).lstrip("\r\n").rstrip() if read else text


def spoken_so_far(partial: str) -> str:
    """As ``spoken``, for a text still being written: what may become a marker is held back."""
    if _may_become_wrapped_marker(partial):
        return ""
    earlier, _, line = partial.rpartition("\n")
    opening = _OPENING.match(line)
    begun = line[opening.end() if opening else 0 :][: _LONGEST_MARKER + 1].lower()
    if line and any(marker.startswith(begun) for marker in _MARKERS):
        return spoken(earlier).rstrip()
    last = _BEGUN.search(partial, max(len(partial) - 2 * _LONGEST_MARKER, 0))
    if last and last[0] and any(marker.startswith(last[2].lower()) for marker in _MARKERS):
        completed = spoken(f"{partial[: last.start()]}NO_REPLY")
        if not completed.endswith("NO_REPLY"):
            return completed
    return spoken(partial)


def _stray_markers(text: str) -> Iterator[tuple[int, int]]:
    """What to cut for each marker that has a line to itself, or follows a line's last sentence."""
    for start, end in _unfenced_ends(text):
        for marker in _ENDS_LINE.finditer(text, start, end):
            line = text[max(marker.start() - _LOOK_BACK, 0) : marker.start()].rpartition("\n")[2]
            if not line.strip():
                yield marker.start() - len(line), text.find("\n", marker.end()) + 1 or len(text)
            elif _is_finished(line):
                yield marker.start() - len(line) + len(line.rstrip(" \t\u00a0\u3000,，-–—")), marker.end()


def _unfenced_ends(text: str) -> Iterator[tuple[int, int]]:
    """The spans outside fences. Of a long text, only those of its start and the last one."""
    head = text if len(text) <= 2 * EXCERPT else text[: text.rfind("\n", 0, EXCERPT) + 1]
    start = 0
    for piece, fenced in split_fences(head):
        if not fenced:
            yield start, start + len(piece)
        start += len(piece)
    if len(head) < len(text):
        tail = text[-EXCERPT:].rpartition("```")[2].rpartition("~~~")[2].lstrip("`~ \t\r")
        if _ENDS_LINE.search(tail) and without_fences(text).endswith(tail):
            yield len(text) - len(tail), len(text)


def _is_finished(line: str) -> bool:
    """Whether these words are complete without the marker that follows them."""
    if line.count("`") % 2 or _SHOWN.match(line):
        return False
    if _SENTENCE_END.search(line[-16:]):
        return True
    return bool(_PAUSE.search(line[-16:]) or _NO_NEWS.search(line)) and not _ABOUT_A_MARKER.search(line)


def _unwrapped(text: str) -> str:
    fenced = _FENCE.fullmatch(text := text.strip())
    return fenced[1].strip() if fenced else text.strip("`")


def _is_wrapped_marker(text: str) -> bool:
    """Whether it is a marker in a fence, or JSON that holds a marker and nothing else."""
    if len(text.strip()) > _LONGEST_JSON:
        return False
    inner = _unwrapped(text)
    if not inner.startswith(("{", "[{")):
        return bool(_ONLY_MARKERS.fullmatch(inner))
    try:
        said = list(_contents(json.loads(inner, object_pairs_hook=tuple)))
    except ValueError:
        return False
    return bool(said) and all(map(_ONLY_MARKERS.fullmatch, said))


def _contents(value: object) -> Iterator[str]:
    """All that a JSON value says. Its objects are tuples of pairs, so that a repeated key hides nothing."""
    if isinstance(value, tuple):
        for key, inner in value:
            if key.lower() not in _EMPTY_KEYS:
                yield key
            if not (inner is True and key.lower() in _MARKERS):
                yield from _contents(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _contents(inner)
    elif value not in (None, ""):
        yield str(value)


def _may_become_wrapped_marker(partial: str) -> bool:
    if len(partial) > _LONGEST_JSON or not partial.lstrip().startswith(("{", "[{", "`", "~~~")):
        return False
    known = {*_EMPTY_KEYS, *_MARKERS, "no", "json", "null", "true"}
    *words, last = re.findall(r"\w+", partial.lower()) or [""]
    return known.issuperset(words) and any(word.startswith(last) for word in known)
