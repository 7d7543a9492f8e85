"""Tokens, pairing, passwords and TLS on the real gateway."""

import hashlib
import re
import ssl

import anyio
import pytest

from agentmesh.testing.steering import instruction
from agentmesh_openclaw.device import Device
from tests.openclaw.harness import PATIENCE, REAL, Context, Session, answer, claw, mesh_with, problems
from tests.openclaw.relay import relay_to
from tests.real.openclaw import Gateway
from tests.servers import make_certificates
from tests.waiting import until

pytestmark = [pytest.mark.anyio, *REAL]

PASSWORD = "gateway-test-password"
APPROVE = re.compile(r"openclaw (devices approve [\w-]+)")


async def approve(gateway, text):
    await anyio.to_thread.run_sync(gateway.cli, *APPROVE.search(text)[1].split())


async def test_doctor_finds_nothing_wrong_with_the_right_token(gateway, tmp_path):
    [finding] = await claw(gateway).check(Context(tmp_path))
    assert finding.level == "ok"
    assert finding.message == f"OpenClaw {gateway.version} answers at {gateway.url} (protocol 4)."


@pytest.mark.parametrize(
    ("token", "cause"), [("not-the-token", "refused the token"), (None, "wants a token")]
)
async def test_doctor_finds_a_wrong_token(gateway, tmp_path, token, cause):
    [finding] = await problems(claw(gateway, token=token), tmp_path)
    assert finding.level == "error"
    assert cause in finding.message
    assert "gateway.auth.token" in finding.cure


async def test_a_wrong_token_fails_turns_without_being_tried_for_each(gateway, caplog):
    async with relay_to(gateway) as relay, mesh_with(claw(relay, token="not-the-token")) as mesh:
        results = [await mesh.ask("claw", "hi", timeout=PATIENCE) for _ in range(4)]
    for result in results:
        assert result.status == "failed"
        assert "refused the token" in str(result.notices)
    assert relay.connections < len(results)
    assert "not-the-token" not in caplog.text + str(results)


async def test_the_log_gives_the_approve_command_and_then_it_connects_by_itself(gateway, model, caplog):
    async with relay_to(gateway, forwarded_for="192.0.2.7") as relay, mesh_with(claw(relay)) as mesh:
        chain = await mesh.send("claw", instruction("say", "paired"))
        await until(lambda: APPROVE.search(caplog.text))
        await approve(gateway, caplog.text)
        result = await mesh.result(chain, timeout=PATIENCE)
    assert (result.status, result.text) == ("completed", "paired")


async def test_a_paired_device_gets_in_by_its_own_token(gateway, model, tmp_path):
    async with relay_to(gateway, forwarded_for="192.0.2.8") as relay:
        [waiting] = await problems(claw(relay), tmp_path)
        assert (waiting.level, waiting.message) == ("error", "The OpenClaw gateway wants this device paired.")
        await approve(gateway, waiting.cure)
        assert await problems(claw(relay), tmp_path) == []
        assert Device(tmp_path).token(relay.url)

        async with (connector := claw(relay, token=None)).running(Context(tmp_path)):
            assert await connector.take_turn(Session().turn(instruction("say", "in"))) == "in"

        [stale] = await problems(claw(relay, token="an-old-token"), tmp_path)
        assert stale.level == "warning"
        assert "refused the token. The device token still works." in stale.message


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(shared_model, certificates, tmp_path_factory):
    tls = {"enabled": True, "certPath": str(certificates.cert), "keyPath": str(certificates.key)}
    config = {"gateway": {"tls": tls, "auth": {"mode": "password", "password": PASSWORD, "token": None}}}
    with Gateway(tmp_path_factory.mktemp("secure"), shared_model.url, config=config) as gateway:
        yield gateway


def with_password(gateway, **keys):
    return claw(gateway, **{"token": None, "password": PASSWORD, **keys})


async def test_a_turn_with_a_password_over_tls(secure, certificates, model):
    async with mesh_with(with_password(secure, tls_ca=certificates.ca)) as mesh:
        assert await answer(mesh, instruction("say", "safe")) == "safe"


async def test_doctor_finds_a_wrong_password(secure, certificates, tmp_path):
    [finding] = await problems(with_password(secure, password="wrong", tls_ca=certificates.ca), tmp_path)
    assert "refused the password" in finding.message


async def test_a_certificate_must_be_trusted_or_pinned(secure, certificates, tmp_path):
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificates.cert.read_text())).hexdigest()
    assert await problems(with_password(secure, tls_fingerprint=fingerprint), tmp_path) == []
    for keys, cause in [
        ({}, "is not trusted"),
        ({"tls_fingerprint": "0" * 64}, f"another fingerprint: {fingerprint}"),
        ({"tls_ca": tmp_path / "missing.pem"}, "can't be read as a certificate"),
    ]:
        [finding] = await problems(with_password(secure, **keys), tmp_path)
        assert finding.level == "error"
        assert cause in finding.message
