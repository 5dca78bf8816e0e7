"""Write docs/policy-reference.md from the policy's models: `python scripts/policy_reference.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from proxy.config.policy import Policy

Schema = dict[str, Any]

PAGE = Path(__file__).parents[1] / "docs" / "policy-reference.md"
OPENING = """\
# Policy reference

Every key of the policy file, with its default. All are optional unless marked required.
[Write a policy](policy.md) explains how the file is read and merged. A dotted key below is nested
in the file, so `run.usd` under `defaults.budgets` is written:

```yaml
defaults:
  budgets:
    run: {usd: 2}
```

```console
$ mayday check
mayday.yaml is valid.
…
```

`NAME` is a name that you choose, and `[]` marks the items of a list. A trigger's or gate's `action`
is `pause`, `block`, `notify` or `ignore`, and for some triggers `nudge`. Sizes are written in
bytes, such as `8_000_000`. In a default, 1 MB is 1,048,576 of them.

<!-- Generated from proxy/config/ by `python scripts/policy_reference.py`. Don't edit it here. -->
"""
_KINDS = {"string": "text", "boolean": "true or false", "object": "map"}
_TABLE_HEAD = "| Key | Takes | Default | Meaning |\n|---|---|---|---|\n"
_MB = 1024 * 1024


class Reference:
    def __init__(self) -> None:
        self._root = Policy.model_json_schema()
        self._blocks: dict[str, Schema] = self._root["$defs"]
        # Where each kind of block was spelled out, so that it is spelled out once.
        self._listed_at = {"Rules": "defaults", "TenantRules": "defaults"}

    def text(self) -> str:
        return "\n".join([OPENING, *self._sections("", self._root, "")])

    def _sections(self, path: str, block: Schema, about: str) -> Iterator[str]:
        """The top level and `defaults` give each block in them a section of its own."""
        rows: list[str] = []
        later: list[str] = []
        for key, field in self._fields(block):
            suffix, name = _block_in(field)
            if name and name not in self._listed_at and path in ("", "defaults"):
                inner = f"{path}.{key}{suffix}".lstrip(".")
                later += self._sections(inner, self._blocks[name], field["description"])
            else:
                rows += self._rows(key, field, required=key in block.get("required", ()))
        heading = f"## `{path}`\n\n{about}" if path else "## Top level"
        yield f"{heading}\n\n{_TABLE_HEAD}{''.join(rows)}"
        yield from later

    def _fields(self, block: Schema) -> Iterator[tuple[str, Schema]]:
        """A tenant takes all that `defaults` takes, so only its own keys are listed."""
        inherited = self._blocks["Defaults"]["properties"] if block["title"] == "Tenant" else {}
        return ((key, field) for key, field in block["properties"].items() if key not in inherited)

    def _rows(self, key: str, field: Schema, *, required: bool) -> Iterator[str]:
        suffix, name = _block_in(field)
        if not name:
            default = "required" if required else _shown(field.get("default"))
            yield _row(key, _takes(field), default, field["description"])
            return
        key, block = key + suffix, self._blocks[name]
        fields = dict(self._fields(block))
        action = fields.pop("action", None)
        default = f"`action: {action['default']}`" if action else ""
        if fields and name in self._listed_at:
            yield _row(key, f"as `{self._listed_at[name]}`", default, field["description"])
            return
        self._listed_at[name] = key
        yield _row(key, "", default, field["description"])
        for inner, child in fields.items():
            yield from self._rows(
                f"{key}.{inner}", child, required=inner in block.get("required", ())
            )


def _block_in(field: Schema) -> tuple[str, str]:
    """The block that a field holds, if any, and how a key's path goes on to it."""
    field = field.get("anyOf", [field])[0]
    values = [field.get("additionalProperties"), *field.get("patternProperties", {}).values()]
    for suffix, inner in [("", field), ("[]", field.get("items")), *((".NAME", v) for v in values)]:
        if isinstance(inner, dict) and "$ref" in inner:
            return suffix, inner["$ref"].rpartition("/")[2]
    return "", ""


def _takes(field: Schema) -> str:
    if "anyOf" in field:
        kinds = [_takes(one) for one in field["anyOf"] if one.get("type") != "null"]
        if "number" in kinds:
            kinds = [kind for kind in kinds if kind != "integer"]
        return "any value" if len(kinds) > 2 else " or ".join(kinds)
    if "enum" in field:
        return ", ".join(f"`{word}`" for word in field["enum"])
    if field["type"] == "array":
        return "list"
    kind = str(_KINDS.get(field["type"], field["type"]))
    # Bounds that only rule out negative or absurd numbers would be noise.
    least, most = field.get("minimum", 0), field.get("maximum", 10**6)
    if most < 10**6:
        return f"{kind}, {least:,g} to {most:,g}" if least else f"{kind}, up to {most:,g}"
    return f"{kind}, from {least:,g}" if least else kind


def _shown(default: Any) -> str:
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    if isinstance(default, int | float):
        return f"{default // _MB:,} MB" if default >= _MB else f"{default:,}"
    return f"`{default}`" if default else ""


def _row(key: str, *cells: str) -> str:
    return f"| `{key}` | {' | '.join(cells)} |\n"


if __name__ == "__main__":
    PAGE.write_text(Reference().text(), "utf-8")
