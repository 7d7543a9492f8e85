"""Types the sessions of the pages on review loops and long jobs, and compares what the terminal shows."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from agentmesh.config import load_config
from tests.cli.rig import Rig
from tests.cli.terminal import CTRL_D, on_terminal

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "examples/people"
PAGES = ["review-loops", "long-jobs"]
TYPED = re.compile(r"^(?:>|Answer \(Enter for none\):)( .*)$", re.MULTILINE)
HINT = "(working: /steer TEXT, /status, /stop)"


def blocks(page, language):
    text = (CHECKOUT / f"docs/how-to/{page}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def showing(text):
    """Whether a picture ends with this. "…" stands for anything, and a long line may be wrapped anywhere."""
    pattern = ".*".join(re.escape("".join(part.split())) for part in text.split("…"))
    return lambda picture: re.search(f"{pattern}$", "".join(picture.replace(HINT, "").split()))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "people"
    rig = Rig(shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns(".*")))
    with rig.up():
        yield rig


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_terminal_shows_what_the_page_does(example, page):
    sessions = re.split(r"^\$ agentmesh ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    assert len(sessions) >= 4
    for session in sessions:
        command, _, shown = session.partition("\n")
        is_chat = command.startswith("chat")
        with on_terminal(example, *shlex.split(command)) as terminal:
            for typed in TYPED.finditer(shown):
                terminal.see_that(showing(shown[: typed.start(1)]))
                if re.match("> [^/]", typed[0]):
                    terminal.see_that(lambda picture: HINT not in picture)
                terminal.type(f"{typed[1].strip()}\r")
            terminal.see_that(showing(f"{shown}>" if is_chat else shown))
            terminal.type(CTRL_D if is_chat else "")
            assert terminal.exit_code() == (3 if re.search("limit|latest work", shown) and not is_chat else 0)


@pytest.mark.parametrize("page", PAGES)
def test_the_pages_toml_is_valid(tmp_path, page):
    (text,) = blocks(page, "toml")
    shutil.copy(EXAMPLE / "people_agents.py", tmp_path)
    (tmp_path / "mesh.toml").write_text(text)
    assert load_config(tmp_path / "mesh.toml").agents
