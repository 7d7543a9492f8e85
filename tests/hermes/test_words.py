"""What the connectors make of Hermes's own texts, in 0.19 and after."""

import pytest

from agentmesh.builtin.acp import Answer
from agentmesh.connector import AgentError
from agentmesh_hermes import HermesAcp
from agentmesh_hermes.program import NO_MODEL
from agentmesh_hermes.words import version_findings


def reply_to(text):
    return HermesAcp.dialect.reply(Answer(text=text, narration="", stop_reason="end_turn", has_usage=True))


@pytest.mark.parametrize(
    "text",
    [
        "I apologize, but I encountered repeated errors: boom",
        "Hermes hit repeated errors and stopped this turn so it wouldn't keep retrying.",
        "Hermes hit an internal error while handling the model's reply and stopped this turn.",
        "Hermes was shutting down and stopped this turn.",
    ],
)
def test_a_failure_that_comes_with_usage_is_no_answer_unless_it_is_quoted(text):
    with pytest.raises(AgentError, match="failed"):
        reply_to(text)
    assert reply_to(f"The log says: {text}").endswith(text)


@pytest.mark.parametrize(
    "text",
    [
        "No LLM provider configured.",
        "No inference provider is configured yet",
        "Hermes is not connected to any AI provider yet.",
    ],
)
def test_a_missing_model_is_known_by_each_of_its_texts(text):
    assert HermesAcp.dialect.diagnose(f"Internal error: {text}") == NO_MODEL


@pytest.mark.parametrize(
    ("said", "warnings"), [("0.19.0\n", 0), ("", 0), ("0.21.3\n", 1), ("0.19.0.dev2", 1), ("0.15.2", 1)]
)
def test_only_a_version_that_is_named_and_untested_is_warned_of(said, warnings):
    assert [said.strip() in finding.message for finding in version_findings(said)] == [True] * warnings
