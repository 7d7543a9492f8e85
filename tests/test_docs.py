"""The manual's links lead somewhere, its snippets run, and its reference leaves nothing out."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import attrs
import pytest

import agentmesh
from agentmesh import link, process, values
from agentmesh.builtin import acp
from agentmesh.config import load_config
from agentmesh.envelope import Envelope

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("connectors/*/*.md")])


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = [
        (to, anchor)
        for to, anchor in links(page)
        if not to.exists() or (anchor and anchor not in anchors(to))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/**/*.md")) <= {to for to, _ in links(ROOT / "README.md")}


@pytest.mark.parametrize("page", ["README.md", "docs/reference/python.md"])
def test_a_library_example_prints_what_it_says(page, tmp_path):
    (code,) = blocks(page, "python")
    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert ran.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def test_the_readmes_mesh_toml_is_valid(tmp_path, monkeypatch):
    (text,) = blocks("README.md", "toml")
    (tmp_path / "mesh.toml").write_text(text)
    monkeypatch.setenv("OPENCLAW_TOKEN", "readme-token")
    monkeypatch.setenv("TELEGRAM_TOKEN", "123456:" + "A" * 35)
    config = load_config(tmp_path / "mesh.toml")
    assert [*config.agents, *config.channels] == ["claw", "hermes", "family"]


def test_every_toml_snippet_parses():
    snippets = [text for page in PAGES for text in blocks(page, "toml")]
    assert snippets and all(map(tomllib.loads, snippets))


def test_the_architecture_page_names_only_files_and_folders_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", prose(ROOT / "docs/topics/architecture.md"))
    places = [ROOT, ROOT / "agentmesh", ROOT / "agentmesh/bus", ROOT / "tests"]
    assert paths and [path for path in paths if not any((place / path).exists() for place in places)] == []


def public(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "python.md",
            [*agentmesh.__all__, *public(agentmesh.Mesh), *public(agentmesh.Turn), *public(agentmesh.Result)],
        ),
        ("python.md", [*values.__all__, *process.__all__, *link.__all__, *acp.__all__]),
        ("subjects.md", [*attrs.fields_dict(Envelope), *attrs.fields_dict(agentmesh.Origin)]),
        ("events.md", [*agentmesh.Reason, *attrs.fields_dict(agentmesh.Event)]),
    ],
    ids=["api", "connector-api", "envelope", "events"],
)
def test_the_reference_names_everything(page, names):
    code = " ".join(re.findall(r"`([^`\n]+)`", prose(ROOT / "docs/reference" / page)))
    assert [name for name in names if not re.search(rf"\b{name}\b", code)] == []
