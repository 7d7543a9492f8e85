"""Tells a model's answer from the thinking that it writes into the same text. No I/O."""

from __future__ import annotations

import re

import attrs

_TAGS = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "seed:think", "mm:think")},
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
_OPEN_SENTENCE = re.compile(r"[\w,:：] ?$")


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
    kept, at, thought, began_in_thought = "", 0, False, False
    if starts_thinking and not _opens_with_a_tag(text):
        if end := next((tag for tag in _closers(text, 0) if not _is_spoken_of(tag)), None):
            at, thought, began_in_thought = end.end(), True, True
        elif not whole:
            return Answer("")
    elements: set[str] = set()
    while found := _TAG_OR_CODE.search(text, at):
        kept, at, tag = kept + text[at : found.start()], found.end(), found[0].lower()
        if tag[0] in "`~\n":
            at = _end_of_code(found, whole)
        elif tag not in _CLOSER_OF:
            if tag not in elements and not _is_spoken_of(found):
                # A second closing tag after the answer is only a stray one.
                kept = kept if thought and not text[at:].strip() else ""
                began_in_thought, thought = began_in_thought or not thought, True
                continue
        elif tag in _LEADING_TAGS and kept.strip():
            elements.add(_CLOSER_OF[tag])
        elif (after := _end_of_thought(found, kept, whole)) is not None:
            at, thought = after, True
            continue
        kept += text[found.start() : at]
    kept += text[at:]
    return Answer(kept.strip() if thought else kept, began_in_thought)


def _end_of_thought(opener: re.Match[str], before: str, whole: bool) -> int | None:
    """None if the tag is only a word of the answer."""
    text = opener.string
    if before.strip() and _is_spoken_of(opener):
        return None
    closers = _closers(text, opener.end())
    own = [tag for tag in closers if tag[0].lower() == _CLOSER_OF[opener[0].lower()]]
    if end := next((tag for tag in own if not _is_spoken_of(tag)), None):
        return end.end()
    if whole and closers:
        return (own or closers)[-1].end()
    return None if whole and _OPEN_SENTENCE.search(before[-2:].replace("\n", ".")) else len(text)


def _end_of_code(mark: re.Match[str], whole: bool) -> int:
    text, start = mark.string, mark.end()
    if mark[0][0] == "\n":
        return start
    if _APOSTROPHE.match(text, mark.start()):
        return start
    is_fence = len(mark[0]) >= 3 and bool(_REST_OF_A_FENCE.match(text, start))
    limit = len(text) if is_fence or (line_end := text.find("\n", start)) < 0 else line_end
    if (end := text.find(mark[0], start, limit)) >= 0:
        return end + len(mark[0])
    if is_fence and whole:
        # A block that is never closed is code, unless the thinking that it stood in ends.
        tag = _TAG.search(text, start)
        return start if tag and tag[0].lower() not in _CLOSER_OF else limit
    return limit if limit == len(text) and not whole else start


def _closers(text: str, start: int) -> list[re.Match[str]]:
    return [tag for tag in _TAG.finditer(text, start) if tag[0].lower() not in _CLOSER_OF]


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
