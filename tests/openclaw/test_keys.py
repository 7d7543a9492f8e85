import pytest

from agentmesh_openclaw import OpenClaw

FINGERPRINT = "ab" * 32


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"url": "http://127.0.0.1:18789"}, "ws://"),
        ({"url": "127.0.0.1:18789"}, "ws://"),
        ({"url": "ws://127.0.0.1:port"}, "ws://"),
        ({"url": 18789}, "ws://"),
        ({"url": "ws://ann:hunter22@host"}, "no user or password"),
        ({"token": "hunter22", "password": "hunter22"}, "not both"),
        ({"agent": "桐香"}, "openclaw agents list"),
        ({"agent": "main:other"}, "openclaw agents list"),
        ({"url": "wss://host", "tls_fingerprint": "abc"}, "64 hex digits"),
        ({"url": "wss://host", "tls_fingerprint": FINGERPRINT, "tls_ca": "ca.pem"}, "not both"),
        ({"tls_fingerprint": FINGERPRINT}, "wss://"),
    ],
)
def test_a_wrong_key_says_what_was_expected(keys, expected):
    with pytest.raises(ValueError, match=expected) as raised:
        OpenClaw(**keys)
    assert "hunter22" not in str(raised.value)


def test_a_fingerprint_may_be_written_as_openssl_prints_it():
    assert OpenClaw(url="wss://host", tls_fingerprint=":".join(["AB"] * 32)).tls_fingerprint == FINGERPRINT


@pytest.mark.parametrize("key", ["token", "password"])
def test_secrets_are_not_shown(key):
    assert "hunter22" not in repr(OpenClaw(**{key: "hunter22"}))
