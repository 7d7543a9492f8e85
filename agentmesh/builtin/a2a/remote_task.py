"""A peer's task, as far as its events have told it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable

from a2a.types import Message, Part, Role, StreamResponse, Task, TaskArtifactUpdateEvent, TaskState

from agentmesh.builtin.a2a import notes
from agentmesh.builtin.a2a.parts import Content
from agentmesh.connector import AgentError, Reason, Refused, Reply

_AT_WORK = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_ENDINGS = {
    TaskState.TASK_STATE_CANCELED: "was cancelled there",
    TaskState.TASK_STATE_REJECTED: "was rejected",
    TaskState.TASK_STATE_AUTH_REQUIRED: "needs a sign-in, which the mesh can't give",
}
_LONGEST_OPTION = 200
_MOST_OPTIONS = 20
_LONGEST_QUESTION = 20_000


class RemoteTask:
    """Gathers events into one ``Task``. A lone message counts as a task that is complete."""

    def __init__(self) -> None:
        self.task = Task()
        #: The question that has just been answered, which the next snapshots may still show.
        self.answered: str | None = None
        #: Each artifact's text. Joining its parts anew for each piece of a stream would take quadratic time.
        self._texts: list[str] = []

    def take(self, event: StreamResponse) -> None:
        task = self.task
        match event.WhichOneof("payload"):
            case "task":
                task.CopyFrom(event.task)
                self._texts = [_text(artifact.parts, "") for artifact in task.artifacts]
            case "message":
                task.context_id = event.message.context_id or task.context_id
                task.status.state = TaskState.TASK_STATE_COMPLETED
                task.status.message.CopyFrom(event.message)
            case "status_update":
                update, self.answered = event.status_update, None
                task.id, task.context_id = update.task_id or task.id, update.context_id or task.context_id
                task.status.CopyFrom(update.status)
            case "artifact_update":
                self._take_artifact(event.artifact_update)

    def _take_artifact(self, update: TaskArtifactUpdateEvent) -> None:
        artifacts, new, text = self.task.artifacts, update.artifact, _text(update.artifact.parts, "")
        at = next((at for at, known in enumerate(artifacts) if known.artifact_id == new.artifact_id), None)
        if at is None:
            artifacts.append(new)
            self._texts.append(text)
        elif update.append:
            artifacts[at].parts.extend(new.parts)
            self._texts[at] += text
        else:
            artifacts[at].CopyFrom(new)
            self._texts[at] = text

    @property
    def asks(self) -> bool:
        return self.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED

    @property
    def is_at_work(self) -> bool:
        return self.task.status.state in _AT_WORK or (self.asks and self.question_id == self.answered)

    @property
    def is_open(self) -> bool:
        return self.task.status.state in (
            *_AT_WORK,
            TaskState.TASK_STATE_INPUT_REQUIRED,
            TaskState.TASK_STATE_AUTH_REQUIRED,
        )

    @property
    def question_id(self) -> str:
        message = self._last_words()
        return message.message_id if message else str(self.task.status.timestamp.ToNanoseconds())

    @property
    def question(self) -> tuple[str, list[str]]:
        """Its words and its options, which only another mesh gives apart."""
        message = self._last_words() or Message()
        noted = notes.read(message)
        text, options = noted.get("question"), noted.get("options")
        if not (isinstance(text, str) and isinstance(options, list)):
            text, options = _text(message.parts, "\n"), []
        fitting = [option for option in options if isinstance(option, str) and len(option) <= _LONGEST_OPTION]
        return text.strip()[:_LONGEST_QUESTION] or "More input is needed.", fitting[:_MOST_OPTIONS]

    @property
    def draft(self) -> str:
        return "\n\n".join(filter(None, self._texts))

    async def reply(self, fetch: Callable[[str], Awaitable[bytes]]) -> Reply:
        """For a task that is complete or asks. Raises the failure of any other."""
        if not (self.asks or self.task.status.state == TaskState.TASK_STATE_COMPLETED):
            raise self._failure()
        content = Content()
        for artifact in self.task.artifacts:
            await content.add(artifact.parts, fetch, between="")
        if (message := self._last_words()) and (self.asks or not content.text):
            await content.add(message.parts, fetch)
        links = [f"{name} was not fetched, since {why}: {url}" for name, url, why in content.missing]
        return Reply("\n\n".join(filter(None, [content.text, *links])), content.files)

    def _last_words(self) -> Message | None:
        task = self.task
        if task.status.HasField("message"):
            return task.status.message
        said = [message for message in task.history if message.role == Role.ROLE_AGENT]
        # Some agents answer in the history alone. What the user has replied to is no answer.
        is_usable = said and (self.asks or (not task.artifacts and task.history[-1].role == Role.ROLE_AGENT))
        return said[-1] if is_usable else None

    def _failure(self) -> AgentError | Refused:
        status = self.task.status
        said = _text(status.message.parts, "\n")
        text = f"Its task {_ENDINGS.get(status.state, 'failed')}" + (f": {said}" if said else ".")
        # The limits that rode with the call are this chain's own.
        if (reason := notes.read(status.message).get("reason")) in (Reason.MAX_HOPS, Reason.MAX_TURNS):
            return Refused(text, reason=reason)
        return AgentError(text)


def _text(parts: Iterable[Part], between: str) -> str:
    return between.join(part.text for part in parts if part.text)
