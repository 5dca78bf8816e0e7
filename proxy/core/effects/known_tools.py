"""The built-in tools of the common agents, and which tools are shells."""

import re
import shlex
from functools import lru_cache
from typing import Any

from proxy.config.rules import Tools
from proxy.core.call import Call
from proxy.core.effects.classification import Classification, read, write
from proxy.core.effects.names import MAX_NAME, bare_name, split_words
from proxy.core.effects.vocabulary import READ_VERBS, wordset
from proxy.core.globs import first_match
from proxy.core.own_tools import own_tool

# Names are compared without case or separators: `TodoWrite`, `todo_write` and `todowrite` are one.
_READ_TOOLS = wordset("""
    read readfile readmanyfiles notebookread view viewimage viewfile ls list listdir listfiles
    listdirectory glob grep grepfiles grepsearch filesearch searchfiles searchfilecontent
    codesearch codebasesearch listcodedefinitionnames readlints lsp websearch googlewebsearch
    webfetch toolsearch bashoutput taskoutput listmcpresources listmcpresourcetemplates
    listmcpresourcestool readmcpresource readmcpresourcetool accessmcpresource fetchrules
""")
# These change only the agent's own notes, or talk to its user.
_BOOKKEEPING = wordset("""
    todowrite todoread writetodos updatetodolist tasktracker updateplan think sequentialthinking
    enterplanmode exitplanmode planmoderespond askuserquestion askfollowupquestion askuser
    requestuserinput question requestcondensation skill activateskill
""")
# Claude Code's task list. In snake case these are as likely a real tracker's.
_BOOKKEEPING_EXACT = wordset("TaskCreate TaskUpdate TaskList TaskGet")
_WRITE_TOOLS = wordset("""
    write writefile writetofile edit editfile multiedit notebookedit editnotebook replace
    replaceinfile searchreplace searchandreplace strreplace applypatch applydiff patch
    insertcontent deletefile savememory writestdin killshell killbash executeipythoncell
""")
_EDITORS = wordset("strreplaceeditor strreplacebasededittool texteditor fileeditor memory")
_FINAL_ANSWER_TOOLS = wordset("""
    finalanswer finalresult finaloutput finalresponse finish structuredoutput attemptcompletion
    jsontoolcall setmodelresponse
""")

_SHELL_WORDS = wordset("bash shell sh zsh terminal command commands cmd exec")
_SHELL_FILLERS = wordset("run execute local container in tool system")
_COMMAND_KEYS = ("command", "cmd", "commands", "script", "input")
# What shell tools take beside the command, compared without case or separators.
_SHELL_SETTINGS = wordset("""
    args cwd workdir workingdir workingdirectory directory dirpath env shell login tty stdin
    description explanation justification reason timeout timeoutms timeoutseconds timeoutsec
    background isbackground runinbackground requiresapproval restart session sessionid
""")
# A lower-case program or a path, after any variables: neither SQL nor a sentence.
_COMMAND_LINE = re.compile(r"\s*(?:\w+=\S*\s+)*[a-z./~(][\w./~+-]*(?:\s|;|$)")
_RUN_WORDS = _SHELL_WORDS | wordset("run execute powershell process sandbox")
_OTHER_LANGUAGES = wordset("sql db database redis python code js javascript browser editor")


def classify_known_tool(call: Call) -> Classification | None:
    if own_tool(call.name, call.description):
        return read("it is one of Mayday's own tools")
    if call.upstream or call.name.startswith("mcp__"):
        return None  # a server's `think` or `todo_write` is not the agent's
    name = _normalize_name(call.name)
    if name in _EDITORS and isinstance(call.arguments, dict) and "command" in call.arguments:
        if call.arguments["command"] == "view":
            return read("the editor's command is view")
        return write("the editor's command is not view")
    if name in _READ_TOOLS:
        return read("it is a built-in tool that only looks")
    if name in _BOOKKEEPING or call.name in _BOOKKEEPING_EXACT:
        return read("it is an agent's own bookkeeping")
    if name in _WRITE_TOOLS:
        return write("it is a built-in tool that makes changes")
    return read("it only carries the final answer") if _is_known_final(call) else None


def is_final_answer(call: Call, tools: Tools) -> bool:
    """Whether the call is only a way to hand over the answer."""
    is_final = _is_known_final(call) or first_match(tools.final, call.names)
    return bool(is_final) and not first_match(tools.write, call.names)


def is_shell(call: Call) -> bool:
    """By its name. Only then can its command show that a call is a read."""
    if call.method or (call.name == "exec" and isinstance(call.arguments, str)):
        return False  # Codex's free-form `exec` takes JavaScript
    if _is_shell_name(call.name[:MAX_NAME]):
        return True
    return bool(call.aliases) and any(_is_shell_name(name[:MAX_NAME]) for name in call.aliases)


def shell_command_of(call: Call) -> str | None:
    """The command line that a shell tool is asked to run. An argument vector is quoted."""
    return _command_in(call.arguments) if is_shell(call) else _command_of_unnamed_shell(call)


def _command_of_unnamed_shell(call: Call) -> str | None:
    """A tool of any name is a shell if it takes a command line, and only a shell's settings."""
    arguments = call.arguments
    if call.method or not isinstance(arguments, dict):
        return None
    if "command" not in arguments and "cmd" not in arguments:
        return None
    if not all(
        _normalize_name(key) in _SHELL_SETTINGS for key in arguments.keys() - {"command", "cmd"}
    ):
        return None
    words, line = set(split_words(bare_name(call.name))), command_argument(call)
    if not line or words & READ_VERBS or words & _OTHER_LANGUAGES:
        return None
    is_keyword = line.isidentifier() and not words & _RUN_WORDS  # `start`, to a device
    return line if _COMMAND_LINE.match(line[:1000]) and not is_keyword else None


def command_argument(call: Call) -> str | None:
    """What a tool that isn't named like a shell may run."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {}
    given = {key: arguments[key] for key in ("command", "cmd", "args") if key in arguments}
    return _command_in(given)


def _command_in(arguments: Any) -> str | None:
    if isinstance(arguments, str):
        return arguments
    if not isinstance(arguments, dict):
        return shlex.join(arguments) if _is_string_list(arguments) else None
    if isinstance(arguments.get("action"), dict):
        arguments = arguments | arguments["action"]
    lines = [_command_line(key, arguments) for key in _COMMAND_KEYS if arguments.get(key)]
    return "\n".join(filter(None, lines)) if lines and all(lines) else None


def _command_line(key: str, arguments: dict[str, Any]) -> str | None:
    value, extra = arguments[key], arguments.get("args") or []
    if _is_string_list(value):
        value = "\n".join(value) if key == "commands" else shlex.join(value)
    if not isinstance(value, str) or not (isinstance(extra, str) or _is_string_list(extra)):
        return None
    return f"{value} {extra if isinstance(extra, str) else shlex.join(extra)}" if extra else value


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


@lru_cache(maxsize=4096)
def _is_shell_name(name: str) -> bool:
    words = set(split_words(bare_name(name)))
    return bool(words & _SHELL_WORDS) and words <= _SHELL_WORDS | _SHELL_FILLERS


def _is_known_final(call: Call) -> bool:
    if call.upstream or call.method or call.opaque:
        return False
    return _normalize_name(call.name) in _FINAL_ANSWER_TOOLS or call.name.startswith(
        "final_result_"
    )


def _normalize_name(name: str) -> str:
    return bare_name(name).lower().replace("_", "").replace("-", "")
