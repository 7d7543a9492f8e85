"""Tells an acknowledgement from words that say something."""

from __future__ import annotations

import re

from agentmesh.routing.text.markup import CJK, HOLE, prose

# Nobody thanks at greater length without saying something too.
_LONGEST = 300

_ENGLISH = r"""
    (?:thanks?(?:\ you)?|thx|ty|tysm|tks|cheers)(?:\ (?:a\ (?:lot|ton|bunch|million)|(?:so|very)\ much))?
        (?:\ again)?(?:[,\ ]+for(?:\ (?!(?:but|please|now|and|then|can|could|is|it['’]s)\b)[a-z'’]+){1,6})?
  | (?:i\ )?(?:really\ )?appreciated?(?:\ (?:it|that|this|(?:the|your)\ [a-z]+))?
  | (?:good|great|nice|excellent|awesome|amazing|fantastic|lovely|beautiful)
        \ (?:job|work|one|stuff|catch|find|point|answer)
  | (?:(?:that|this|it)(?:['’]s|\ is|\ was)?\ )?(?:looks|sounds)\ (?:good|great|perfect)(?:\ to\ me)?
  | (?:that['’]s\ |that\ is\ )?(?:exactly|just|all)\ (?:what\ )?(?:i|we)\ (?:needed|wanted|need)
  | got\ (?:it|that)|gotcha|will\ do|well\ done|nicely\ done|all\ (?:set|done)
  | makes\ sense|good\ to\ know|(?:glad|happy)\ (?:to\ help|i\ could\ help|you\ like\ it)
  | (?:i\ )?hope\ (?:that|this|it)\ helps|(?:there|here)\ you\ (?:go|are)|enjoy|love\ it|any\ ?time
  | let\ me\ know\ if\ you\ need\ anything(?:\ else|\ more)?|have\ a\ (?:good|great|nice)\ (?:day|one)
  | (?:roger|copy)\ that|no\ (?:problem|worries)|you(?:['’]re|\ are)\ (?:very\ )?(?:welcome|the\ best)
  | my\ pleasure|see\ you|o+k+(?:ay)?|kk|alright|noted|received|understood|acknowledged|ack|agreed|done
  | great|perfect|awesome|lgtm|bye|goodbye
"""
_OTHER_LANGUAGES = r"""
    (?:muchas\ |mil\ )?gracias|de\ nada|entendido|perfecto|listo|hecho|(?:buen|gran)\ trabajo
  | merci(?:\ beaucoup|\ bien)?|de\ rien|parfait|bien\ reçu|(?:bon|beau)\ travail
  | danke(?:\ dir|\ sehr|\ ?schön)?|(?:vielen|besten)\ dank|gern\ geschehen|alles\ klar|verstanden|erledigt
  | gute\ arbeit|perfekt|(?:muito\ )?obrigad[oa]|grazie(?:\ mille)?|(?:большое\ )?спасибо|понял|готово
"""
_EAST_ASIAN = rf"""
    (?:谢谢|謝謝|多谢|多謝|感谢|感謝)
        (?:[你您]们?的?(?:帮助|帮忙|协助|支持|配合|回复|反馈|解答)|\ *[你您]?的(?:(?![请再])[{CJK}]){{1,4}})?
  | 收到|辛苦|明白|了解(?:しました|です)?|瞭解|知道|知悉|好的|好嘞|好滴|没问题|沒問題|不客气|不客氣|不用谢
  | 完美|搞定|太[好棒]了|[做干幹写]得[很真]?(?:好|棒|不错|不錯|漂亮)|麻烦[你您]了|有劳|再见|拜拜|[谢謝]
  | (?:どうも)?ありがとう(?:ございま(?:す|した))?|承知(?:いた)?しました|お疲れ(?:様|さま)(?:です|でした)?
  | どういたしまして|감사합니다|고마워요?|알겠습니다
"""
_GESTURES = r"[👍🙏👌🙌👏👋🤝🫡🎉✨✅✔❤😊🙂😀😄☺]|:(?:\+1|thumbsup|tada|pray):"
_COURTESY = re.compile(
    rf"(?<![a-z])(?:{_ENGLISH}|{_OTHER_LANGUAGES})(?![a-z])|{_EAST_ASIAN}|{_GESTURES}", re.VERBOSE
)
# These go with a courtesy. Alone they may be an answer: "Both", "Good", "不错".
_TRIMMINGS = re.compile(
    rf"""
    :[a-z][a-z0-9_+-]{{1,29}}: | \+1\b | <3\b | [0-9]\ufe0f?\u20e3 | [:;]-?[dp]\b
  | [(（](?![a-z][)）])(?:(?![a-z]{{2}}|[0-9{HOLE}\u4e00-\u9fff])[^()（）]){{1,16}}[)）][ノﾉو]?
  | (?<![a-z])(?:
        (?:(?:that|this|it)(?:['’]s|\ is|\ was)?\ )?(?:(?:looks|sounds)\ )?(?:(?:very|really|super|so)\ )?
            (?:good|great|perfect|excellent|awesome|amazing|fantastic|wonderful|brilliant|helpful|helps|works
              |nice|fine)(?:\ to\ me)?
      | all\ clear|cool|roger|confirmed|many|much|duly|all|both|everyone|team|mate|friend|buddy|too|and|now
      | (?:that|this)(?:['’]s|\ is|\ was)|oh|ah|wow|(?:ha){{2,}}|lol|xd|orz
    )(?![a-z])
  | 不错|不錯|厉害|给力|漂亮|清楚|再次|非常|十分|大家|各位|已经|[做干幹写]得|さん
  | [懂已很真太超好棒赞讚我你您们們请了啦哦喔噢呀啊哈呢吧嗯哟呦咯喽嘞哒嘿嘻喵啰囉]
    """,
    re.VERBOSE,
)
# A lone letter is left over from a face such as "o_O".
_SUBSTANCE = re.compile(rf"[^\W_]{{2}}|[0-9{HOLE}\u4e00-\u9fff]")
_ANY_CONTENT = re.compile(rf"[^\W_]|[{HOLE}?？❌✗✘👎⚠]")
# With no directory at hand, a name in a script without spaces can be told only by what ends it.
_ANY_MENTION = re.compile(r" ?@(?:[a-z0-9_-]++|[^\W_]{1,3}(?!\w))")


def only_courtesies(words: str) -> bool:
    """Whether these words of ``markup.prose``, said to an agent, give it nothing to do."""
    return len(words) <= _LONGEST and not _SUBSTANCE.search(_TRIMMINGS.sub(" ", _COURTESY.sub(" ", words)))


def opens_with_courtesy(words: str) -> bool:
    """Whether these words of ``markup.prose`` begin with thanks or praise."""
    return bool(_COURTESY.match(words))


def is_courtesy(text: str) -> bool:
    """Whether a whole reply is nothing but thanks, assent or a sign-off. In doubt, it is not."""
    if len(text) > _LONGEST:
        return False
    rest, courtesies = _COURTESY.subn(" ", _ANY_MENTION.sub("", prose(text)))
    return courtesies > 0 and not _ANY_CONTENT.search(_TRIMMINGS.sub(" ", rest))
