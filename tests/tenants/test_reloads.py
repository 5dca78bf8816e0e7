import pytest

from proxy.cli.child_loader import load_in_child
from proxy.config.errors import PolicyError
from proxy.config.loader import parse_policy
from proxy.core.reload_failure import reload_failure_of
from tests.support.mayday import until

ROTATING = """
upstreams: {crm: {kind: http, url: "{tool}", headers: {X-Shop: "${file:secrets/shop}"}}}
tenants: {acme: {keys: ["${file:secrets/key}"]}}
"""


def mount(folder, version, **values):
    """As the kubelet does: each file is a link through `..data`, which is swapped."""
    (folder / version).mkdir(parents=True)
    for name, value in values.items():
        (folder / version / name).write_text(f"{value}\n")
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").replace(folder / "..data")


@pytest.mark.parametrize("options", [(), ("--workers", "2")], ids=["one", "workers"])
async def test_secrets_rotate_and_a_failed_reload_shows_until_one_works(
    mayday, tool, tmp_path, options
):
    mount(tmp_path / "secrets", "..1", key="first-key", shop="first-shop")
    m = await mayday(ROTATING, process=True, only="agents", options=options)
    reviewers = await mayday(ROTATING, only="review")

    async def works(key):
        return (await m.get("/crm/orders", headers={"Mayday-Key": key})).status == 200

    async def shown():
        token = {"Authorization": f"Bearer {reviewers.token}"}
        texts = [(await m.get("/healthz")).body.decode()]
        for path in ("/", "/metrics"):
            async with m.http.get(reviewers.review_url + path, headers=token) as reply:
                texts.append(await reply.text())
        return texts

    async def count_is(count):
        return sum("the file secrets/key is empty" in text for text in await shown()) == count

    mount(tmp_path / "secrets", "..2", key="", shop="second-shop")
    await until(lambda: count_is(3))
    health, _, metrics = await shown()
    assert "acme" not in health and 'is empty"} 1.0' in metrics
    assert await works("first-key") and tool.requests[-1].headers["X-Shop"] == "first-shop"

    mount(tmp_path / "secrets", "..3", key="third-key", shop="third-shop")
    await until(lambda: count_is(0))
    assert await works("third-key") and not await works("first-key")
    assert tool.requests[-1].headers["X-Shop"] == "third-shop"


def test_the_public_cause_names_no_tenant_or_reviewer():
    with pytest.raises(PolicyError) as caught:
        parse_policy(
            "tenants: {acme: {keys: [k]}, bolt: {keys: [k, 'x${file:bolt_key}']}}\n"
            "admin: {reviewers: {ada: {token: k}, bob: {token: k}}}"
        )
    failure = reload_failure_of(caught.value.problems)
    for name in ("acme", "bolt", "ada", "bob"):
        assert name in failure.cause and name not in failure.public_cause
    assert "policy:1: tenants.….keys[0]: this is also a key of the tenant" in failure.public_cause


def test_a_policy_or_its_error_comes_back_whole_from_another_process(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text('plans: {a: {read_only: true}}\ntenants: {b: {plan: a, keys: ["${file:k}"]}}')
    with pytest.raises(PolicyError, match=r"p\.yaml:2: .*No such file") as caught:
        load_in_child(path)
    assert caught.value.files == (path, tmp_path / "k")
    (tmp_path / "k").write_text("a-key")
    policy = load_in_child(path)
    assert policy.rules_for("b").read_only
    assert (policy.files, policy.file_values) == ([path, tmp_path / "k"], ["a-key"])
