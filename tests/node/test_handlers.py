import importlib
import sys

import pytest

from agentmesh.node.handlers import HandlerCode


@pytest.fixture
def folder(tmp_path, monkeypatch):
    files = {
        "t_words.py": "WORD = 'one'",
        "t_speaker.py": "from t_words import WORD",
        "t_bystander.py": "",
        "t_bare/inner.py": "import t_speaker",
        ".venv/t_library.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / ".venv")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for name in ("t_bare.inner", "t_bystander", "t_library"):
        importlib.import_module(name)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("t_")]:
        del sys.modules[name]


def test_a_changed_file_and_its_importers_are_new_modules_and_the_old_ones_stay_whole(folder):
    code, old = HandlerCode(folder), sys.modules["t_speaker"]
    (folder / "t_words.py").write_text("WORD = 'two'")
    (folder / "t_bystander.py").touch()
    (folder / ".venv/t_library.py").write_text("x = 1")
    with code.renewed() as names:
        assert importlib.import_module("t_bare.inner").t_speaker.WORD == "two"
    assert names == {"t_words", "t_speaker", "t_bare"}
    assert old.WORD == "one"
    with code.renewed() as names:
        assert names == set()


def test_an_error_puts_the_modules_back_and_the_change_is_still_due(folder):
    code, old = HandlerCode(folder), sys.modules["t_words"]
    (folder / "t_words.py").write_text("WORD = 'two'")
    with pytest.raises(ZeroDivisionError), code.renewed():
        importlib.import_module("t_speaker")
        raise ZeroDivisionError
    assert sys.modules["t_words"] is old
    with code.renewed() as names:
        assert "t_words" in names


def test_a_module_that_a_turn_imported_later_counts_too(folder):
    code = HandlerCode(folder)
    (folder / "t_late.py").write_text("x = 1")
    importlib.invalidate_caches()
    importlib.import_module("t_late")
    (folder / "t_late.py").write_text("x = 2")
    with code.renewed():
        assert importlib.import_module("t_late").x == 2
