"""Has a reload import the Python files beside mesh.toml anew, if they have changed."""

from __future__ import annotations

import ast
import hashlib
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from agentmesh.builtin.python import Python
from agentmesh.config.model import Config


class HandlerCode:
    """The modules that were imported from one folder. A package counts as one, under its name.

    They become new modules, and are not reloaded in place, so that a running turn keeps its code.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._digests: dict[str, bytes | None] = {}
        self._note()

    @contextmanager
    def renewed(self) -> Iterator[set[str]]:
        """Forgets what has changed and what imports that, and yields their names. An error undoes it."""
        began, before = time.time(), self._modules()
        digests = {name: _digest(_file(module)) for name, module in before.items()}
        changed = [name for name, module in before.items() if self._has_changed(name, module, digests[name])]
        stale = _with_importers(set(map(_package, changed)), before)
        for name in changed:
            # It is trusted by the file's size and time in seconds, which a quick edit keeps.
            with suppress(OSError, AttributeError, TypeError):
                Path(before[name].__cached__).unlink()
        for name in before:
            if _package(name) in stale:
                del sys.modules[name]
        try:
            yield stale
        except BaseException:
            for name in self._modules().keys() - before.keys():
                del sys.modules[name]
            sys.modules.update(before)
            raise
        self._note()
        # A file may have been saved again meanwhile.
        self._digests |= {name: digest for name, digest in digests.items() if name in self._digests}
        self._noted = began

    def _note(self) -> None:
        self._noted = time.time()
        self._digests = {name: _digest(_file(module)) for name, module in self._modules().items()}

    def _has_changed(self, name: str, module: ModuleType, digest: bytes | None) -> bool:
        if name in self._digests or digest is None:
            return digest != self._digests.get(name)
        # A turn has imported it since.
        return (file := _file(module)) is not None and file.stat().st_ctime >= self._noted - 1

    def _modules(self) -> dict[str, ModuleType]:
        """Not those of a virtual environment in the folder, nor the mesh's own in its checkout."""
        modules = [(name, module) for name, module in list(sys.modules.items()) if module]
        packages = set(map(_package, dict(modules))) - {"agentmesh", "__main__"}
        ours = {name for name, module in modules if name in packages and self._holds(name, module)}
        return {name: module for name, module in modules if _package(name) in ours}

    def _holds(self, package: str, module: ModuleType) -> bool:
        # A package with no __init__.py has only a path.
        places = [*map(Path, getattr(module, "__path__", None) or ()), _file(module)]
        return self._folder / package in places or self._folder / f"{package}.py" in places


def agents_using(packages: set[str], config: Config) -> list[str]:
    return [
        name
        for name, entry in config.agents.items()
        if isinstance(entry.connector, Python)
        and _package(str(entry.connector.handler).partition(":")[0]) in packages
    ]


def _with_importers(packages: set[str], modules: dict[str, ModuleType]) -> set[str]:
    imports = {name: _imports(module) for name, module in modules.items()} if packages else {}
    while more := {_package(name) for name, used in imports.items() if used & packages} - packages:
        packages = packages | more
    return packages


def _imports(module: ModuleType) -> set[str]:
    names: list[str] = []
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes() if (file := _file(module)) else "")):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return set(map(_package, names))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _file(module: ModuleType) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file) if isinstance(file, str) else None


def _digest(file: Path | None) -> bytes | None:
    try:
        return hashlib.sha256(file.read_bytes()).digest() if file else None
    except OSError:
        return None
