"""hermes-cli against shell scripts: faults that the real Hermes won't produce, and wrappers around it."""

import pytest

import agentmesh
from agentmesh.connector import Attachment
from agentmesh_hermes.cli import HermesCli
from tests.findings import findings_of

pytestmark = pytest.mark.anyio

SESSION = "echo 'session_id: 20260101_000000_abcdef' >&2; "


def wrapper(script):
    return HermesCli(command=["sh", "-c", script, "hermes"])


@pytest.fixture
def ask(nats_url, mesh_name):
    async def ask(connector, text="hi", **options):
        mesh = agentmesh.Mesh(nats=nats_url, name=mesh_name)
        mesh.add("hermes", connector)
        async with mesh:
            return await mesh.ask("hermes", text, peer="ann", timeout=60, **options)

    return ask


@pytest.mark.parametrize(
    ("connector", "cause"),
    [
        (HermesCli(command=["no-such-hermes"]), "'no-such-hermes' was not found"),
        (wrapper("echo garbage"), "really Hermes"),
        (wrapper("yes"), "bytes of output"),
        (wrapper("kill -9 $$"), "signal 9"),
        (wrapper(SESSION + "echo 'Error: cut short' >&2"), "cut short"),
        (
            wrapper("echo 'Hermes is not connected to any AI provider yet.' >&2; exit 1"),
            "no model configured",
        ),
        (wrapper(SESSION + "echo 'Hermes hit repeated errors and stopped this turn.'"), "repeated errors"),
    ],
)
async def test_a_fault_gives_a_notice_that_names_it(ask, connector, cause):
    result = await ask(connector)
    assert (result.status, result.text) == ("failed", "")
    assert cause in result.notices[0].text


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        (r"\r\n  ⏱ Timeout — denying command\r\nDenied.\n", "Denied."),
        (r"\r\n(clarify timed out after 120s — agent will decide)\r\nBlue.\n", "Blue."),
        (r"\r\n┌─ Reasoning ───┐\r\nlet me think\r\nBlue.\n", "Blue."),
        (r"one\r\ntwo\n", "one\r\ntwo"),
        (r"⚠ Careful\nnow\n", "⚠ Careful\nnow"),
    ],
)
async def test_drops_what_hermes_displays_and_nothing_of_the_answer(ask, output, answer):
    assert (await ask(wrapper(f"{SESSION} printf '{output}'"))).text == answer


async def test_a_wrapped_hermes_that_would_approve_by_itself_is_not_run(ask, tmp_path):
    (tmp_path / "config.yaml").write_text("approvals: {single_query_mode: Approve}")
    result = await ask(HermesCli(command=["sh", "-c", f"touch {tmp_path}/ran"], home=tmp_path))
    assert "`approvals.single_query_mode`" in result.notices[0].text
    assert not (tmp_path / "ran").exists()


async def test_a_wrapper_gets_a_short_prompt_as_one_argument(ask):
    result = await ask(wrapper(SESSION + 'for last; do :; done; echo "$last"'), "--help me")
    assert result.text == "--query=[ann] --help me"


async def test_a_wrapper_gets_a_long_prompt_on_standard_input(ask):
    result = await ask(wrapper(SESSION + 'for last; do :; done; echo "$last" $(wc -c)'), "x" * 200_000)
    assert result.text == "--query-file=- 200006"


async def test_a_wrapper_that_refuses_a_long_prompt_gives_the_cure(ask):
    result = await ask(wrapper("echo 'unrecognized arguments' >&2; exit 2"), "x" * 200_000)
    assert "virtual environment" in result.notices[0].text


async def test_images_after_the_first_are_named_in_the_prompt(ask):
    script = SESSION + r"""cat $(echo "$@" | grep -o '/[^ ]*\.png')"""
    images = [Attachment("../a.png", b"one "), Attachment("b c.png", b"two")]
    assert (await ask(wrapper(script), attachments=images)).text == "one two"


@pytest.mark.parametrize(
    ("connector", "cause"),
    [
        (HermesCli(command=["no-such-hermes"]), "was not found"),
        (HermesCli(command=["sh"], home="nowhere"), "no folder nowhere"),
        (wrapper("echo 'No module named yaml' >&2; exit 1"), "No module named yaml"),
    ],
)
async def test_doctor_names_what_is_wrong(tmp_path, connector, cause):
    [finding] = await findings_of(connector, tmp_path)
    assert (finding.level, bool(finding.cure)) == ("error", True)
    assert cause in finding.message
