"""The environment that sends a command's model calls through Mayday."""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from proxy.config.access_keys import key_digest, written_digest
from proxy.config.addresses import checked_upstream_url, is_loopback, split_address
from proxy.config.policy import Policy, Upstream

URL_VARIABLES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL",),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
}
Environment = Mapping[str, str]
BaseUrls = dict[str, tuple[str, str]]  # by upstream: where the user has set one, and the URL


def user_base_urls(policy: Policy, environ: Environment, configured: BaseUrls) -> BaseUrls:
    """Those that aren't Mayday's. What an agent's own settings say goes over the environment."""
    found = [
        (name, (variable, url))
        for name, variables in URL_VARIABLES.items()
        for variable in reversed(variables)
        if (url := environ.get(variable))
    ]
    found += configured.items()
    return {name: one for name, one in found if not _is_mayday(one[1], policy, environ)}


def with_user_base_urls(policy: Policy, base_urls: BaseUrls) -> Policy:
    """A key that is meant for the user's own endpoint must not go to the provider by default."""
    if "upstreams" in policy.model_fields_set:
        return policy
    upstreams = dict(policy.upstreams)
    for name, (variable, url) in base_urls.items():
        try:
            upstreams[name] = Upstream(kind="model", url=checked_upstream_url(url))
        except ValueError as error:
            raise ValueError(f"{variable} can't be an upstream's url: {error}") from None
    return policy.model_copy(update={"upstreams": upstreams})


def url_notes(policy: Policy, base_urls: BaseUrls, *, is_own: bool) -> list[str]:
    notes = []
    for name, (variable, url) in base_urls.items():
        upstream = policy.upstreams.get(name)
        if is_own and upstream and upstream.url.rstrip("/") == url.rstrip("/"):
            notes.append(f"{variable} was set, so Mayday sends those calls on to {_host(url)}.")
            continue
        where = f"the {'policy' if is_own else 'running proxy'}'s upstream `{name}`"
        notes.append(
            f"{variable} was set to {_host(url)}, and is replaced: those calls go to {where}. "
            "To keep it, make it that upstream's url."
        )
    return notes


def environment_for(
    policy: Policy, run_url: str, run_id: str, environ: Environment, base_urls: BaseUrls
) -> dict[str, str]:
    """An upstream that the policy lacks is set too, so that its calls fail rather than pass by."""
    environment = without_tokens(policy, environ)
    for name, variables in URL_VARIABLES.items():
        upstream = policy.upstreams.get(name)
        needs_version = name == "openai" and _lacks_version(upstream, base_urls)
        url = f"{run_url}/{name}{'/v1' if needs_version else ''}"
        environment |= dict.fromkeys(variables, url)
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
        for name in ("NO_PROXY", "no_proxy"):
            earlier = environ.get(name) or environ.get(name.swapcase())
            environment[name] = ",".join(filter(None, (earlier, urlsplit(run_url).hostname)))
    return environment | {"MAYDAY_URL": run_url, "MAYDAY_RUN": run_id}


def without_tokens(policy: Policy, environ: Environment) -> dict[str, str]:
    """An agent must not be its own reviewer."""
    tokens = [written_digest(reviewer.token) for reviewer in policy.admin.reviewers.values()]
    return {
        name: value
        for name, value in environ.items()
        if name != "MAYDAY_TOKEN" and key_digest(value) not in tokens
    }


def _lacks_version(upstream: Upstream | None, base_urls: BaseUrls) -> bool:
    """OpenAI's clients expect the version in the base URL, and the others add their own."""
    if upstream is None:
        return True
    is_base_url = "openai" in base_urls and upstream.url == base_urls["openai"][1]
    return not (is_base_url or "/v1" in urlsplit(upstream.url).path)


def _is_mayday(url: str, policy: Policy, environ: Environment) -> bool:
    if (outer := environ.get("MAYDAY_URL")) and url.startswith(outer):
        return True
    with suppress(ValueError):
        parts = urlsplit(url)
        return is_loopback(parts.hostname or "") and parts.port == split_address(policy.listen)[1]
    return False


def _host(url: str) -> str:
    """The rest of a URL may hold a secret."""
    with suppress(ValueError):
        return urlsplit(url).netloc.rpartition("@")[2] or "another address"
    return "another address"
