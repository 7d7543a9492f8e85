"""Tells an acknowledgement from a request."""

from __future__ import annotations

import re

from agentmesh.routing.handles import CJK
from agentmesh.routing.markup import HOLE

# Nobody thanks at greater length without saying something too.
_LONGEST = 300

_ENGLISH = r"""
    (?:thanks?(?:\ you)?|thx|ty|tysm|tks|cheers)(?:\ (?:a\ (?:lot|ton|bunch|million)|(?:so|very)\ much))?
        (?:\ again)?(?:\ for(?:\ (?!(?:but|please|now|and|then|can|could)\b)[a-z'’]+){1,6})?
  | (?:i\ )?(?:really\ )?appreciated?(?:\ (?:it|that|this|(?:the|your)\ [a-z]+))?
  | (?:good|great|nice|excellent|awesome|amazing|fantastic)\ (?:job|work|one|stuff|catch|find|point|answer)
  | (?:(?:that|this|it)(?:['’]s|\ is|\ was)?\ )?(?:(?:looks|sounds)\ )?(?:(?:very|really|super|so)\ )?
        (?:good|great|perfect|excellent|awesome|amazing|fantastic|wonderful|brilliant|helpful|helps|works|nice|fine)
        (?:\ to\ me)?
  | (?:that['’]s\ |that\ is\ )?(?:exactly|just|all)\ (?:what\ )?(?:i|we)\ (?:needed|wanted|need)
  | got\ (?:it|that)|gotcha|will\ do|well\ done|nicely\ done|all\ (?:set|done|clear|good)
  | makes\ sense|good\ to\ know
  | (?:roger|copy)\ that|roger|no\ (?:problem|worries)|you['’]re\ (?:welcome|the\ best)|my\ pleasure|see\ you
  | o+k+(?:ay)?|kk|alright|noted|received|understood|acknowledged|ack|agreed|confirmed|done
  | cool|lgtm|bye|goodbye
  | many|much|duly|all|both|everyone|team|mate|friend|buddy|too|and|now|oh|ah|wow|(?:ha){2,}|lol|xd|orz
"""
_CHINESE = rf"""
    (?:谢谢|謝謝|多谢|多謝|感谢|感謝)
        (?:[你您]们?的?(?:帮助|帮忙|协助|支持|配合|回复|反馈|解答)|[你您]?的(?:(?![请再])[{CJK}]){{1,4}})?
  | 收到|辛苦|明白|了解|瞭解|知道|知悉|清楚|懂|好的|好嘞|好滴|没问题|沒問題|不客气|不客氣
  | 不错|不錯|完美|厉害|给力|漂亮|搞定
  | [做干幹写]得|麻烦[你您]了|有劳|再次|再见|拜拜
  | 非常|十分|大家|各位|已经|[已很真太超好棒赞讚谢謝我你您们們请]
  | [了啦哦喔噢呀啊哈呢吧嗯哟呦咯喽嘞哒嘿嘻喵啰囉]
"""
_DECORATIONS = rf"""
    :[a-z0-9_+-]{{2,30}}: | \+1\b | <3\b | [0-9]\ufe0f?\u20e3
  | [(（](?:(?![a-z]{{2}}|[0-9{HOLE}\u4e00-\u9fff])[^()（）]){{1,16}}[)）][ノﾉ]?
"""
_COURTESY = re.compile(rf"{_DECORATIONS}|(?<![a-z])(?:{_ENGLISH})(?![a-z])|{_CHINESE}", re.VERBOSE)
# A lone letter is left over from a face such as ":D".
_SUBSTANCE = re.compile(rf"[^\W_]{{2}}|[0-9{HOLE}\u4e00-\u9fff]")


def only_courtesies(words: str) -> bool:
    """Whether this piece of ``markup.prose`` holds nothing but thanks, assent and decoration."""
    return len(words) <= _LONGEST and not _SUBSTANCE.search(_COURTESY.sub(" ", words))
