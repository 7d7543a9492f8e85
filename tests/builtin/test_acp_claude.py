import json

from agentmesh.builtin.acp.claude import asking_settings


def allow(file, *rules):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"permissions": {"allow": rules}}), encoding="utf-8-sig")


def test_only_what_is_allowed_wholesale_comes_to_ask(tmp_path):
    home, repository = tmp_path / "home", tmp_path / "repository"
    allow(home / ".claude/settings.json", "Bash(*)", "Bash(git diff:*)", "Read", "WebFetch")
    allow(tmp_path / "other/settings.json", "Bash")
    allow(repository / ".claude/settings.local.json", "Write", "Edit(docs/**)")
    allow(repository / "site/.claude/settings.json", "Edit(./**)")
    (repository / ".claude/settings.json").write_text("{")

    def asked(**env):
        return asking_settings({"HOME": str(home), **env}, repository / "site")["permissions"]["ask"]

    assert asked() == ["Bash(*)", "Edit(./**)", "Write"]
    assert asked(CLAUDE_CONFIG_DIR=str(tmp_path / "other")) == ["Bash", "Edit(./**)", "Write"]
