from agentmesh.bus.newest import Newest


def test_the_key_that_was_written_longest_ago_goes():
    newest = Newest(2)
    for key, value in [("a", 1), ("b", 2), ("a", 3), ("c", 4)]:
        newest.keep(key, value)
    assert newest == {"a": 3, "c": 4}
