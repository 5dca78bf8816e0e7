"""HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE, for upstreams and notifications."""

import asyncio
import base64
import ssl
from contextlib import suppress

import pytest
import trustme
from yarl import URL

from proxy.config.checks import cross_check
from proxy.config.policy import Policy
from proxy.config.web_proxy import web_proxy_for
from tests.ops.steps import ask_for_help
from tests.support.tool import ScriptedTool

# Only the proxy below knows these names, and it takes each to the same loopback server.
POLICY = """
upstreams:
  crm: {kind: http, url: "https://crm.test"}
  barred: {kind: http, url: "https://barred.test"}
  impostor: {kind: http, url: "https://other.test"}
  local: {kind: http, url: "{local}"}
notify: {engineering: {webhook: "https://hooks.test/in"}}
defaults: {wait: {attempts: 0}}
"""


@pytest.fixture
def environment(monkeypatch):
    for name in ("https_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return monkeypatch.setenv


@pytest.mark.parametrize(
    ("url", "exempt", "is_direct"),
    [
        ("https://api.example.test", "", False),
        ("http://api.example.test", "", True),
        ("https://localhost", "", True),
        ("https://127.0.0.2:8443", "", True),
        ("https://[::1]", "", True),
        ("https://api.example.test", "*", True),
        ("https://api.example.test", "other.test, Example.test", True),
        ("https://api.example.test.", ".example.test", True),
        ("https://api.example.test", "*.example.test", True),
        ("https://api.example.test", "ample.test,,.", False),
        ("https://api.example.test", "example.test:443", True),
        ("https://api.example.test", "example.test:8443", False),
        ("https://192.0.2.7", "example.test,192.0.2.0/24", True),
        ("https://192.0.2.7", "198.51.100.0/24,2.7", False),
        ("https://192.0.2.7:8443", "192.0.2.7:8443", True),
        ("https://[2001:db8::1]", "[2001:db8::1]", True),
    ],
)
def test_which_urls_go_direct(environment, url, exempt, is_direct):
    environment("HTTPS_PROXY", "localhost:3128")
    environment("NO_PROXY", exempt)
    assert web_proxy_for(url) == (None if is_direct else "http://localhost:3128")


@pytest.mark.parametrize("given", ["socks5://ann:hunter2@localhost", "http://ann:hunter2@x:port"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(environment, given):
    environment("HTTPS_PROXY", given)
    upstreams = {"crm": {"kind": "http", "url": "https://crm.test"}}
    notify = {"support": {"slack": "https://hooks.test/in"}}
    errors = dict(cross_check(Policy(upstreams=upstreams, notify=notify)))
    assert list(errors) == [("upstreams", "crm", "url"), ("notify", "support", "slack")]
    assert all("HTTPS_PROXY" in cause and "hunter2" not in cause for cause in errors.values())


async def test_requests_and_notifications_go_through_the_proxy(mayday, environment, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("crm.test", "hooks.test", "127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    outside, heads = await ScriptedTool().start(context), []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        if b"barred" in heads[-1]:
            writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(outside.url).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    environment("HTTPS_PROXY", f"http://ann:p%40ss@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
    environment("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    m = await mayday(POLICY, local=outside.url, process=True)
    for path in ("/crm/a", "/crm/b", "/local/c"):
        assert (await m.get(path)).status == 200
    await ask_for_help(m, "job")
    await outside.asked(4)
    barred, impostor = await m.post("/barred/a", {}), await m.get("/impostor/a")
    await m.stop()
    proxy.close()
    await outside.stop()

    assert [head.split()[1] for head in heads] == [
        b"%b.test:443" % name for name in (b"crm", b"hooks", b"barred", b"other")
    ]
    assert all(b"Basic " + base64.b64encode(b"ann:p@ss") in head for head in heads)
    assert [one.path for one in outside.requests] == ["/a", "/b", "/c", "/in"]
    assert not any("authorization" in str(one.headers).lower() for one in outside.requests)
    assert barred.route == "decide" and "answered 403. Nothing was sent." in barred.json["detail"]
    assert "certificate was not accepted" in impostor.json["detail"]
