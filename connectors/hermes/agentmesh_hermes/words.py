"""What all three connectors know of Hermes's versions and their texts, and say alike."""

from __future__ import annotations

import re

from agentmesh.connector import Finding

TESTED = "0.19.0"

UNCONFIGURED = re.compile(
    r"Hermes isn't configured yet|No (inference|LLM) provider (is )?configured"
    r"|Hermes is not connected to any AI provider"
)
#: The failures that Hermes gives as an answer, as if its model had written them.
GAVE_UP = re.compile(
    r"⚠️ No reply: |I apologize, but I encountered (repeated errors:|an error while processing)"
    # The words of versions after 0.19.
    r"|Hermes (hit repeated errors|hit an internal error while handling the model's reply|was shutting down)"
    r" and stopped this turn"
)


def after_loss(reply: str) -> str:
    return f"(Our earlier conversation could not be restored, so this is a fresh start.)\n\n{reply}".rstrip()


def kind_of(danger: object) -> str | None:
    """What a person's "always" covers: commands with the same danger, such as "recursive delete"."""
    return f"run a command marked as {danger}" if danger and isinstance(danger, str) else None


def version_findings(said: str) -> list[Finding]:
    """A warning, if Hermes has named a version other than the tested one."""
    version = re.search(r"\d+\.\d+\.\d+[\w.+-]{0,40}", said)
    if version is None or version[0] == TESTED:
        return []
    message = f"This is Hermes {version[0]}, and the connector is tested only with {TESTED}."
    return [Finding("warning", message, f"If something fails, see whether it does with {TESTED} too.")]
