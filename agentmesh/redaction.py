"""Keeps known secrets out of logs, events and notices."""

from __future__ import annotations

import logging
import re

# Shorter values would blank out ordinary words.
_SHORTEST_SECRET = 6
_AGENT_TOKEN = re.compile(r"am1\.[\w-]+\.[0-9a-f]+\.[0-9a-f]{40}", re.ASCII)
_SHAPES = re.compile(r"\bam1\.[\w.-]{20,}|(?<=://)[^/\s@]+(?=@)")
_secrets: list[str] = []


def register_secret(value: str) -> None:
    """From now on, ``redact`` hides this value."""
    if len(value) >= _SHORTEST_SECRET and value not in _secrets:
        _secrets.append(value)
        _secrets.sort(key=len, reverse=True)


def redact(text: str) -> str:
    """The text without registered secrets, agent tokens or the credentials in a URL."""
    for secret in _secrets:
        text = text.replace(secret, "***")
    return _SHAPES.sub("***", text) if "am1." in text or "://" in text else text


def without_tokens(text: str) -> str:
    """For text that a model will read. Other secrets stay, since a short one may be an ordinary word."""
    return _AGENT_TOKEN.sub("***", text) if "am1." in text else text


class RedactingFilter(logging.Filter):
    """Rewrites a record, traceback included, so that no handler sees a secret."""

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = redact(record.getMessage()), None
        if record.exc_info:
            record.exc_text = redact(logging.Formatter().formatException(record.exc_info))
            record.exc_info = None
        return True


_FILTER = RedactingFilter()


def get_logger(name: str) -> logging.Logger:
    """A logger that redacts, also in programs that set up their own handlers."""
    logger = logging.getLogger(name)
    logger.addFilter(_FILTER)
    return logger
