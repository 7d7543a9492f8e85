"""Connectors import only what the manual names, and the kit knows no platform and nothing of the runtime."""

import ast
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agentmesh import kit

ROOT = Path(__file__).parents[2]
MODULES = pkgutil.walk_packages(kit.__path__, "agentmesh.kit.")
PARTS = [
    module.name.removeprefix("agentmesh.kit.")
    for module in MODULES
    if not module.ispkg and "._" not in module.name
]
PUBLIC = {
    *(f"agentmesh.{name}" for name in ("connector", "values", "process", "link", "hosts", "builtin.acp")),
    *(f"agentmesh.kit.{part}" for part in PARTS),
}
PAGES = ("reference/python.md", "reference/kit.md", "how-to/write-a-connector.md")
# The python agent is the library's own way to run a function, and no model for a connector.
CONNECTORS = [
    path
    for folder in ("connectors", "examples/connector", "agentmesh/builtin")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if path != ROOT / "agentmesh/builtin/python.py"
]


def named_in(text):
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", prose))))


MANUAL = named_in("\n".join((ROOT / "docs" / page).read_text() for page in PAGES))


def uses(source):
    """The dotted name of all that the source takes from agentmesh, also as a module's attribute."""
    tree, modules = ast.parse(source), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name in PUBLIC:
                    modules[alias.asname or alias.name] = name
                elif name.partition(".")[0] == "agentmesh":
                    yield name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (module := modules.get(ast.unparse(node.value))):
            yield f"{module}.{node.attr}"


def is_documented(dotted):
    module, _, name = dotted.rpartition(".")
    return module in PUBLIC and name in importlib.import_module(module).__all__ and name in MANUAL


def test_connectors_import_only_what_is_documented():
    found = [
        (str(path.relative_to(ROOT)), name)
        for path in CONNECTORS
        for name in uses(path.read_text())
        # The built-in connectors' own modules are in that package.
        if not (name.startswith("agentmesh.builtin.") and path.is_relative_to(ROOT / "agentmesh/builtin"))
    ]
    assert found
    assert [(path, name) for path, name in found if not is_documented(name)] == []


@pytest.mark.parametrize(
    "source",
    [
        "from agentmesh.errors import UsageError",
        "import agentmesh.bus.bus",
        "from agentmesh import routing",
        "from agentmesh.hosts import HOST_TYPES",
        "from agentmesh import values as v\nv._quantity",
        "import agentmesh.kit.http\nagentmesh.kit.http._url",
        "def late():\n    from agentmesh.builtin.acp.pool import Pool",
    ],
)
def test_an_import_that_is_not_documented_is_found(source):
    assert [is_documented(name) for name in uses(source)] == [False]


@pytest.mark.parametrize("part", PARTS)
def test_the_reference_names_all_that_a_part_exports(part):
    page = (ROOT / "docs/reference/kit.md").read_text()
    section = page.partition(f"\n## {part}\n")[2].partition("\n## ")[0]
    module = importlib.import_module(f"agentmesh.kit.{part}")
    own = {name: it for name, it in vars(module).items() if getattr(it, "__module__", "") == module.__name__}
    methods = {
        method
        for name in own.keys() & module.__all__
        if isinstance(own[name], type)
        for method, it in vars(own[name]).items()
        if callable(it) and not method.startswith("_")
    }
    assert {*module.__all__, *methods} - named_in(section) == set()


def test_the_manual_names_all_of_hosts():
    assert set(importlib.import_module("agentmesh.hosts").__all__) <= MANUAL


@pytest.mark.parametrize("part", PARTS)
def test_a_part_knows_no_platform_and_only_what_a_connector_may(part):
    source = (ROOT / f"agentmesh/kit/{part.replace('.', '/')}.py").read_text()
    assert "telegram" not in source.lower()
    assert [
        name for name in uses(source) if not (is_documented(name) or name.startswith("agentmesh.kit."))
    ] == []


def test_the_package_loads_no_part_and_a_part_no_library_of_another():
    code = "import sys, agentmesh.kit; print(*sys.modules); import agentmesh.kit.http; print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    package, with_http = (set(line.split()) for line in ran.stdout.splitlines())
    assert {name for name in package if name.startswith("agentmesh.")} == {"agentmesh.kit"}
    assert not package & {"anyio", "attrs", "httpx"}
    assert not with_http & {"markdown_it", "nats", "starlette", "uvicorn"}
