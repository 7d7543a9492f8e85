"""Turns "the text so far" into chunks. ACP can only append, so what was sent can't be taken back."""

from __future__ import annotations

_FILE_LINE = "MEDIA:"


class Chunks:
    """Each method returns what to append, which may be nothing."""

    def __init__(self) -> None:
        self._has_begun = False
        self._ended: set[str] = set()
        # The turn that wrote the last chunk, and what it has written since it last started over.
        self._turn: str | None = None
        self._sent = ""
        self._whole = ""

    def draft(self, turn: str, text: str) -> str:
        """Drafts are best effort: one may be missing, or come after the reply."""
        return "" if turn in self._ended else self._advance(turn, _settled(text))

    def handover(self, turn: str | None, text: str) -> None:
        """A turn that hands its words on has no reply. If its drafts began them, this is how they end."""
        if turn == self._turn and self._sent and text.strip().startswith(self._sent):
            self._whole = text.strip()

    def reply(self, turn: str | None, text: str) -> str:
        if turn is None or turn in self._ended:
            return self.aside(text)
        self._ended.add(turn)
        return self._advance(turn, text.strip(), is_reply=True)

    def aside(self, text: str) -> str:
        """Text that continues no draft."""
        return self.finish() + self._paragraph(text.strip())

    def finish(self) -> str:
        rest = self._whole[len(self._sent) :] if self._whole.startswith(self._sent) else ""
        self._turn, self._sent, self._whole = None, "", ""
        return rest

    def _advance(self, turn: str, text: str, *, is_reply: bool = False) -> str:
        if not text:
            return ""
        earlier = self.finish() if turn != self._turn else ""
        sent = self._sent
        if text.startswith(sent):
            chunk = text[len(sent) :] if sent else self._paragraph(text)
        elif sent.startswith(text):
            return ""
        else:
            # A draft that starts over follows a tool call. A reply that differs has had lines edited.
            chunk = self._paragraph(_after_common_lines(sent, text) if is_reply else text)
        self._turn, self._sent = turn, text
        if is_reply:
            self._whole = ""
        return earlier + chunk

    def _paragraph(self, text: str) -> str:
        gap = "\n\n" if text and self._has_begun else ""
        self._has_begun |= bool(text)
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
