"""Markdown as text and spans. What can't be shown as formatting is shown as it was written."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

import attrs
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, strikethrough
from markdown_it.token import Token

from agentmesh.kit import _backslashes
from agentmesh.kit.styled import Span, Style, Styled, printable

__all__ = ["parse"]

_STYLES: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_LANGUAGE = re.compile(r"[\w+#.-]{1,32}", re.ASCII)
# One link that a platform dislikes, such as to localhost, can fail the whole message.
_PUBLIC_URL = re.compile(r"https?://([a-z0-9-]+\.)+[a-z]{2,}(:\d{1,4})?([/?#]\S{0,500})?", re.I | re.ASCII)


class _Parser(MarkdownIt):
    """A parser that leaves addresses as they were written."""

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _emphasis(state: StateInline, silent: bool) -> bool:
    """CommonMark wants a space outside a mark that has punctuation inside. East Asian text has no spaces."""
    start, known = state.pos, len(state.delimiters)
    if not (emphasis.tokenize(state, silent) or strikethrough.tokenize(state, silent)):
        return False
    before, after = state.src[start - 1 : start], state.src[state.pos : state.pos + 1]
    is_footnote = state.src[start : state.pos + 1] in ("*(", "*（")
    if state.src[start] != "_" and not is_footnote and _is_east_asian(before + after):
        for delimiter in state.delimiters[known:]:
            delimiter.open, delimiter.close = bool(after.strip()), bool(before.strip())
    return True


def _is_east_asian(text: str) -> bool:
    return any(unicodedata.east_asian_width(character) in "WFH" for character in text)


# The rules that are off would swallow `List<String>`, `&copy=1`, footnotes and the line above a rule.
_PARSER = (
    _Parser("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["reference", "lheading", "entity"])
)
_PARSER.inline.ruler.before("strikethrough", "east_asian_emphasis", _emphasis)


def parse(markdown: str) -> Styled:
    """Loses no word. Lists keep their marks as text, a heading is bold, and a table is fixed-width text."""
    source = _backslashes.hide(printable(markdown))
    lines, tokens = source.split("\n"), _PARSER.parse(source)
    starts = [(at, token.map[0]) for at, token in enumerate(tokens) if token.level == 0 and token.map]
    whole = Styled()
    for (first, top), (last, bottom) in pairwise([*starts, (len(tokens), len(lines))]):
        block, written = _Writer().blocks(tokens[first:last]), "\n".join(lines[top:bottom]).strip("\n")
        # The parser drops some things, such as a table's surplus cells and whatever is nested too deeply.
        if not block.text.strip() or _letters(written) - _letters(_everything_in(block)):
            block = Styled(written)
        whole += Styled("\n\n") + block if whole.text else block
    spans = (attrs.evolve(span, url=_backslashes.restore(span.url)) for span in whole.spans)
    return Styled(_backslashes.restore(whole.text), tuple(spans))


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalnum, text))


def _everything_in(styled: Styled) -> str:
    return styled.text + "".join(span.url + span.language for span in styled.spans)


class _Writer:
    """The text and spans that the parser's tokens have added up to so far."""

    def __init__(self, *, links: bool = True) -> None:
        self._links = links
        self._text = ""
        self._spans: list[Span] = []
        #: The spans that have begun. None stands for markup that makes no span.
        self._open: list[Span | None] = []

    def blocks(self, tokens: Sequence[Token]) -> Styled:
        depth, fresh = 0, True
        stream = iter(tokens)
        for token in stream:
            if token.block and token.nesting >= 0 and token.type != "inline" and not fresh:
                self._text, fresh = self._text + "\n", True
            match token.type:
                case "heading_open" | "blockquote_open":
                    self._begin("bold" if token.type == "heading_open" else "blockquote")
                case "heading_close" | "blockquote_close":
                    self._end()
                case "list_item_open":
                    if self._text and not self._text.endswith("\n"):
                        self._text += "\n"
                    self._text += "  " * depth + (f"{token.info}{token.markup} " if token.info else "• ")
                    depth += 1
                case "list_item_close":
                    depth -= 1
                case "inline":
                    self.inline(token.children or ())
                case "fence" | "code_block":
                    self._code_block(token.content.rstrip("\n"), token.info.strip())
                case "table_open":
                    self._code_block(_table(stream), "")
                case "hr":
                    self._text += "———"
            fresh = fresh and token.type not in ("inline", "fence", "code_block", "table_open", "hr")
        return Styled(self._text, tuple(self._spans))

    def inline(self, tokens: Sequence[Token]) -> str:
        closers: list[str] = []
        for at, token in enumerate(tokens):
            if token.nesting > 0:
                closers.append(self._begin_inline(token, tokens[at + 1].content[:1]))
            elif token.nesting < 0:
                self._end()
                self._text += closers.pop()
            elif token.type == "code_inline":
                self._code(token.content)
            elif token.type == "image":
                closer = self._begin_link(str(token.attrs["src"]), token, empty=not token.content)
                self._text += token.content
                self._end()
                self._text += closer
            else:
                self._text += "\n" if token.type in ("softbreak", "hardbreak") else token.content
        return self._text

    def _begin_inline(self, token: Token, first_letter: str) -> str:
        """Begins a span, and returns the text that follows its end."""
        if token.type == "link_open":
            return self._begin_link(str(token.attrs["href"]), token, empty=token.markup == "autolink")
        # `__init__` and `2*3*4` are not emphasis.
        within_a_word = re.match(r"[A-Za-z0-9]", self._text[-1:]) and not _is_east_asian(first_letter)
        if token.markup == "__" or (token.markup in ("*", "**") and within_a_word):
            self._open.append(None)
            self._text += token.markup
            return token.markup
        self._begin(_STYLES[token.tag])
        return ""

    def _begin_link(self, url: str, token: Token, *, empty: bool) -> str:
        title = f" ({token.attrs['title']})" if "title" in token.attrs else ""
        if self._links and not empty and _PUBLIC_URL.fullmatch(url) and not self._inside("link"):
            self._begin("link", url)
            return title
        self._open.append(None)
        return title if token.markup == "autolink" or not url else f" ({url}){title}"

    def _inside(self, kind: Style) -> bool:
        return any(span and span.type == kind for span in self._open)

    def _begin(self, kind: Style, url: str = "") -> None:
        self._open.append(None if self._inside(kind) else Span(kind, len(self._text), 0, url))

    def _end(self) -> None:
        if span := self._open.pop():
            if span.url and not self._text[span.start :].strip():
                self._text += span.url
            self._keep(span)

    def _keep(self, span: Span) -> None:
        if self._text[span.start :].strip():
            self._spans.append(attrs.evolve(span, end=len(self._text)))

    def _code(self, text: str) -> None:
        """Not every platform allows code within a link or a style: the link wins, and a style steps aside."""
        start = len(self._text)
        if self._inside("link"):
            self._text += text
            return
        for at, span in enumerate(self._open):
            if span and span.type != "blockquote":
                self._keep(span)
                self._open[at] = attrs.evolve(span, start=start + len(text))
        self._text += text
        self._keep(Span("code", start, 0))

    def _code_block(self, text: str, info: str) -> None:
        if info and not (_LANGUAGE.fullmatch(info) and text.strip()):
            self._text, info = f"{self._text}{info}\n", ""
        span = Span("pre", len(self._text), 0, language=info)
        self._text += text
        self._keep(span)


def _table(stream: Iterator[Token]) -> str:
    """Reads up to the end of a table, and lines up its columns for a fixed-width font."""
    rows: list[list[str]] = []
    for token in takewhile(lambda token: token.type != "table_close", stream):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(_Writer(links=False).inline(token.children or ()))
    widths = [min(40, max(map(_width, column))) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    padded = ([cell + " " * (w - _width(cell)) for cell, w in zip(row, widths, strict=True)] for row in rows)
    return "\n".join(" | ".join(row).rstrip() for row in padded)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
