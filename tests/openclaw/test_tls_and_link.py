"""What needs a gateway of its own: TLS with a password, and a link by MCP with the block for acpx."""

import hashlib
import ssl

import pytest

from agentmesh.testing.steering import instruction
from tests.cli.rig import Rig
from tests.hosts.linked_openclaw import obey, order, say
from tests.openclaw.harness import REAL, answer, claw, mesh_with, problems
from tests.real.openclaw import Gateway
from tests.servers import free_port, make_certificates

pytestmark = [pytest.mark.anyio, *REAL]

PASSWORD = "gateway-test-password"
MESH = """
[http]
listen = "127.0.0.1:{port}"

[agents.claw]
type = "openclaw"
url = "{url}"
password = "{password}"
tls_ca = "{ca}"

[agents.witness]
type = "python"
handler = "tests.hosts.linked_openclaw:witness"
"""


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(shared_model, certificates, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    tls = {"enabled": True, "certPath": str(certificates.cert), "keyPath": str(certificates.key)}
    config = {"gateway": {"tls": tls, "auth": {"mode": "password", "password": PASSWORD, "token": None}}}
    # Or the gateway would fetch acpx.
    gateway = Gateway(
        folder / "openclaw", shared_model.url, config=config, env={"npm_config_offline": "true"}
    )
    toml = MESH.format(port=free_port(), url=gateway.url, password=PASSWORD, ca=certificates.ca)
    rig = Rig(folder / "mesh", toml)
    rig.run("link", "claw", "--apply", "--acpx", "--host-config", gateway.config_path)
    with gateway, rig.up():
        yield gateway


def test_a_gateway_starts_with_the_acpx_block_and_calls_the_mcp_server(secure, model):
    model.script = obey
    assert "<hello in " in say(secure, "ann", order("agentmesh__ask_agent", agent="witness", text="hello"))
    assert "agentmesh" in [skill["name"] for skill in secure.rpc("skills.status")["skills"]]
    assert secure.rpc("config.get")["config"]["acp"]["backend"] == "acpx"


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
