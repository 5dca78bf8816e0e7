"""What a coding agent and its model say. No two messages are the same, so no cache knows one."""

import base64
import random
from typing import Any

import orjson

_WORDS = """account address amount balance batch buffer cache client column config count currency
customer date delivery discount entry field filter format handler header index invoice item label
ledger limit line market member method module number offset option order owner package page parser
payment period price product quantity query rate record region report schema session shipment
source stock summary supplier table tax template total unit value vendor version"""
WORDS = _WORDS.split()
_JOINERS = ["the", "of", "and", "in", "for", "with", "each", "from", "to", "a"]
LONG_RESULT = 2400  # bytes of a read, in a long history
_PIECE = 24  # characters of a delta

_random = random.Random(1)


def identifier(prefix: str) -> str:
    return f"{prefix}{_random.getrandbits(96):024x}"


def seed(name: str) -> None:
    _random.seed(name)


def sentence(words: int) -> str:
    parts = (_random.choice(_JOINERS if at % 3 == 1 else WORDS) for at in range(words))
    return " ".join(parts).capitalize() + "."


def paragraphs(size: int) -> str:
    return "\n\n".join(sentence(40) for _ in range(size // 240))


def opaque(size: int) -> str:
    """Like a signature, or encrypted reasoning."""
    return base64.b64encode(_random.randbytes(size * 3 // 4)).decode()


def pieces(text: str) -> list[str]:
    return [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]


def _name() -> str:
    return "_".join(_random.sample(WORDS, 2))


def _path() -> str:
    return f"src/{_random.choice(WORDS)}/{_name()}_{_random.randrange(1000)}.py"


_LINES = [
    line
    for _ in range(1000)
    for line in (
        f"def {_name()}({_name()}, {_name()}=None):",
        f'    """{sentence(8)}"""',
        f'    {_name()} = {_name()}.get("{_name()}", {_random.randrange(5000)})',
        f"    return [{_name()}(one) for one in {_name()}]",
    )
]


def code(size: int) -> str:
    return "\n".join([f"# {_path()}", *_random.choices(_LINES, k=max(1, size // 58))])


def _tool(name: str, description: str, *fields: str) -> dict[str, Any]:
    properties = {field: {"type": "string"} for field in fields}
    schema = {"type": "object", "properties": properties, "required": list(fields)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


FEW_TOOLS = [
    _tool("read_file", "Read a file.", "path"),
    _tool("search_code", "Search the code.", "query"),
    _tool("bash", "Run a shell command.", "command"),
    _tool("edit_file", "Edit a file.", "path", "text"),
]
MANY_TOOLS = FEW_TOOLS + [
    _tool(f"get_{word}", sentence(60), _name(), _name(), _name()) for word in WORDS[:16]
]
INSTRUCTIONS = paragraphs(15_000)


def call(name: str, **arguments: str) -> dict[str, Any]:
    function = {"name": name, "arguments": orjson.dumps(arguments).decode()}
    return {"id": identifier("call_"), "type": "function", "function": function}


def reply(number: int) -> dict[str, Any]:
    """Of every ten: four reads, a pair of reads, two shell commands, two edits and an answer."""
    match number % 10:
        case 0 | 3 | 6:
            calls = [call("read_file", path=_path())]
        case 1:
            calls = [call("search_code", query=f"{_name()} {_name()}")]
        case 2:
            calls = [call("bash", command=f"grep -rn {_name()} {_path()} | head -20")]
        case 4 | 7:
            calls = [call("edit_file", path=_path(), text=code(120))]
        case 5:
            calls = [call("bash", command=f"cd /repo && python -m pytest -q {_path()}")]
        case 8:
            calls = [call("read_file", path=_path()), call("read_file", path=_path())]
        case _:
            return answer()
    return {"role": "assistant", "content": sentence(10), "tool_calls": calls}


def answer() -> dict[str, Any]:
    return {"role": "assistant", "content": sentence(40)}


def answers(message: dict[str, Any], size: int) -> list[dict[str, Any]]:
    """What the agent sends after the model's `message`: about `size` bytes for a read."""
    calls = message.get("tool_calls")
    if not calls:
        return [{"role": "user", "content": next_task()}]
    each = size // len(calls)
    return [
        {"role": "tool", "tool_call_id": one["id"], "content": result(**one["function"], size=each)}
        for one in calls
    ]


def next_task() -> str:
    return f"Next, in {_path()}: {sentence(20)}"


def result(name: str, arguments: str, size: int) -> str:
    if name == "edit_file":
        return f"The file was updated:\n{code(size // 4)}"
    if name == "search_code":
        lines = _random.choices(_LINES, k=max(1, size // 120))
        return orjson.dumps([{"path": _path(), "line": line} for line in lines]).decode()
    if "pytest" in arguments:
        tests = [f"{_path()}::test_{_name()} PASSED" for _ in range(max(1, size // 150))]
        return "\n".join([*tests, f"{len(tests)} passed in {_random.random():.2f}s"])
    return code(size)
