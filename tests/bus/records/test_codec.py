import json

import pytest

from agentmesh.bus.records.codec import Unreadable, decode, encode
from agentmesh.envelope import Envelope, FileRef, Kind, Origin

REQUEST = Envelope(id="m", chain="c", kind=Kind.REQUEST, sender="ann", text="春", origin=Origin(peer="ann"))
STORED = (
    '{"format":1,"id":"m","chain":"c","kind":"request","sender":"ann","origin":{"peer":"ann"},"text":"春"}'
)


def test_a_record_is_its_version_and_the_fields_that_differ_from_their_defaults():
    assert json.loads(encode(REQUEST)) == json.loads(STORED)
    assert decode(Envelope, STORED.encode()) == REQUEST


def test_an_unknown_field_is_ignored_and_a_newer_format_is_not_read():
    assert decode(Envelope, STORED.replace('"id"', '"later":[1],"id"').encode()) == REQUEST
    with pytest.raises(Unreadable, match="Upgrade") as error:
        decode(Envelope, STORED.replace('"format":1', '"format":99').encode())
    assert error.value.reason == "newer_format"


def test_a_name_that_is_no_valid_unicode_can_still_be_stored():
    stored = encode(FileRef("a\udcff.txt", "text/plain", 1, "sha", "key"))
    assert decode(FileRef, stored).name == "a?.txt"
