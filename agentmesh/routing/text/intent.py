"""Guesses from the words around a mention whether it asks for something.

The words come from ``markup.prose`` and are few. The cues are English, Chinese, Spanish and German.
"""

from __future__ import annotations

import re
from enum import Enum, auto

import attrs

from agentmesh.routing.text.courtesies import only_courtesies, opens_with_courtesy


class Use(Enum):
    """What a mention does in its sentence."""

    REQUEST = auto()
    UNCLEAR = auto()
    #: A report, a credit, or an aside to the reader.
    REMARK = auto()

    def wakes(self, *, has_answered: bool) -> bool:
        """An agent that has just answered is mostly being talked about. Any other is mostly being called."""
        return self is Use.REQUEST or (self is Use.UNCLEAR and not has_answered)


def _cues(spaced: str, unspaced: str = "(?!)", *, then: str = "") -> re.Pattern[str]:
    """One pattern from choices with blanks between them. Those of ``spaced`` match whole words only.

    In a choice, ``~`` is a space and ``'`` is any apostrophe.
    """
    words = "|".join(spaced.split()).replace("~", " ").replace("'", "['’]")
    return re.compile(f"(?:(?<![a-zà-ÿ])(?:{words})(?![a-zà-ÿ])|{'|'.join(unspaced.split())}){then}")


_SENTENCE_END = re.compile(r"[.!?;]++[*_)]*+(?=\s|\Z)|[。！？；\n]")
_CLAUSE_END = re.compile(r"[|,，:：—–]")
# What stands before ", @b" is said to b.
_SAID_TO_NEXT = re.compile(r"(?<=\w)[,，][^,，]*+[,，][ *_]*+@\Z")
_MARKS = " \t*_,，:：|-–—→>=(（)）]¿¡"
_NO_WORDS = re.compile(r"[^\w\ufffc]*+(?:\d{1,3}[.)、]|x\])?[^\w\ufffc]*+_*+")
_LAID_OUT = re.compile(r"[ \t]*+(?:[^\w\s@¿¡(]|\d{1,3}[.)、])")
_AS_LABEL = re.compile(r"[ *_]*+(?:[:：|(（–—→]|-+>? |\n|\Z)")
_FILLER = _cues(
    """and but so now then next also just first ok okay hey hi already still both each all
    ahora luego ya también pero jetzt nun dann aber (?!(?:re|ap|sup)ply)[a-z]{3,}ly""",
    "现在 然后 接下来 另外 但是? 也 还 都 刚刚?",
    then=r"[ ,，]*+",
)
_FILLERS = re.compile(f"(?:{_FILLER.pattern}){{1,3}}")

# Asking.
_ASKS = _cues(
    r"""please(?!~(?:find|note|see|let~me|enjoy|feel)) pls plz (?:can|could|will|would)~(?:you|u)(?!~like)
    (?:i|we)(?:~still|~also)?~(?:need|want) i'd~(?:like|love) your~(?:turn|move|go) (?:over|back)~to~you
    por~favor puedes podrías necesito bitte (?:kannst|könntest|würdest)~du ich~brauche
    (?:peux|pourrais)-tu (?:pouvez|pourriez)-vous s'il~(?:te|vous) пожалуйста""",
    "(?<![申邀])[请請](?!查收|注意|求|查看附件) 麻烦(?![你您]了) 帮我 帮忙(?![了！!。]) 能不能 能否 可否"
    " 我需要 吧 你再 ください お願い",
)
_COMMANDS = _cues(
    r"""add analy[sz]e check compare confirm continue count create cut do double-check draft draw expand
    explain export file find finish fix generate give go have~a improve investigate keep list look make
    prepare proceed proofread re-?(?:check|count|do|draw|read|run|test|try|view|work|write) remove revise run
    send shorten sort start summari[sz]e take tell test translate try update use validate verify write
    one~more another again address adjust calculate change delete describe edit fetch fill follow~up
    include polish pull re-[a-z]{3,}(?<!ed) research search share show simplify
    añade busca comprueba corrige cuenta dibuja escribe haz prueba revisa vuelve (?:prob|revis)ar
    ergänze mache? prüfe? schau schreibe? suche? teste zeichne""",
    "再 重新 重[做写画试] 继续 把 改 补 检查 [复重]测 [^了，。]{1,8}一[下遍次点]"
    " (?:测试|验证|审核|统计|修[复改]|导出|[画写查])(?!.*(?:[了完到]|通过|结果|正常|没有|发现))",
    # With one of these after it, the word is a noun: "test results", "review complete".
    then=r"(?! (?:results?|done|complete|ready|is|was|of|\w+ed\b(?! \w))|[:：])",
)
# An unknown verb shows by its object: "sharpen the edges".
_VERB_AND_OBJECT = re.compile(
    r"(?!(?:all|both|for|in|on|at|to|of|with|from|by|and|but|not|about|only|here|let|enjoy)\b)"
    r"(?!\w+(?:ed|ing|[^s]s)\b)[a-z-]+ (?:the|it|them|this|these|those|an?|another|your|my|me)\b"
)
_YOU = _cues("you your you're du dein[a-z]* tú tu", "[你您]")
_AGAIN = _cues("again another re-?(?:check|run|test|verify)", "再 重新 复测")
_OBJECTS = _cues("but however wrong missing too~[a-z]+ pero aber", "但 不过 不对")
_IS_TO = _cues(
    r"should(?!~have) must (?:needs|has|is)~to to~[a-z]+ will(?!~be|~need) debe soll muss",
    "负责(?!.*(?:发现|了)) 需要",
)
_HANDS_ON = _cues(
    r"""(?:i'll|i~will|we'll|let~me|let's|i'm~going~to)(?:~[a-z]+){0,4}~(?:ask|have|get|let|to|with|in|on)
    i~need to~need i'd~like (?:have|get|need|want|like)(?:~[a-z]+){1,3}ed~by ask(?:ing)? ping(?:ing)?
    (?:over|back)~to (?:send|hand|pass|forward)ing(?:~[a-z]+){0,4}~to (?:task|question)~for
    (?:pido|pediré|paso|devuelvo)~a ich~(?:frage|bitte) zurück~an""",
    "(?<![已经刚才申邀])[请請让讓] 麻烦 (?<![已经])交给 交回",
    then=r"[ *_]*+\Z",
)
_PREPOSITION = _cues("from with by of about to like than", then=r"[ *_]*+\Z")
_MODAL = _cues("can could would will puede podría kann könnte")

# Reporting.
_DID = _cues(
    r"""found said says wrote drew made ran gave sent took got did(?:n't)?(?!~(?:you|we|i|it|the)) caught saw
    told thinks thought built came went (?:report|confirm|suggest|recommend|mention)(?:s|ed) agrees approved
    flagged noted spotted identified reviewed checked verified tested finished completed delivered provided
    pointed raised discovered created drafted counted replied answered explained concluded signed~off
    ha[sd](?:n't|~not|~already|~just)?~(?:[a-z]+ed|found|drawn|written|made|done|run|given|sent)
    could(?:n't|~not) was
    [a-zñ]{2,}ó dijo dice hizo han?~[a-zí]+(?:ado|ido|cho|to) hat(?!~(?:es|das|der|die))
    fand meint sagte? schrieb""",
    r"""已经?(?!知) (?:发现|[查找做看]到)了 认为 表示 指出 (?:之前)?所?[说說](?![说一明个几点下句出]) 提到
    没有?(?:发现|找到) (?:完成|确认|提供|给出|报告|通过|提出|检查|[画写做][好完]?)了""",
)
# Weaker signs of the third person. They count only for an agent that has just answered.
_DOES = _cues(
    r"""(?!(?:yes|this|its|pls|plus|less|does|is~(?:it|this|that|there)|[a-z]+(?:ss|us|eed))\b)[a-z]{2,}(?:ed|s)
    agreed? is are were has have(?!~a) had doesn't can't cannot kept left put(?!~(?:it|them)) wants?(?!~to)
    dug shook stood held led won paid sought understood konnte sieht gibt
    (?:no|nicht|never)~[a-zñ]+ó broke hit spent felt knew chose lost met began brought rewrote reran will
    a~[a-zé]+(?:é|it|u|is) [a-z]{3,}ou [а-яё]+л[аи]?(?![а-яё])
    está están cree coinciden recomienda ist sind haben empfiehlt""",
    "[的がはの] 发现 [查找]到 负责 反馈 给出 回复 那边"
    " 建议 觉得 同意 确认(?!一下) 报告 [\u4e00-\u9fff]{1,4}了",
)
_OUTCOME = _cues(
    r"pass(?:ed|es)? failed found approved done completed? no~(?:issues|problems|bugs|objections)",
    "通过 完成 ✅ ✔",
)
# The writer may be saying these of itself, with the "I" left out.
_OWN_WORK = _cues(
    "finished completed drafted made wrote got sent did created took was ran", "已 完成 [画写做]"
)
_POSSESSIVE = re.compile(r"[*_]*+['’]s\b")
_CREDITS = _cues(
    r"""according~to per (?:credits?|kudos|shout-?out|props|thanks)(?:~goes)?~to courtesy~of
    (?<!be~)(?:[a-z]+ed|drawn|made|written|found|done)~by
    según gracias~a laut dank""",
    "根据 上次 (?<![数证收票单])据 正如 多亏了? 已经?由",
    then=r"[ *_]*+\Z",
)
_THANKS = _cues(
    r"thanks?(?:~you)?(?:~again|~so~much|~a~lot)? gracias danke vielen~dank", "谢谢 感谢 多谢 謝謝"
)

# Speaking to the reader.
_OFFERS = _cues(
    r"""(?:if|should|when(?:ever)?|any~?time)~you(?:'d|~would|~ever|~also)?~(?:want|need|like|prefer|wish)
    if~you're~(?:curious|interested) for~an?~[a-z]+,(?:~just)?~ask
    (?<!\w~)just~(?:ask|ping|mention|tag)(?=[~*]+(?:[.!]|for|to|and|if))
    if~you~have~(?:any~|more~|further~|other~)*questions feel~free don't~hesitate
    you~(?:can|could|may)(?:~always|~also|~just)?~(?:ask|try|ping|mention|tag|contact|reach|tell|get|talk)
    (?:would|do)~you~(?:like|want) want~me~to (?:should|shall)~i let~me~know~if~(?:i~should|you~would)
    i~(?:can|could)~(?:also~)?(?:ask|have|get)
    happy~to~(?:ask|bring|loop|get|have) if~[^,]*would~(?:help|be~(?:useful|helpful)) the~one~to~ask
    si~te~interesa bei~bedarf möchte(?:st~du|n~sie)
    tip: for~more~(?:details?|information|info)(?!.*\bi(?:'ll|'m|~will))
    si~(?:quieres?|necesitas?|deseas?|prefieres) quieres~que (?:también|siempre)~puedes no~dudes
    (?:wenn|falls)~(?:du|sie|ihr)~[^,]*(?:möchte|will|brauch|woll)[a-z]* soll~ich du~kannst sie~können""",
    r"""(?:如果|若|要是)[你您]?还?(?:想|需要|有(?:需要|兴趣|疑问)) 如需 如有(?:需要|疑问) [你您][也还]?可以
    可以(?:随时|直接)?[找问] 想要?[^，。]{1,12}的话 需要我 要不要我""",
)
_COMMITS = _cues("i'll i~will we'll let~me let's i'm i've over~to [a-z]+ing", "我")
_DECLINES = _cues(
    r"""no~need~(?:to|for) (?:won't|will~not|don't~need~to|didn't)~(?:ask|bother|involve|need|ping|wake|call)
    (?:rather~than|instead~of|without)~[a-z]+ing no~hace~falta""",
    "不用 不必 无需 不需要",
    then=r"[^,，:：—@]{0,16}\Z",
)
_PROMPTS = re.compile(r"\b(?:want|need) [^.!?]*\? *\Z")
_IS_ABLE = _cues(r"(?:can|could)(?!~(?:you|u|we|i)\b) is would puede kann hilft", "可以 能(?![不否])")


@attrs.frozen(kw_only=True)
class _Setting:
    """The words around a mention."""

    #: Its line up to it, and its sentence or cell up to it.
    line: str
    lead: str
    #: The rest of its sentence or row, and the same from the first word that matters.
    rest: str
    said: str
    #: The next sentence, unless that is about someone else.
    sequel: str

    @property
    def opens(self) -> bool:
        return not _bare(self.lead) or bool(_NO_WORDS.fullmatch(self.lead))

    @property
    def is_set_off(self) -> bool:
        """As in "Well, @a, ..." and "..., @a?"."""
        return self.next_mark in ",，:：.。?？!！\n" and self.lead.rstrip(" *_").endswith(tuple(",，:：—–"))

    @property
    def is_label(self) -> bool:
        """As in "- @a: ...", "**@a** — ..." and a table."""
        return bool(_LAID_OUT.match(self.line) and _AS_LABEL.match(self.rest))

    @property
    def next_mark(self) -> str:
        return self.rest.lstrip(" *_")[:1]

    @property
    def is_question(self) -> bool:
        return "?" in self.rest or "？" in self.rest

    @property
    def asks(self) -> bool:
        return self.is_question or bool(_ASKS.search(self.rest))

    @property
    def commands(self) -> bool:
        return any(map(_commands, _CLAUSE_END.split(self.rest, 4)))

    @property
    def follows_up(self) -> bool:
        return bool(_ASKS.match(_bare(self.sequel))) or _commands(self.sequel)


def use_of(before: str, after: str) -> Use:
    """What a mention does. ``after`` ends with the ``@`` of the next mention, if that is near."""
    at = _setting(before, after)
    if _is_aside(at):
        return Use.REMARK
    if _HANDS_ON.search(at.lead) or (at.is_question and _MODAL.fullmatch(_bare(at.lead))):
        return Use.REQUEST
    if _CREDITS.search(at.lead) and not _ASKS.search(at.rest):
        return Use.REMARK
    if _DID.match(at.said) and (at.is_label or at.next_mark not in ",，:："):
        return _in_report(at)
    if opens_with_courtesy(_bare(at.lead)) or (at.opens and (not at.said or opens_with_courtesy(at.said))):
        return _in_thanks(at)
    return Use.REQUEST if (_opens_request(at) if at.opens else _is_in_request(at)) else Use.UNCLEAR


def _setting(before: str, after: str) -> _Setting:
    line = before.rpartition("\n")[2]
    if line.lstrip().startswith("|"):
        lead, rest, sequel = line.rpartition("|")[2], after.partition("\n")[0], ""
    else:
        lead, rest = _SENTENCE_END.split(line)[-1], _first_sentence(after)
        sequel = _first_sentence(after[len(rest) :].lstrip())
    rest = _SAID_TO_NEXT.sub("", rest)
    return _Setting(line=line, lead=lead, rest=rest, said=_bare(rest), sequel="" if "@" in sequel else sequel)


def _is_aside(at: _Setting) -> bool:
    """As in "If you want one, ask @a", "@a can draw one if you like", "No need to ask @a"."""
    if _IS_ABLE.match(at.rest.lstrip(" *_")) and not at.is_question:
        return bool(_OFFERS.search(at.lead + at.rest) or _PROMPTS.search(at.line))
    is_told = at.commands and (at.next_mark in (",", "，") or at.lead.rstrip(" *_").endswith((":", "：")))
    if at.opens or at.is_set_off or is_told or _ASKS.match(at.said):
        return False
    # In "I'll ask @a if you need a visa", what follows the name is its task.
    words = at.lead if _COMMITS.search(at.lead) else at.lead + at.rest
    return bool(_OFFERS.search(words) or _DECLINES.search(at.lead))


def _in_report(at: _Setting) -> Use:
    if at.opens and (_ASKS.search(at.rest) or (at.follows_up and _AGAIN.search(at.sequel))):
        return Use.REQUEST
    # "@a found a bug. Please fix it." may have left out an "I".
    may_speak_to_it = (
        at.commands or at.follows_up or (_OWN_WORK.match(at.said) and not _LAID_OUT.match(at.line))
    )
    return Use.UNCLEAR if at.asks or (at.opens and may_speak_to_it) else Use.REMARK


def _in_thanks(at: _Setting) -> Use:
    if at.asks or at.commands or at.follows_up or _OBJECTS.search(at.rest) or _ASKS.search(at.lead):
        return Use.REQUEST
    return (
        Use.REMARK
        if _THANKS.fullmatch(_bare(at.lead)) and only_courtesies(at.lead + at.rest)
        else Use.UNCLEAR
    )


def _opens_request(at: _Setting) -> bool:
    if _ASKS.search(at.rest):
        return True
    if at.next_mark == "|" and any(_OUTCOME.match(_bare(cell)) for cell in at.rest.split("|")):
        return False
    if at.is_question or _IS_TO.match(at.said) or _commands(at.said):
        return True
    if _POSSESSIVE.match(at.rest) or (_DOES.match(at.said) and at.next_mark not in ",，"):
        # In "@a Fixed. Please test it.", the verb is the writer's own.
        return at.said.rstrip(".!\n").isalpha() and at.follows_up
    if at.is_label:
        return at.next_mark == "|" and at.commands
    if at.commands or at.follows_up or _YOU.match(at.said) or at.next_mark in (",", "，"):
        return True
    # A plain line that opens with a name is taken to speak to it. In a list, a sentence mostly reports.
    if _LAID_OUT.match(at.line):
        return len(at.said.split()) < 3 and at.said.isascii() and not _OUTCOME.search(at.said)
    is_result = _AS_LABEL.match(at.rest) and _OUTCOME.search(at.rest)
    return bool(_NO_WORDS.fullmatch(at.line)) and not is_result and not only_courtesies(at.rest)


def _is_in_request(at: _Setting) -> bool:
    if _ASKS.match(at.said):
        return True
    if not at.said.strip("?？") and not _PREPOSITION.search(at.lead):
        is_put_to_it = at.is_question and re.search(r"\byou\b", at.lead)
        if is_put_to_it or _ASKS.search(at.lead) or (at.is_set_off and at.follows_up):
            return True
    if at.lead.rstrip(" *_").endswith((",", "，")) and _commands(at.said):
        return True
    if at.next_mark in (",", "，", ":", "：") and not at.is_set_off:
        return at.asks
    return at.is_set_off and bool(
        at.asks
        or at.commands
        or _ASKS.search(at.lead)
        or any(map(_commands, _CLAUSE_END.split(at.lead, 4)))
        or _OBJECTS.search(at.rest)
    )


def _first_sentence(words: str) -> str:
    end = _SENTENCE_END.search(words)
    return words[: end.end()] if end else words


def _bare(words: str) -> str:
    """From the first word that matters."""
    words = words.strip(_MARKS + "\n")
    words = words[filler.end() :] if (filler := _FILLERS.match(words)) else words
    return words if words.strip(".。!！") else ""


def _commands(clause: str) -> bool:
    clause = _bare(clause)
    is_command = _COMMANDS.match(clause) or (_VERB_AND_OBJECT.match(clause) and not _DOES.match(clause))
    return bool(is_command) and not _DID.match(clause) and not opens_with_courtesy(clause)
