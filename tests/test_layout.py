"""What import-linter can't hold: small folders, tests beside each, and classes that say what they are."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = [*ROOT.glob("agentmesh/**/*.py"), *ROOT.glob("connectors/**/*.py")]


def test_no_folder_but_the_commands_has_more_than_20_modules():
    sizes = Counter(path.parent.relative_to(ROOT) for path in [*SOURCE, *ROOT.glob("tests/**/*.py")])
    assert [str(folder) for folder, size in sizes.items() if size > 20] == ["agentmesh/cli"]


def test_the_tests_mirror_the_source():
    folders = [path.parent.name for path in ROOT.glob("agentmesh/*/__init__.py")]
    folders += [path.parent.name for path in ROOT.glob("connectors/*/README.md")]
    assert folders and [name for name in folders if not any(ROOT.glob(f"tests/{name}/**/test_*.py"))] == []


def test_each_class_opens_by_saying_what_it_is():
    classes = [
        (f"{path.relative_to(ROOT)}: {node.name}", ast.get_docstring(node))
        for path in SOURCE
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]
    assert classes and [name for name, docstring in classes if not docstring] == []
