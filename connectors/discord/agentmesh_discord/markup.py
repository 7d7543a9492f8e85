"""Text in Discord's own Markdown, where only what was formatting becomes formatting."""

from __future__ import annotations

import re
from urllib.parse import quote

from agentmesh.kit.styled import Room, Span, Styled, split, utf16_length

MAX_LENGTH = 2000

# Discord links a bare address as it stands, backslashes included.
_MARKUP = re.compile(
    r"(?P<url>https?://[^\s<]+)|[\\*_~`|<\[]|@(?=everyone|here)|:(?<!\d:)(?=[\w+-]{1,40}:)"
    r"|^(?P<indent> *)(?P<line>[>#]|-#)",
    re.MULTILINE,
)
_MARKS = {"bold": "**", "italic": "*", "strikethrough": "~~"}
_SHORT_PIECE = 100


def escape(text: str) -> str:
    return _MARKUP.sub(
        lambda found: found["url"] or f"{found['indent'] or ''}\\{found['line'] or found[0]}", text
    )


def unmarked(content: str) -> str:
    """The words of a message that one of our bots posted, near enough to find its label and its question."""
    return re.sub(r"\\([\W_])|\*\*", r"\1", content)


#: It leaves a little for the marks of spans. ``fitted`` deals with a piece that has more.
ROOM = Room(length=MAX_LENGTH - 100, measure=lambda text: utf16_length(escape(text)))


def render(styled: Styled) -> str:
    def mark(span: Span, content: str) -> str:
        raw = styled.text[span.start : span.end]
        # Nothing is escaped in code, so a run of backticks is broken up with a space of no width.
        code = re.sub("`(?=`)", "`\u200b", raw)
        match span.type:
            case "pre":
                language = span.language if re.fullmatch(r"[\w+#.-]{1,30}", span.language) else ""
                return f"```{language}\n{code}\n```"
            case "code":
                return f"`` {code} ``" if "`" in code else f"`{code}`"
            case "blockquote":
                return "\n".join(f"> {line}" for line in content.split("\n"))
            case "link":
                url = quote(span.url, safe="%/:?#@!$&'*+,;=")
                return f"<{url}>" if raw == span.url else f"[{content}]({url})"
        # A mark beside a space would be shown, not obeyed.
        before, words, after = content.partition(content.strip() or content)
        return f"{before}{_MARKS[span.type]}{words}{_MARKS[span.type]}{after}" if words.strip() else content

    return styled.render(mark, escape)


def fitted(piece: Styled, head: Styled, length: int = MAX_LENGTH) -> list[Styled]:
    """The piece, which opens with ``head``, cut further if its marks and links take it past the length."""
    if utf16_length(render(piece)) <= length:
        return [piece]
    body = piece.cut(len(head.text), len(piece.text))
    if len(body.text) <= _SHORT_PIECE:
        return [*split(body.plain(), Room(length=length, measure=ROOM.measure), head)]
    halves = split(body, Room(length=len(body.text) * 2 // 3))
    return [each for half in halves for each in fitted(head + half, head, length)]
