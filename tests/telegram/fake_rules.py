"""What Telegram refuses in a message. It shares no code with the connector."""

import itertools
import re
from urllib.parse import urlsplit

STYLES = {"bold", "italic", "underline", "strikethrough", "spoiler"}
VERBATIM = {"code", "pre"}
TYPES = STYLES | VERBATIM | {"text_link", "blockquote"}


class Rejected(Exception):
    def __init__(self, code, description, **parameters):
        super().__init__(description)
        self.answer = {"ok": False, "error_code": code, "description": description}
        if parameters:
            self.answer["parameters"] = parameters


def bad_request(description, **parameters):
    return Rejected(400, f"Bad Request: {description}", **parameters)


def utf16_length(text):
    return sum(2 if ord(character) > 0xFFFF else 1 for character in text)


def covered(text, entity):
    start, end = entity["offset"], entity["offset"] + entity["length"]
    return text.encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le")


def check_text(text, entities=(), *, limit=4096):
    """Also refuses what Telegram would silently drop, such as the 101st entity."""
    if re.search("[\ud800-\udfff]", text):
        raise bad_request("strings must be encoded in UTF-8")
    if not re.sub("[\u200b-\u200f\ufeff\x00]", "", text).strip():
        raise bad_request("message text is empty")
    if utf16_length(text) > limit:
        raise bad_request("message is too long")
    if len(entities) > 100:
        raise bad_request("ENTITIES_TOO_LONG")
    for entity in entities:
        _check_entity(text, entity)
    for one, other in itertools.combinations(entities, 2):
        _check_pair(one, other)


def _check_entity(text, entity):
    if entity["type"] not in TYPES or entity["offset"] < 0 or entity["length"] <= 0:
        raise bad_request("can't parse entities: unsupported entity")
    if entity["offset"] + entity["length"] > utf16_length(text):
        raise bad_request(
            f"entity beginning at UTF-16 offset {entity['offset']} ends after the end of the text"
        )
    try:
        covered(text, entity)
    except UnicodeDecodeError:
        raise bad_request("entity begins or ends in a middle of a UTF-16 symbol") from None
    if entity["type"] == "text_link":
        url = urlsplit(entity["url"])
        if (
            url.scheme not in ("http", "https", "tg")
            or "." not in (url.hostname or "")
            or " " in entity["url"]
        ):
            raise bad_request(f"entity URL '{entity['url']}' is invalid: Wrong HTTP URL")


def _check_pair(one, other):
    first, second = (range(e["offset"], e["offset"] + e["length"]) for e in (one, other))
    shared = range(max(first.start, second.start), min(first.stop, second.stop))
    if not shared:
        return
    types = [one["type"], other["type"]]
    if shared not in (first, second):
        raise bad_request("can't parse entities: they overlap")
    if types[0] == types[1] or (VERBATIM & set(types) and "blockquote" not in types):
        raise bad_request(f"can't parse entities: {types[0]} and {types[1]} can't be nested")


def check_keyboard(markup):
    for button in itertools.chain.from_iterable(markup["inline_keyboard"]):
        if not 1 <= len(button["callback_data"].encode()) <= 64:
            raise bad_request("BUTTON_DATA_INVALID")
