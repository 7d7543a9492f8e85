"""The ``hermes-cli`` agent: one ``hermes chat`` process for each turn."""

from __future__ import annotations

import re
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import ClassVar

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
from agentmesh_hermes.launch import with_prelude
from agentmesh_hermes.prelude import SIGN_OF_WORK
from agentmesh_hermes.program import NO_MODEL, HermesProgram

# On SIGTERM Hermes takes 1.5 s to stop its tools, and then saves the session.
_GRACE = 6.0
_CHECK_TIMEOUT = 60.0
_MAX_ARGUMENT = 120_000
_SESSION_ID = re.compile(r"^session_id: (\S+)$", re.MULTILINE)
_UNKNOWN_SESSION = re.compile(r"^Session not found: ", re.MULTILINE)
_UNCONFIGURED = re.compile(r"Hermes isn't configured yet|No (inference|LLM) provider configured")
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
        sessions="local", attachments="images", workspace=True, mcp=True, concurrency=4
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
                return [Finding("ok", "Hermes starts and has a model.")]
            if _UNCONFIGURED.search(finished.stdout):
                return [NO_MODEL]
            cause = _failure(finished)
        cure = "Check `command`, and run `hermes doctor` with HERMES_HOME set to this agent's `home`."
        return [Finding("error", f"`hermes chat` does not work: {cause}", cure)]

    async def take_turn(self, turn: Turn) -> str:
        context = self._context
        with tempfile.TemporaryDirectory(prefix="agentmesh-images-") as folder:
            options, note = _image_options(turn.attachments, Path(folder))
            prompt = turn.prompt + note + (_MEDIA_WORKS if "`MEDIA:" in turn.prompt else "")
            finished = await self._resume(turn, prompt, options)
            finished = finished or await self._chat(context, turn, prompt, options)

        ids = _SESSION_ID.findall(finished.stderr)
        answer = _answer(finished)
        failed_quietly = not answer and re.search("^Error: ", finished.stderr, re.MULTILINE)
        if finished.returncode != 0 or not ids or failed_quietly:
            if not ids and _UNCONFIGURED.search(finished.stdout):
                raise ConnectorError(f"{NO_MODEL.message} {NO_MODEL.cure}")
            raise AgentError(_failure(finished))
        # The id changes when Hermes compresses a long session.
        await turn.memory.put("hermes-cli", {"id": ids[-1], "answered": True})
        return answer

    async def _resume(self, turn: Turn, prompt: str, options: list[str]) -> process.Finished | None:
        """Runs the turn in its stored session; None if there is no such session."""
        session = await turn.memory.get("hermes-cli")
        if session is None:
            return None
        await turn.memory.put("hermes-cli", session | {"answered": False})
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

    async def _chat(
        self, context: Context, turn: Turn | None, prompt: str, options: list[str]
    ) -> process.Finished:
        command = self.command_line(context, "chat", "-Q", "--source=tool", *options)
        environment = self.environment(context, turn)
        if context.options.approvals == "allow":
            command.append("--yolo")
        else:
            # Hermes then refuses a dangerous command at once. Otherwise it waits 60 s for a keyboard.
            environment |= {"HERMES_EXEC_ASK": "1", "HERMES_YOLO_MODE": "0"}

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
    return f"Hermes {finished.ending}" + (f": {redact(cause)[-1000:]}" if cause else ".")
