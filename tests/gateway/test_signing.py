"""An upstream's `sign`, and a client's own AWS signature."""

import asyncio
import io
import json
import sys
from importlib.util import find_spec

import pytest

from proxy import signing
from proxy.config.checks import cross_check
from proxy.config.policy import Policy
from proxy.server import upstream
from tests.ops.steps import ask_for_help
from tests.support.aws import KEY_ID, SECRET, TOKEN, signer_of
from tests.support.mayday import until
from tests.support.needs import require

SIGNED = """
upstreams:
  crm: {kind: http, url: "{tool}/prod", sign: {aws: {region: eu-west-1, service: execute-api}}}
  bedrock: {kind: model, url: "{tool}", sign: {aws: {region: us-east-1}}}
  plain: {kind: http, url: "{tool}"}
  bare: {kind: model, url: "{tool}"}
  keyed: {kind: model, url: "{tool}", headers: {authorization: Bearer a-bedrock-key}}
"""
OWN = {
    "Authorization": "AWS4-HMAC-SHA256 Credential=AGENT/x, SignedHeaders=host, Signature=0",
    "X-Amz-Date": "20300101T000000Z",
    "X-Amz-Security-Token": "the-agents-token",
    "X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD",
    "amz-sdk-request": "attempt=1",
}


@pytest.fixture(autouse=True)
def _new_session():
    require(find_spec("botocore"), "botocore is not installed")
    signing._session.cache_clear()
    yield
    signing._session.cache_clear()


@pytest.fixture
def keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)


@pytest.mark.usefixtures("keys")
async def test_maydays_signature_takes_the_place_of_the_clients(mayday, tool):
    m, headers = await mayday(SIGNED), OWN | {"X-Amz-Target": "Shop.PutOrder"}
    await m.get("/crm/orders/a%3Ab%2Fc?z=1&a=x%20y&tag=a:b&empty=", headers=headers)
    await m.post("/crm/orders", {"sku": "é"})
    await m.post("/crm/files", data=io.BytesIO(bytes(20_000_000)))
    await m.post("/bedrock/v1/embeddings", {}, headers=OWN)
    signers = [f"{KEY_ID}/eu-west-1/execute-api"] * 3 + [f"{KEY_ID}/us-east-1/bedrock"]
    assert list(map(signer_of, tool.requests)) == signers
    assert {one.headers["X-Amz-Security-Token"] for one in tool.requests} == {TOKEN}
    assert len(tool.requests[2].body) == 20_000_000
    tool.requests[1].body += b" "
    assert signer_of(tool.requests[1]) is None
    assert (await m.request("TRACE", "/crm/orders")).problem == "method-not-allowed"


@pytest.mark.usefixtures("keys")
async def test_the_request_for_a_summary_is_signed(mayday, tool):
    m = await mayday(SIGNED + "judgment: {upstream: bedrock, model: small}")
    await ask_for_help(m, "job")
    await tool.asked()
    assert signer_of(tool.requests[0]) == f"{KEY_ID}/us-east-1/bedrock"


@pytest.mark.usefixtures("keys")
async def test_an_upload_too_large_to_sign_is_not_sent(mayday, tool, monkeypatch):
    monkeypatch.setattr(upstream, "MAX_SIGNED_UPLOAD_BYTES", 2_000_000)
    got = await (await mayday(SIGNED)).post("/crm/files", data=io.BytesIO(bytes(20_000_000)))
    assert "2,000,000 bytes. Nothing was sent." in got.json["detail"] and not tool.requests


async def test_a_clients_own_signature_cannot_reach_a_model(mayday, tool):
    m = await mayday(SIGNED)
    got = await m.post("/bare/v1/embeddings", {}, headers=OWN)
    assert (got.status, got.json["__type"], tool.requests) == (403, "forbidden", [])
    assert "names Mayday's address" in got.json["message"]
    await m.post("/keyed/v1/embeddings", {}, headers=OWN)
    await m.get("/plain/orders", headers=OWN)
    keyed, plain = (one.headers for one in tool.requests)
    assert keyed["Authorization"] == "Bearer a-bedrock-key" and "X-Amz-Security-Token" not in keyed
    assert all(plain[name] == value for name, value in OWN.items())


async def test_without_credentials_nothing_is_sent(mayday, tool):
    got = await (await mayday(SIGNED)).post("/bedrock/v1/embeddings", {})
    assert (got.status, got.route, tool.requests) == (502, "decide", [])
    assert "no AWS credentials" in got.json["detail"]


async def test_slow_credentials_hold_up_no_other_request(mayday, tool, tmp_path, monkeypatch):
    given = json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET})
    (tmp_path / "fetch.py").write_text(
        "import os, time\nopen('asked', 'w')\n"
        f"while not os.path.exists('go'): time.sleep(0.01)\nprint({given!r})"
    )
    (tmp_path / "aws").write_text(f"[default]\ncredential_process = {sys.executable} fetch.py")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    m = await mayday(SIGNED)
    signed = asyncio.create_task(m.get("/crm/orders"))
    await until((tmp_path / "asked").exists)
    assert (await m.get("/plain/orders")).status == 200 and not signed.done()
    (tmp_path / "go").touch()
    assert (await signed).status == 200 and signer_of(tool.requests[1])


def test_the_policy_is_refused_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    signed = {"kind": "model", "url": "http://localhost", "sign": {"aws": {"region": "us-east-1"}}}
    [(path, cause)] = cross_check(Policy(upstreams={"bedrock": signed}))
    assert path == ("upstreams", "bedrock", "sign") and "`aws` extra" in cause
