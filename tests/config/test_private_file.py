import pytest

from agentmesh.config.private_file import write_private, writing_private


def test_a_file_is_private_and_leaves_its_neighbours_alone(tmp_path):
    for name in (".env", ".env.new"):
        (tmp_path / name).write_text("theirs")
        (tmp_path / name).chmod(0o644)
    write_private(tmp_path / ".env", b"ours")
    found = {path.name: (path.read_text(), path.stat().st_mode & 0o777) for path in tmp_path.iterdir()}
    assert found == {".env": ("ours", 0o600), ".env.new": ("theirs", 0o644)}


def test_a_write_that_fails_leaves_the_earlier_file_and_no_draft(tmp_path):
    write_private(tmp_path / "file", b"earlier")
    with pytest.raises(KeyboardInterrupt), writing_private(tmp_path / "file") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]
