import pytest

from agentmesh.builtin.acp.opencode import is_opencode, with_questions


@pytest.mark.parametrize(
    ("permission", "rules"),
    [
        (None, [("*", "ask")]),
        ("allow", [("*", "ask")]),
        ("deny", [("*", "deny")]),
        ({"bash": "deny", "*": "allow"}, [("*", "ask")]),
        ({"*": "deny", "bash": {"ls *": "allow"}}, [("*", "deny"), ("ls *", "allow")]),
        ({"b*": {"*": "allow", "rm *": "deny"}, "edit": "deny"}, [("*", "ask"), ("rm *", "deny")]),
    ],
)
def test_only_what_is_allowed_wholesale_comes_to_ask(permission, rules):
    assert [*with_questions({}, {"permission": permission})["permission"]["bash**"].items()] == rules


def test_an_agents_own_rules_follow_the_shared_ones_and_other_settings_stay():
    owners = {"permission": {"bash": {"rm *": "deny"}}, "agent": {"build": {"permission": {"edit": "allow"}}}}
    settings = with_questions({"model": "m", "agent": {"build": {"steps": 3}}}, owners)
    rules = {"edit": "allow", "edit**": {"*": "ask"}, "bash**": {"*": "ask", "rm *": "deny"}}
    rules["task**"] = "deny"
    assert (settings["model"], settings["agent"]["build"]) == ("m", {"steps": 3, "permission": rules})


def test_opencode_is_known_by_its_command():
    assert is_opencode(["/opt/bin/opencode", "acp", "--print-logs"])
    assert is_opencode(["npx", "-y", "opencode-ai@1.19.5", "acp"])
    assert not is_opencode(["/home/opencode/bin/hermes", "acp", "opencode"])
