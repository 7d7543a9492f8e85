"""Turns "the text so far" into chunks. A stream can only append, so what was sent can't be taken back."""

from __future__ import annotations

_FILE_LINE = "MEDIA:"


class Chunks:
    """Each method returns what to append, which may be nothing."""

    def __init__(self) -> None:
        self._has_begun = False
        #: By turn: what was sent of its text since that last started over.
        self._sent: dict[str, str] = {}
        self._ended: set[str] = set()
        #: The turn that wrote the last chunk.
        self._speaker: str | None = None

    def draft(self, turn: str, text: str) -> str:
        """Drafts are best effort: one may be missing, or come after the reply."""
        return "" if turn in self._ended else self._advance(turn, _settled(text))

    def reply(self, turn: str | None, text: str) -> str:
        if turn is None or turn in self._ended:
            return self.aside(text)
        self._ended.add(turn)
        return self._advance(turn, text.strip(), is_reply=True)

    def aside(self, text: str) -> str:
        """Text that continues no draft."""
        if not text.strip():
            return ""
        self._speaker = None
        return self._paragraph(text.strip())

    def _advance(self, turn: str, text: str, *, is_reply: bool = False) -> str:
        sent = self._sent.get(turn, "")
        if sent.startswith(text):
            return ""
        if not text.startswith(sent):
            # A draft that starts over follows a tool call. A reply that differs has had lines edited.
            chunk = self.aside(_after_common_lines(sent, text) if is_reply else text)
        elif turn == self._speaker:
            chunk = text[len(sent) :]
        else:
            chunk = self.aside(text[len(sent) :])
        self._speaker, self._sent[turn] = turn, text
        return chunk

    def _paragraph(self, text: str) -> str:
        gap = "\n\n" if self._has_begun else ""
        self._has_begun = True
        return gap + text


def _settled(draft: str) -> str:
    """The draft up to the first line that names a file, or may come to. The reply won't have that line."""
    lines = draft.split("\n")
    if _FILE_LINE.startswith(lines[-1].lstrip()):
        lines.pop()
    end = next((index for index, line in enumerate(lines) if line.lstrip().startswith(_FILE_LINE)), None)
    return "\n".join(lines[:end]).strip()


def _after_common_lines(sent: str, text: str) -> str:
    old, new = sent.split("\n"), text.split("\n")
    common = 0
    while common < min(len(old), len(new)) and old[common] == new[common]:
        common += 1
    return "\n".join(new[common:]).lstrip("\n")
