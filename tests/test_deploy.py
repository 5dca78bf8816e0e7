"""The Compose file and the manifests: their schemas, their policies and their probes."""

import os
import re
import subprocess
import sys
import threading
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from proxy.config.loader import load_policy, parse_policy
from proxy.core.hosts import HostAllowlist
from proxy.store.open import open_store
from tests.support.redis_server import RedisServer, free_port

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"
SECRETS = {
    name: f"{name.lower()}-0123456789abcdef"
    for name in ("MAYDAY_KEY", "OPS_TOKEN", "REDIS_PASSWORD", "OPENAI_API_KEY")
}

COMPOSE = YAML(typ="safe").load(DEPLOY / "compose/compose.yaml")
MANIFESTS = {
    f"{manifest['kind']}/{manifest['metadata']['name']}": manifest
    for file in sorted(DEPLOY.glob("kubernetes/*.yaml"))
    for manifest in YAML(typ="safe").load_all(file)
}
CLUSTER_POLICY = MANIFESTS["ConfigMap/mayday-policy"]["data"]["policy.yaml"]


def first_container(name):
    pod = MANIFESTS[name]["spec"]["template"]["spec"]
    return [*pod.get("initContainers", []), *pod["containers"]][0]


def succeeds(*command):
    return subprocess.run([sys.executable, *command], capture_output=True).returncode == 0


def probe(path, *ports):
    return succeeds(DEPLOY / "image/probe.py", path, *map(str, ports))


@pytest.mark.parametrize("version", ["1.29", "1.37"])
@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_fits_the_schema_and_a_misspelt_one_does_not(name, version):
    kubernetes_validate.validate(MANIFESTS[name], version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS[name] | {"specs": {}}, version, strict=True)


def test_the_compose_file_fits_the_schema_and_a_misspelt_one_does_not(tmp_path):
    validator = "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"
    good, bad = DEPLOY / "compose/compose.yaml", tmp_path / "compose.yaml"
    bad.write_text(good.read_text().replace("stop_grace_period", "stop_grace"))
    assert (succeeds(*validator, good), succeeds(*validator, bad)) == (True, False)


def test_the_images_policy_needs_only_a_key_and_keeps_its_state_on_the_volume():
    policy = load_policy(DEPLOY / "image/policy.yaml", {"MAYDAY_KEY": SECRETS["MAYDAY_KEY"]})
    [volume] = re.findall(r"^VOLUME (\S+)", (ROOT / "Dockerfile").read_text(), re.M)
    assert policy.store.startswith(f"sqlite:///{volume}/")


def test_all_that_the_image_copies_exists_and_is_let_through():
    allowed = re.findall(r"^!(\S+)", (ROOT / ".dockerignore").read_text(), re.M)
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.M)
    sources = " ".join(copies).split()
    assert "proxy" in sources
    for source in sources:
        assert (ROOT / source).exists()
        assert any(Path(source).is_relative_to(path) for path in allowed)


def test_the_compose_policy_loads_from_a_replicas_variables_and_knows_its_names():
    replicas = {name: spec for name, spec in COMPOSE["services"].items() if "build" in spec}
    assert len(replicas) == 2
    for name, replica in replicas.items():
        environ = {variable: SECRETS[variable] for variable in replica["environment"]}
        policy = load_policy(DEPLOY / "compose/policy.yaml", environ)
        assert {name, *replica["networks"]["default"]["aliases"]} <= set(policy.allowed_hosts)


def test_the_cluster_policy_agrees_with_the_services():
    policy = parse_policy(CLUSTER_POLICY, environ=SECRETS)
    addresses = {
        "mayday": policy.listen,
        "mayday-review": policy.admin.listen,
        "mayday-redis": policy.store.removesuffix("/0"),
    }
    for name, address in addresses.items():
        workload = f"{'StatefulSet' if 'redis' in name else 'Deployment'}/{name}"
        [port] = first_container(workload)["ports"]
        service = MANIFESTS[f"Service/{name}"]["spec"]
        assert service["selector"] == MANIFESTS[workload]["spec"]["template"]["metadata"]["labels"]
        assert service["ports"][0]["targetPort"] == port["name"]
        assert address.endswith(f":{port['containerPort']}")
        assert name in policy.allowed_hosts or f"@{name}:" in address


@pytest.mark.parametrize("service", ["mayday", "mayday-review"])
def test_the_cluster_policy_knows_a_service_by_each_of_its_names(service):
    policy = parse_policy(CLUSTER_POLICY, environ=SECRETS)
    hosts = HostAllowlist(policy.listen, policy.allowed_hosts, ())
    for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local"):
        assert hosts.host_error(f"{service}{suffix}:8787") is None
    assert hosts.host_error(f"{service}.example")


@pytest.mark.parametrize(
    "command",
    [COMPOSE["services"]["redis"]["command"], first_container("StatefulSet/mayday-redis")["args"]],
    ids=["compose", "kubernetes"],
)
async def test_redis_as_deployed_draws_no_warning(command, tmp_path, caplog):
    unsafe = "--appendonly", "no", "--appendfsync", "no", "--maxmemory-policy", "allkeys-lru"
    with RedisServer(tmp_path, *unsafe, *command[1:], password="secret") as server:
        store = await open_store(f"redis://:secret@127.0.0.1:{server.port}")
        await store.close()
    assert caplog.messages == []


def test_the_probe_passes_only_on_a_200(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "healthz").touch()
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        up, down = server.server_port, free_port()
        found = probe("/healthz", down, up), probe("/readyz", up), probe("/healthz", down)
        server.shutdown()
    assert found == (True, False, False)


@pytest.mark.parametrize("name", ["mayday", "mayday-review", "agent"])
def test_a_containers_command_serves_what_its_probes_ask_for(name, tmp_path, redis_server):
    container = first_container(f"Deployment/{name}")
    named_ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
    moved = {8787: free_port(), 8788: free_port()}
    asked = set()
    for check in (spec for key, spec in container.items() if key.endswith("Probe")):
        if "exec" in check:
            *_, path, port = check["exec"]["command"]
        else:
            path, port = check["httpGet"]["path"], named_ports[check["httpGet"]["port"]]
        asked.add((path, moved[int(port)]))
    assert len(asked) == 2

    (tmp_path / "policy.yaml").write_text(CLUSTER_POLICY)
    redis_server.command("FLUSHALL")
    here = "--listen", f"127.0.0.1:{moved[8787]}", "--admin-listen", f"127.0.0.1:{moved[8788]}"
    mayday = Path(sys.executable).with_name("mayday")
    with subprocess.Popen(
        [mayday, *container["args"], *here, "--store", redis_server.url],
        cwd=tmp_path,
        env=os.environ | SECRETS | {"MAYDAY_POLICY": "policy.yaml"},
    ) as process:
        try:
            deadline = time.monotonic() + 60
            while not all(probe(*check) for check in asked):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            [other_side] = set(moved.values()) - {port for _, port in asked}
            assert not probe("/healthz", other_side)
            process.terminate()
            assert process.wait(30) == 0
        finally:
            process.kill()
