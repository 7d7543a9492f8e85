"""The log of ``up``: the library's records and the mesh's events, on standard error."""

from __future__ import annotations

import logging
from datetime import UTC, datetime
from functools import lru_cache

import attrs

from agentmesh.cli import output
from agentmesh.events import Event
from agentmesh.redaction import RedactingFilter, get_logger, redact
from agentmesh.spending.tally import Tally

log = get_logger("agentmesh")

_OURS = ("agentmesh", "agentmesh_hermes", "agentmesh_openclaw", "agentmesh_telegram")
_STYLES = {"DEBUG": "dim", "INFO": "green", "WARNING": "yellow"}


class Log(logging.Handler):
    """Scripts wait for the word "ready", so a line that happens to hold it waits for the real one."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self.addFilter(RedactingFilter())
        self._as_json = as_json
        self._held: list[logging.LogRecord] | None = []

    def install(self, level: int) -> None:
        # Other libraries stay quiet even with --verbose: they would log URLs, headers and whole messages.
        logging.basicConfig(handlers=[self], level=max(level, logging.WARNING), force=True)
        logging.captureWarnings(True)
        for name in _OURS:
            logging.getLogger(name).setLevel(level)

    def announce(self, line: str, **fields: object) -> None:
        """Logs the line that scripts wait for."""
        held, self._held = self._held or [], None
        log.info("%s", line, extra={"fields": fields})
        for record in held:
            self.emit(record)

    def release_held(self) -> None:
        held, self._held = self._held or [], None
        for record in held:
            self.emit(record)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._held is not None and "ready" in str(_fields(record)).lower():
                self._held.append(record)
            elif self._as_json:
                output.note(output.as_json(_fields(record)))
            else:
                source = "" if record.name.startswith(_OURS) else f"{record.name}: "
                text = "\n".join(filter(None, [record.getMessage(), record.exc_text]))
                _write_text(record.created, record.levelname, source + text)
        except Exception:
            self.handleError(record)

    def log_event(self, event: Event) -> None:
        """The event hook."""
        level, line = _line(event)
        if not log.isEnabledFor(level):
            return
        if self._as_json or self._held is not None:
            # Not log.log, which would search the stack for its caller at every event.
            log.handle(log.makeRecord(log.name, level, "", 0, line, (), None, extra={"event": event}))
        else:
            # A turn has four such lines, and a record would double the cost of each.
            _write_text(event.time, logging.getLevelName(level), redact(line))


# A platform repeats what it sent last after every crash or lost connection.
_ROUTINE_DROPS = {"not_addressed": logging.DEBUG, "own_message": logging.DEBUG, "duplicate": logging.INFO}
# They tell of a person's own doing, or of a wait, and leave the operator nothing to mend.
_ROUTINE_NOTICES = ("question", "no_answer", "queued", "cancelled")


def _line(event: Event) -> tuple[int, str]:
    chain = f"[{event.chain[:8]}] " if event.chain else ""
    recipient = event.recipient or output.one_line(event.peer, 80) or "asker"
    route = f"{output.one_line(event.sender, 80)} → {recipient}" if event.sender else recipient
    text = f": {output.one_line(event.text)}" if event.text else ""
    reason = f" ({event.reason})" if event.reason else ""
    took = output.span(event.duration or 0)
    match event.type:
        case "turn_started":
            again = f", attempt {event.count}" if (event.count or 1) > 1 else ""
            return logging.INFO, f"{chain}{route} {event.kind}{again}{text}"
        case "turn_ended":
            level = logging.WARNING if event.status in ("failed", "cut_off") else logging.INFO
            return level, f"{chain}{recipient} {event.status}{reason} after {took}{_usage(event)}"
        case "message":
            # A message for an agent is logged when its turn starts, by the node that runs it.
            notice = logging.INFO if event.reason in _ROUTINE_NOTICES else logging.WARNING
            level = {"reply": logging.INFO, "notice": notice}.get(event.kind, logging.DEBUG)
            return level, f"{chain}{route} {event.kind}{reason}{text}"
        case "dropped":
            level = _ROUTINE_DROPS.get(event.reason or "", logging.WARNING)
            return level, f"{chain}dropped{reason} {route}{text}"
        case "chain_ended":
            turns = output.counted(event.count or 0, "turn")
            return logging.INFO, f"{chain}chain {event.status}{reason} after {turns}, {took}"
        case "spent":
            return logging.INFO, f"{chain}{recipient} reported more after its turn{_usage(event)}"
        case "connector":
            # Its supervisor has logged this.
            return logging.DEBUG, f"connector {recipient} {event.status}{text}"


def _usage(event: Event) -> str:
    return f" ({Tally.of(event).usage})" if event.spent else ""


def _fields(record: logging.LogRecord) -> dict[str, object]:
    event = getattr(record, "event", None)
    given = (
        attrs.asdict(event, filter=lambda _, value: value not in (None, "", {}))
        if isinstance(event, Event)
        else {}
    )
    return {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage(),
        **({"exception": record.exc_text} if record.exc_text else {}),
        **({"event": given} if given else {}),
        **getattr(record, "fields", {}),
    }


def _write_text(moment: float, level: str, text: str) -> None:
    output.note(
        (_stamp(int(moment)), "dim"),
        (f"{level.lower():8}", _STYLES.get(level, "bold red")),
        # Indented, so that no text can pose as a line of the log.
        text.replace("\n", "\n    "),
    )


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return f"{datetime.fromtimestamp(second):%Y-%m-%d %H:%M:%S} "
