"""What an endpoint's errors mean. Each server has words of its own for them. No I/O."""

from __future__ import annotations

import json
import re
from typing import Any

from agentmesh.builtin.openai.patience import TryLater
from agentmesh.connector import AgentError, Unavailable, redact

KEY_CURE = "Check `api_key`."

_CURES = {401: KEY_CURE, 403: KEY_CURE, 404: "Check `model`, and `base_url`, which usually ends in /v1."}
_TRY_LATER = (429, 503, 529)
#: The server's own fault, or its gateway's. It may pass, or come back with every such request.
_FAULTS = (408, 500, 504, 520, 524)
_TRIES_AFTER_A_FAULT = 2
_OUT_OF_CREDIT = re.compile(r"quota|billing|credit|balance", re.IGNORECASE)
# Some providers call a rate a quota too, or point to their billing page for a higher one.
_PASSING = re.compile(
    r"retry (in|after)|try again|per.?min|rate limit|has been exhausted .e\.g", re.IGNORECASE
)

_ROOM = r"(context[ _](length|window|size|limit)|(model|input|prompt|sequence)[ _](token limit|len(gth)?\b))"
_OVER = r"(exceed|overflow|too (long|large|many)|(longer|greater|larger|more) than)"
_OVERFLOW = re.compile(
    "|".join(
        [
            rf"{_OVER}[^\"]{{0,80}}{_ROOM}|{_ROOM}[^\"]{{0,80}}{_OVER}",
            r"max(imum)? (allowed )?(context|prompt|input) length|configured context size",
            r"(prompt|input|conversation|messages?)( is| are| was)? too (long|large)",
            r"(prompt|input|message) tokens?[^\"]{0,40}exceed|tokens? exceeds? (the )?max",
            r"exceeds? the (available )?context|context overflow|too many (input )?tokens",
            r"token limit exceeded|prompt exceeds max|more than max tokens allowed",
            r"exceeds? max message tokens",
            r"reduce the length of the (messages|prompt|input)|range of input length",
            r"`inputs` (tokens \+|must have less than)",
            r"(prompt|输入|上下文).{0,12}(超长|过长|超过|超出)",
        ]
    ),
    re.IGNORECASE,
)
# No history is short enough for a `max_tokens` that is too much by itself.
_ANSWER_LIMIT = re.compile(r"max_\w{0,11}tokens\W{0,3}[\d)]* ?(is |cannot be )?(exceed|greater|larger)")
_PROMPT = re.compile(r"prompt|input|messages|context_length_exceeded", re.IGNORECASE)
_UNWANTED = re.compile(
    r"extra[ _n]|un(known|recogni[sz]ed|expected|supported)|not (supported|permitted|allowed)", re.IGNORECASE
)


class Overflow(AgentError):
    """The request is more than the model's context holds."""


class Invalid(AgentError):
    """The server won't take the request as it is."""

    def __init__(self, message: str, words: str) -> None:
        super().__init__(message)
        self._words = words

    def names(self, field: str) -> bool:
        return bool(re.search(rf"\b{re.escape(field)}\b", self._words))

    def refuses(self, field: str) -> bool:
        """Whether it names the field as one too many, and not as missing or wrong."""
        return self.names(field) and bool(_UNWANTED.search(self._words))


class Reported(AgentError):
    """An error in the body of a response that began as a success."""

    def __init__(self, body: bytes) -> None:
        super().__init__(f"The model failed: {error_text(body)}")
        self._body = body

    def meaning(self) -> Exception:
        error = _parsed(self._body)
        error = error.get("error", error) if isinstance(error, dict) else error
        code = str(error.get("code")) if isinstance(error, dict) else ""
        # The endpoint itself is up, so a 502 is a fault of what stands behind it.
        status = 500 if code == "502" else int(code) if re.fullmatch("[45][0-9][0-9]", code) else 400
        return failure(status, self._body, text=f"{str(self).rstrip('.')}.")


def failure(status: int, body: bytes, delay: float | None = None, *, text: str = "") -> Exception:
    """The error to raise for a response. ``delay`` is its ``Retry-After``."""
    text, cure = text or answered(status, body), _CURES.get(status, "")
    words = json.dumps(_parsed(body), ensure_ascii=False)
    if _is_overflow(status, words):
        return Overflow(text)
    if status in _FAULTS:
        return TryLater(text, delay, retries=_TRIES_AFTER_A_FAULT)
    if status in _TRY_LATER:
        if not (status == 429 and _is_out_of_credit(words, delay)):
            return TryLater(text, delay)
        cure = "Waiting won't help: check the account's plan and credit."
    elif status == 400 and "tool" in text.lower():
        cure = "For a model without tools, set `tools = false`."
    elif 300 <= status < 400:
        cure = "Set `base_url` to the address that it redirects to."
    text = f"{text} {cure}".strip()
    if status in (400, 422):
        return Invalid(text, words)
    return Unavailable(text) if status == 502 else AgentError(text)


def answered(status: int, body: bytes) -> str:
    return f"The endpoint answered {status}: {error_text(body).rstrip('.') or 'no details'}."


def error_text(body: bytes) -> str:
    """The gist of an error's body, in any of the shapes that servers give it."""
    value = _parsed(body)
    for key in ("error", "message", "detail"):
        if isinstance(value, dict) and value.get(key):
            value = value[key]
    return " ".join(redact(str(value)).split())[:300]


def _parsed(body: bytes) -> Any:
    try:
        # Servers that validate with pydantic quote the request under "input". Those are the user's words.
        value = json.loads(body, object_hook=lambda fields: {k: v for k, v in fields.items() if k != "input"})
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
    return value[0] if isinstance(value, list) and value else value


def _is_overflow(status: int, words: str) -> bool:
    if status == 429:
        # One request that is more than a whole minute's allowance never passes.
        return "request too large" in words.lower()
    if _ANSWER_LIMIT.search(words) and not _PROMPT.search(words):
        return False
    return status == 413 or (status in (400, 422, 500) and bool(_OVERFLOW.search(words)))


def _is_out_of_credit(words: str, delay: float | None) -> bool:
    if "insufficient_quota" in words:
        return True
    return delay is None and bool(_OUT_OF_CREDIT.search(words)) and not _PASSING.search(words)
