"""A peer's task, gathered from its events."""

from a2a.types import Artifact, Part, StreamResponse, Task, TaskArtifactUpdateEvent

from agentmesh.builtin.a2a.remote_task import RemoteTask


def artifact(id, text):
    return Artifact(artifact_id=id, parts=[Part(text=text)])


def update(id, text, *, append):
    return StreamResponse(artifact_update=TaskArtifactUpdateEvent(artifact=artifact(id, text), append=append))


def test_the_draft_follows_pieces_replacements_and_snapshots():
    remote = RemoteTask()
    for event, draft in [
        (update("a", "one", append=True), "one"),
        (update("b", "two", append=False), "one\n\ntwo"),
        (update("a", " more", append=True), "one more\n\ntwo"),
        (update("a", "", append=False), "two"),
        (StreamResponse(task=Task(artifacts=[artifact("b", "three")])), "three"),
        (update("b", "!", append=True), "three!"),
    ]:
        remote.take(event)
        assert remote.draft == draft
