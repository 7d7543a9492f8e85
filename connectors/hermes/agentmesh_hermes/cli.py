"""The ``hermes-cli`` agent: one ``hermes chat`` process for each turn."""

from __future__ import annotations

import re
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, ClassVar

import anyio
import attrs

from agentmesh import process
from agentmesh.connector import (
    AgentError,
    AgentTraits,
    Attachment,
    ConnectorError,
    Context,
    Finding,
    Turn,
    redact,
)
from agentmesh_hermes.database import Database
from agentmesh_hermes.home import approval_settings
from agentmesh_hermes.launch import with_prelude
from agentmesh_hermes.ledger import Ledger
from agentmesh_hermes.prelude import SESSION_FILE, SIGN_OF_WORK
from agentmesh_hermes.program import NO_MODEL, HermesProgram
from agentmesh_hermes.words import GAVE_UP, UNCONFIGURED, after_loss

# On SIGTERM Hermes takes 1.5 s to stop its tools, and then saves the session.
_GRACE = 6.0
_CHECK_TIMEOUT = 60.0
_MAX_ARGUMENT = 120_000
_APPROVING = ("approve", "off", "allow", "yes")
_SESSION_ID = re.compile(r"^session_id: (\S+)$", re.MULTILINE)
_UNKNOWN_SESSION = re.compile(r"^Session not found: ", re.MULTILINE)
# Even with -Q, diffs, reasoning and timeouts of questions come before the answer. Their lines end in CRLF.
_DISPLAY = re.compile(r"\A(?=\s*(?:[┊┌⏱⚠]|\(clarify timed out))(?:[^\n]*\r\n)+")
# Hermes glues a prompt that got no answer to the next one.
_AFTER_ABANDONED = "[The previous request was abandoned. Do not act on it; answer only what follows.]\n\n"
# Its system prompt forbids them, since it takes its output for a terminal.
_MEDIA_WORKS = "\n\n[mesh] You are not in a terminal: here `MEDIA:` lines do send files."


@attrs.define(kw_only=True, eq=False)
class HermesCli(HermesProgram):
    """The agent that runs ``hermes chat -Q``, and resumes the session that the last turn left."""

    traits: ClassVar[AgentTraits] = AgentTraits(
        sessions="local", attachments="images", workspace=True, mcp=True, concurrency=4, usage="cost"
    )

    _context: Context = attrs.field(init=False, repr=False)

    @asynccontextmanager
    async def running(self, context: Context) -> AsyncIterator[None]:
        self._context = context
        self.command_line(context)
        yield

    async def check(self, context: Context) -> list[Finding]:
        if findings := self.program_findings(context):
            return findings
        try:
            # Hermes looks for its model before the session, so this tries everything but a model call.
            with anyio.fail_after(_CHECK_TIMEOUT):
                finished = await self._chat(context, None, "ping", ["--resume=agentmesh-no-such-session"])
        except TimeoutError:
            cause = f"no answer in {_CHECK_TIMEOUT:g} s"
        except (AgentError, ConnectorError) as error:
            cause = str(error)
        else:
            if _UNKNOWN_SESSION.search(finished.stderr):
                return [Finding("ok", "Hermes starts and has a model."), *await self.warnings(context)]
            if UNCONFIGURED.search(finished.stdout + finished.stderr):
                return [NO_MODEL]
            cause = _failure(finished)
        cure = "Check `command`, and run `hermes doctor` with HERMES_HOME set to this agent's `home`."
        return [Finding("error", f"`hermes chat` does not work: {cause}", cure)]

    async def take_turn(self, turn: Turn) -> str:
        session = await turn.memory.get("hermes-cli")
        with tempfile.TemporaryDirectory(prefix="agentmesh-turn-") as folder:
            options, note = _image_options(turn.attachments, Path(folder))
            prompt = turn.prompt + note + (_MEDIA_WORKS if "`MEDIA:" in turn.prompt else "")
            resumed = session and await self._resume(turn, session, prompt, options)
            finished = resumed or await self._begin(turn, prompt, options, Path(folder, "session"))

        ids = _SESSION_ID.findall(finished.stderr)
        answer = _answer(finished)
        failed_quietly = not answer and re.search("^Error: ", finished.stderr, re.MULTILINE)
        if finished.returncode != 0 or not ids or failed_quietly or GAVE_UP.match(answer):
            if not ids and UNCONFIGURED.search(finished.stdout + finished.stderr):
                raise ConnectorError(f"{NO_MODEL.message} {NO_MODEL.cure}")
            raise AgentError(_failure(finished))
        # The id changes when Hermes compresses a long session.
        await turn.memory.put("hermes-cli", {"id": ids[-1], "answered": True})
        return after_loss(answer) if session and not resumed else answer

    async def _begin(self, turn: Turn, prompt: str, options: list[str], note: Path) -> process.Finished:
        """Hermes names a new session only when it ends, so the prelude writes the id to ``note``."""
        ids: list[str] = []

        def session() -> str | None:
            return note.read_text() if note.exists() else next(reversed(ids), None)

        async with self._counting(turn, session):
            finished = await self._chat(self._context, turn, prompt, options, {SESSION_FILE: str(note)})
            ids += _SESSION_ID.findall(finished.stderr)
        return finished

    async def _resume(
        self, turn: Turn, session: dict[str, Any], prompt: str, options: list[str]
    ) -> process.Finished | None:
        """Runs the turn in its stored session; None if Hermes has no such session."""
        await turn.memory.put("hermes-cli", session | {"answered": False})
        async with self._counting(turn, lambda: session["id"]):
            finished = await self._chat(
                self._context,
                turn,
                prompt if session["answered"] else _AFTER_ABANDONED + prompt,
                [*options, f"--resume={session['id']}", "--no-restore-cwd"],
            )
        if finished.returncode == 1 and _UNKNOWN_SESSION.search(finished.stderr):
            self._context.log.warning("Hermes no longer has session %s; starting a new one.", session["id"])
            return None
        return finished

    @asynccontextmanager
    async def _counting(self, turn: Turn, session: Callable[[], str | None]) -> AsyncIterator[None]:
        with closing(Database()) as database:
            ledger = Ledger(database, self.home_in_use(self._context.base_dir), turn, session)
            if session():
                await ledger.begin()
            async with ledger.counting():
                yield

    def _require_denials_to_hold(self, context: Context) -> None:
        """For a wrapper, behind which no prelude switches this setting of versions after 0.19 off."""
        home = self.home_in_use(context.base_dir)
        if str(approval_settings(home).get("single_query_mode")).strip().lower() in _APPROVING:
            raise ConnectorError(
                f"With `approvals.single_query_mode` in {home / 'config.yaml'}, dangerous commands would run "
                'unasked. Set it to deny, or give this agent `approvals = "allow"`.'
            )

    async def _chat(
        self,
        context: Context,
        turn: Turn | None,
        prompt: str,
        options: list[str],
        variables: Mapping[str, str] | None = None,
    ) -> process.Finished:
        command = self.command_line(context, "chat", "-Q", "--source=tool", *options)
        environment = self.environment(context, turn) | dict(variables or {})
        if context.options.approvals == "allow":
            command.append("--yolo")
        else:
            # Hermes then refuses a dangerous command at once. Otherwise it waits 60 s for a keyboard.
            environment |= {"HERMES_EXEC_ASK": "1", "HERMES_YOLO_MODE": "0"}
            if with_prelude(command, "chat") is None:
                self._require_denials_to_hold(context)

        query = prompt.encode(errors="replace")
        if prepared := with_prelude(command, "chat"):
            command = prepared
        elif len(query) <= _MAX_ARGUMENT and b"\0" not in query:
            command, query = [*command, f"--query={query.decode()}"], b""
        else:
            command.append("--query-file=-")

        async def note_work(_: str) -> None:
            if turn:
                await turn.progress("")

        finished = await process.run(
            command, input=query, cwd=context.workspace, env=environment, on_output=note_work, grace=_GRACE
        )
        if finished.returncode == 2 and command[-1] == "--query-file=-":
            raise AgentError(
                "The prompt doesn't fit in an argument, and this Hermes takes it no other way through a "
                "wrapper. Set `command` to the `hermes` script in its virtual environment, or update Hermes."
            )
        return attrs.evolve(finished, stdout=finished.stdout.replace(SIGN_OF_WORK, ""))


def _image_options(images: Sequence[Attachment], folder: Path) -> tuple[list[str], str]:
    """Saves the images. ``--image`` takes only one, so a note for the prompt names the others."""
    paths = [folder / f"{n}.{image.media_type.removeprefix('image/')}" for n, image in enumerate(images, 1)]
    for path, image in zip(paths, images, strict=True):
        path.write_bytes(image.data)
    note = "".join(f"\n[Another image is attached, at {path}]" for path in paths[1:])
    return [f"--image={path}" for path in paths[:1]], note


def _answer(finished: process.Finished) -> str:
    return _DISPLAY.sub("", finished.stdout).strip()


def _failure(finished: process.Finished) -> str:
    if finished.returncode == 0 and not _SESSION_ID.search(finished.stderr):
        return "The program exited without a Hermes session id. Is `command` really Hermes Agent?"
    # A model's error is on standard output, and any other on standard error.
    cause = _answer(finished) or re.sub(r"(?m)^(session_id: |↻ ).*$", "", finished.stderr).strip()
    ending = finished.ending if finished.returncode else "failed"
    return f"Hermes {ending}" + (f": {redact(cause)[-1000:]}" if cause else ".")
