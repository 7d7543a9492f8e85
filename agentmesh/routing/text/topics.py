"""Whether two messages are about the same thing, judged by their words alone."""

from __future__ import annotations

import re
from collections.abc import Set
from itertools import islice

from agentmesh.routing.text.markup import CJK, fold

_CHARACTERS_READ = 4000
_MOST_TERMS = 200

_MENTION = re.compile(r"[@＠][a-z0-9_-]+")
_TERM = re.compile(rf"(?P<word>[^\W\d_{CJK}]{{3,40}})|(?=(?P<bigram>[{CJK}]{{2}}))")
_BIGRAM = re.compile(rf"(?=([{CJK}]{{2}}))")
_CJK_FILLER = re.compile(
    "继续|繼續|接着|然后|好的|可以|是的|对的|不是|不对|不行|不要|不用|谢谢|謝謝|多谢|感谢|收到|明白|知道|辛苦|没问题|没错"
    "|为什么|什么|怎么样|怎么|这个|那个|这样|还有|一下|一次|一遍|一点|详细|重试|试试|[请再说吧吗呢啊呀哦嗯哈啦了好]"
)
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """
        about above after again agreed ahead all alright also and another any anything are aren back because
        been before being below between both but can cannot carry come continue cool correct could couldn
        did didn does doesn doing don done down each else even ever every explain few fine for from further
        get give going good got great had hadn has hasn have haven having hello her here hers hey him his
        hmm how http https into isn its just keep know let like longer make many may maybe might more most
        much must need next nice nope nor not now off okay once one only onto other our ours out over own
        perfect please proceed really retry right said same say see shall she shorter should shouldn show
        some something sorry sounds still such sure tell than thank thanks that the their theirs them then
        there these they thing things think this those though through too try under until upon use very want
        was wasn way well were weren what when where whether which while who whom whose why will with
        without won would wouldn wrong www yeah yep yes yet you your yours
        """,
    )
)


def topic_of(text: str) -> frozenset[str]:
    """The words and CJK bigrams that the text begins with. Empty if it is too short to have a topic."""
    head = _MENTION.sub(" ", fold(text[:_CHARACTERS_READ]))
    found = dict.fromkeys(match["word"] or match["bigram"] for match in _TERM.finditer(head))
    terms = frozenset(islice((term for term in found if term not in _STOP_WORDS), _MOST_TERMS))
    if any(map(_is_word, terms)) or len(set(_BIGRAM.findall(_CJK_FILLER.sub(" ", head)))) >= 2:
        return terms
    return frozenset()


def related(a: Set[str], b: Set[str]) -> bool:
    """Whether they share a word or two bigrams. What has no topic can't change it, and is related to all."""
    shared = a & b
    return not a or not b or len(shared) >= 2 or any(map(_is_word, shared))


def _is_word(term: str) -> bool:
    return len(term) > 2
