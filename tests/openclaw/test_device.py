import stat

import pytest

from agentmesh.connector import ConnectorError, redact
from agentmesh_openclaw.device import Device
from agentmesh_openclaw.handshake import connect_params
from tests.openclaw.fake import frames


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_signs_as_in_a_handshake_that_the_gateway_accepted(tmp_path):
    (tmp_path / "device.key").write_text(bytes(range(32)).hex())
    challenge, accepted = frames("handshake")[0]["payload"], frames("handshake", "client")[0]["params"]
    params = connect_params(challenge, Device(tmp_path), accepted["auth"], version="0.1.0", platform="linux")
    assert params == accepted | {"caps": ["tool-events"]}


def test_keeps_its_key_and_token_in_files_that_only_the_owner_reads(tmp_path):
    device = Device(tmp_path)
    device.keep_token("ws://one", "issued-by-one")
    assert [mode(path) for path in tmp_path.iterdir()] == [0o600, 0o600]
    again = Device(tmp_path)
    assert (again.id, again.token("ws://one")) == (device.id, "issued-by-one")
    assert Device(tmp_path / "other").id != device.id


def test_a_token_is_for_one_gateway_and_no_log(tmp_path):
    device = Device(tmp_path)
    device.keep_token("ws://one", "issued-for-one-url")
    assert device.token("ws://two") is None
    assert redact("it is issued-for-one-url") == "it is ***"


def test_makes_a_key_private_again(tmp_path):
    Device(tmp_path)
    (tmp_path / "device.key").chmod(0o644)
    Device(tmp_path)
    assert mode(tmp_path / "device.key") == 0o600


@pytest.mark.parametrize("content", [b"", b"abcd", b"\xff\xfe"])
def test_a_damaged_key_is_named_and_left_alone(tmp_path, content):
    (tmp_path / "device.key").write_bytes(content)
    with pytest.raises(ConnectorError, match=r"device\.key is damaged\. Delete it"):
        Device(tmp_path)
    assert (tmp_path / "device.key").read_bytes() == content
