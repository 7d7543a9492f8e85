import json

import pytest

from agentmesh.kit.markdown import parse
from agentmesh_matrix import Matrix
from agentmesh_matrix.content import as_edited, request_in
from agentmesh_matrix.markup import contents_of

BOT = "@mesh:example.org"


def pill(name, user=BOT):
    return f'<a href="https://matrix.to/#/{user}">{name}</a>'


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ({"body": "R&D Bot: /stop", "formatted_body": f"{pill('R&amp;D Bot')}: /stop"}, "@mesh: /stop"),
        ({"body": "ask Bot", "formatted_body": f"ask {pill('Bot', '%40mesh%3Aexample.org')}"}, "ask @mesh"),
        ({"body": f"[Bot](https://matrix.to/#/{BOT}) hi", "formatted_body": f"{pill('Bot')} hi"}, "@mesh hi"),
        ({"body": f"{BOT} hi", "m.mentions": {"user_ids": [BOT]}}, f"{BOT} hi"),
        ({"body": "Bottle, Bot?", "formatted_body": f"Bottle, {pill('Bot')}?"}, "Bottle, @mesh?"),
        ({"body": "askBot", "formatted_body": f"ask{pill('Bot')}"}, "@mesh askBot"),
        ({"body": "hi", "m.mentions": {"user_ids": [BOT]}}, "@mesh hi"),
        ({"body": "Bob: hi", "formatted_body": f"{pill('Bob', '@bob:example.org')}: hi"}, "Bob: hi"),
        (
            {
                "body": f"> <{BOT}> @beta old\n> words\n\nwhy?",
                "formatted_body": f"<mx-reply>{pill(BOT)} old</mx-reply>why?",
                "m.relates_to": {"m.in_reply_to": {"event_id": "$e"}},
            },
            "why?",
        ),
        ({"body": "!steer left"}, "/steer left"),
        ({"body": "!newsflash"}, "!newsflash"),
        ({"msgtype": "m.image", "body": "@beta.png"}, ""),
        ({"msgtype": "m.image", "body": "look", "filename": "cat.png"}, "look"),
    ],
)
def test_what_clients_send(content, text):
    assert request_in({"msgtype": "m.text"} | content, {BOT}, None) == text


def test_a_reply_to_a_draft_quotes_its_last_version():
    edit = {"content": {"m.new_content": {"body": "whole"}}}
    assert as_edited({"content": {"body": "wh"}, "unsigned": {"m.relations": {"m.replace": edit}}}) == {
        "body": "whole"
    }


@pytest.mark.parametrize(
    ("markdown", "markup"),
    [
        ("*a* ~~b~~ `<c>`", "<em>a</em> <del>b</del> <code>&lt;c&gt;</code>"),
        ("[a](https://example.org/?b&c)", '<a href="https://example.org/?b&amp;c">a</a>'),
        (
            "a\n\n```py\nif b:\n  '<br>'\n```\n\nc",
            "a<pre><code class=\"language-py\">if b:\n  '&lt;br&gt;'</code></pre>c",
        ),
        (
            "# a\n- b\n  - c\n\n> d",
            "<strong>a</strong><br><br>• b<br>&nbsp;&nbsp;• c<blockquote>d</blockquote>",
        ),
    ],
)
def test_markdown_becomes_html(markdown, markup):
    assert [content["formatted_body"] for content in contents_of(parse(markdown))] == [markup]


def test_links_that_outgrow_an_event_are_written_out():
    urls = [f"https://example.org/{number}/{'x' * 480}" for number in range(200)]
    contents = contents_of(parse(" ".join(f"[a]({url})" for url in urls)))
    assert max(len(json.dumps(content)) for content in contents) < 60_000
    assert [word[1:-1] for content in contents for word in content["body"].split() if word != "a"] == urls


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"allow": ["ann"]}, "whole user id"),
        ({"groups": ["#team:example.org"]}, "room's id"),
        ({"token": "Bearer syt_secret"}, "no spaces"),
        ({"base_url": "example.org"}, "https://"),
    ],
)
def test_a_wrong_key_names_its_cause(keys, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        Matrix(**{"base_url": "https://example.org", "token": "syt_secret"} | keys)
    assert "syt_secret" not in str(raised.value)


def test_keys_as_they_are_pasted():
    bot = Matrix(
        base_url="https://example.org/_matrix/client/v3/", token=" syt_secret\n", allow="@ann:example.org"
    )
    assert (bot.base_url, bot.token, bot.allow) == (
        "https://example.org",
        "syt_secret",
        ("@ann:example.org",),
    )
