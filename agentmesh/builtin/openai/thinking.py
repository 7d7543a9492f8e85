"""Tells a model's answer from the thinking that it writes into the same text. No I/O."""

from __future__ import annotations

import re
from bisect import bisect

import attrs

_NAMES = ("think", "thinking", "thought", "seed:think", "mm:think", "longcat_think", "antthinking")
_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in _NAMES},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
#: These are also plain XML that a user may ask for, so they are thinking only before the answer.
_LEADING_TAGS = {
    f"<{name}>": f"</{name}>" for name in ("reasoning", "reason", "thoughts", "reflection", "scratchpad")
}
_CLOSER_OF = _TAGS | _LEADING_TAGS
_ALL = [*_CLOSER_OF, *_CLOSER_OF.values()]
_BEGINNINGS = {tag[:length] for tag in _ALL for length in range(1, len(tag))}
_LONGEST = max(map(len, _ALL))

# Each choice begins with a fixed character, which lets a search skip ordinary text quickly.
_ANY_TAG = "|".join(f"{re.escape(tag[0])}(?ai:{re.escape(tag[1:])})" for tag in _ALL)
_TAG = re.compile(_ANY_TAG)
_TAG_OR_CODE = re.compile(rf"{_ANY_TAG}|``*|~~~~*|\n\n(?: {{4}}|\t).*(?:\n(?: {{4}}|\t).*)*")
_APOSTROPHE = re.compile(r"(?<=[A-Za-z])`[a-z]{1,2} ")
_REST_OF_A_FENCE = re.compile(r"[^`<\n]{0,80}(\n|$)")
_QUOTED = re.compile(r"[`\"'“‘「][`\"'”’」]")
_MID_SENTENCE = re.compile(r"[\w,] ")
_GOES_ON = re.compile(r" [a-z(]|[.,;:)?!]")
_OPEN_SENTENCE = re.compile(r"[\w,:：] ?\Z")
_NOTHING = re.compile(r"\s*")


@attrs.frozen
class Answer:
    """What is left of a text without its thinking."""

    text: str
    #: Whether thinking ended that no tag had begun: the server's template had opened it.
    began_in_thought: bool = False


def without_thinking(text: str, *, whole: bool = True, starts_thinking: bool = False) -> Answer:
    """``whole`` is false for a draft, and for a text that was cut off."""
    if not whole:
        text = _without_half_a_tag(text)
    if not _TAG.search(text):
        return Answer("" if starts_thinking and not whole else text)
    closers = [tag for tag in _TAG.finditer(text) if tag[0].lower() not in _CLOSER_OF]
    at, thought, began_in_thought = 0, False, False
    if starts_thinking and not _opens_with_a_tag(text):
        if end := next((tag for tag in closers if not _is_spoken_of(tag)), None):
            at, thought, began_in_thought = end.end(), True, True
        elif not whole:
            return Answer("")
    kept: list[str] = []
    elements: set[str] = set()
    has_begun = False
    while found := _TAG_OR_CODE.search(text, at):
        kept.append(text[at : found.start()])
        at, tag, has_begun = found.end(), found[0].lower(), has_begun or bool(kept[-1].strip())
        if tag[0] in "`~\n":
            at = _end_of_code(found, whole)
        elif tag not in _CLOSER_OF:
            if tag not in elements and not _is_spoken_of(found):
                # A second closing tag after the answer is only a stray one.
                if not (thought and _NOTHING.fullmatch(text, at)):
                    kept, has_begun = [], False
                began_in_thought, thought = began_in_thought or not thought, True
                continue
        elif tag in _LEADING_TAGS and has_begun:
            elements.add(_CLOSER_OF[tag])
        elif not (has_begun and _is_spoken_of(found)) and (after := _end_of_thought(found, closers, whole)):
            at, thought = after, True
            continue
        kept.append(text[found.start() : at])
        has_begun = True
    answer = "".join(kept) + text[at:]
    return Answer(answer.strip() if thought else answer, began_in_thought)


def _end_of_thought(opener: re.Match[str], closers: list[re.Match[str]], whole: bool) -> int | None:
    """None if the tag is only a word of the answer."""
    text, start, last_own = opener.string, opener.start(), None
    for index in range(bisect(closers, start, key=lambda tag: tag.start()), len(closers)):
        if closers[index][0].lower() == _CLOSER_OF[opener[0].lower()]:
            last_own = closers[index]
            if not _is_spoken_of(last_own):
                return last_own.end()
    if whole and closers and closers[-1].start() > start:
        return (last_own or closers[-1]).end()
    return None if whole and _OPEN_SENTENCE.search(text, max(0, start - 2), start) else len(text)


def _end_of_code(mark: re.Match[str], whole: bool) -> int:
    text, start = mark.string, mark.end()
    if mark[0][0] == "\n" or _APOSTROPHE.match(text, mark.start()):
        return start
    is_fence = len(mark[0]) >= 3 and _REST_OF_A_FENCE.match(text, start)
    end = text.find(mark[0], start)
    if not is_fence and "\n" in text[start : end if end >= 0 else None]:
        return start
    if end >= 0:
        return end + len(mark[0])
    if not whole:
        return len(text)
    # A block that is never closed is code, unless the thinking that it stood in ends.
    tag = is_fence and _TAG.search(text, start)
    return len(text) if tag and tag[0].lower() in _CLOSER_OF else start


def _opens_with_a_tag(text: str) -> bool:
    first = _TAG.match(text.lstrip())
    return first is not None and first[0].lower() in _CLOSER_OF


def _is_spoken_of(tag: re.Match[str]) -> bool:
    """As in 'it writes </think> at the end', or between quotation marks."""
    text = tag.string
    before, after = text[max(0, tag.start() - 2) : tag.start()], text[tag.end() : tag.end() + 2]
    quoted = _QUOTED.fullmatch(before[-1:] + after[:1]) and after != "``"
    return bool(quoted or (_MID_SENTENCE.fullmatch(before) and _GOES_ON.match(after)))


def _without_half_a_tag(text: str) -> str:
    for start in range(max(0, len(text) - _LONGEST), len(text)):
        if text[start:].lower() in _BEGINNINGS:
            return text[:start]
    return text
