"""The programs that are known to only read, and with which arguments."""

from proxy.core.effects.shell.filters import awk_reads, sed_reads
from proxy.core.effects.shell.git import git_reads
from proxy.core.effects.shell.options import (
    Check,
    getopts,
    only_options,
    subcommands,
    without_options,
)
from proxy.core.effects.shell.syntax import UNKNOWN
from proxy.core.effects.sql import classify_sql
from proxy.core.effects.vocabulary import wordset

# No argument makes these write.
_ALWAYS_READ = wordset("""
    : true false cd pushd popd pwd echo exit sleep ls dir cat tac nl head tail wc cut tr paste
    join comm column fold fmt expand unexpand rev seq grep egrep fgrep zgrep zcat bzcat xzcat diff
    cmp stat du df basename dirname realpath readlink which whereis type whoami id groups uname
    arch nproc uptime free ps pgrep lsof lscpu lsblk who w printenv locale od hexdump strings
    md5sum sha1sum sha256sum sha512sum shasum cksum expr bc jq cal getent numfmt
""")
_TOOLCHAINS = wordset("python python3 node npm pip pip3 java go cargo rustc ruby gcc make docker")
_FIND_WRITES = wordset("-delete -fprint -fprint0 -fprintf -fls")

_CURL_SHORT = "sSLfiIvkgG46m:H:A:u:X:o:w:"
_CURL_LONG = """
    silent show-error location fail include head verbose insecure compressed globoff max-time=
    connect-timeout= retry= header= user-agent= user= request= output= write-out= url=
"""


def only_reads(words: list[str]) -> bool:
    program, *arguments = words or [":"]
    if program in _ALWAYS_READ:
        return True
    if program == "printf":
        return bool(arguments) and not arguments[0].startswith(("-v", UNKNOWN))
    if any(UNKNOWN in word for word in arguments):
        return False  # it may turn out to be an option
    if program in _TOOLCHAINS and arguments in (["--version"], ["-V"]):
        return True
    return program in _CHECKS and _CHECKS[program](arguments)


def is_known(program: str) -> bool:
    return program in _CHECKS


def _curl_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, _CURL_SHORT, _CURL_LONG)
    if parsed is None:
        return False
    options, urls = parsed
    for name, value in options:
        if (
            (name in ("-X", "--request") and value not in ("GET", "HEAD"))
            or (name in ("-o", "--output") and value not in ("-", "/dev/null"))
            or (name in ("-w", "--write-out") and ("%output" in value or value.startswith("@")))
            or (name in ("-H", "--header") and ("method" in value.lower() or value[:1] == "@"))
        ):
            return False
    urls += [value for name, value in options if name == "--url"]
    return all(
        (url.startswith(("http://", "https://")) or ":/" not in url) and "mutation" not in url
        for url in urls
    )


def _date_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, "uRId:r:", "utc date= iso-8601 reference=")
    return parsed is not None and all(operand.startswith("+") for operand in parsed[1])


def _gh_reads(arguments: list[str]) -> bool:
    if arguments[:1] == ["api"]:  # a field makes it a POST
        return only_options("iq:", "paginate include jq= slurp", operands=1)(arguments[1:])
    is_object = arguments[:1] in (["pr"], ["issue"], ["repo"], ["run"], ["release"], ["workflow"])
    reads = is_object and subcommands("list", "view", "diff", "checks", "status")(arguments[1:])
    return (reads or arguments[:1] == ["search"]) and without_options("w", "web")(arguments)


def _kubectl_reads(arguments: list[str]) -> bool:
    if arguments[:1] in (["-n"], ["--namespace"], ["--context"]):
        arguments = arguments[2:]
    reads = subcommands("get", "describe", "logs", "top", "explain", "version", "api-resources")
    return reads(arguments) and without_options("", "kubeconfig profile-output log-file")(arguments)


def _read_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, "rd:")
    return parsed is not None and all(n.isidentifier() and n.islower() for n in parsed[1])


def _sqlite_reads(arguments: list[str]) -> bool:
    parsed = [word for word in arguments if word not in ("-header", "-column", "-csv", "-json")]
    if len(parsed) != 2 or any(word.startswith("-") for word in parsed):
        return False
    return parsed[1] in (".tables", ".schema") or classify_sql(parsed[1]).is_read


def _psql_reads(arguments: list[str]) -> bool:
    parsed = getopts(arguments, "tAqXxc:d:h:p:U:", "command= dbname= host= port= username= csv")
    statements = (
        [value for name, value in parsed[0] if name in ("-c", "--command")] if parsed else []
    )
    return bool(statements) and classify_sql("\n;".join(statements)).is_read


def _python_reads(arguments: list[str]) -> bool:
    return arguments[:2] == ["-m", "pip"] and _pip_reads(arguments[2:])


def _pip_reads(arguments: list[str]) -> bool:
    reads = subcommands("list", "show", "freeze", "check")
    return reads(arguments) and without_options("", "log python")(arguments)


_CHECKS: dict[str, Check] = {
    "awk": awk_reads,
    "base64": only_options("dw:", "decode wrap="),
    "command": subcommands("-v", "-V"),
    "curl": _curl_reads,
    "date": _date_reads,
    "docker": subcommands("ps", "images", "logs", "inspect", "info", "version", "compose ps"),
    "env": only_options("", operands=0),
    "fd": without_options("xX", "exec exec-batch"),
    "file": without_options("C", "compile"),
    "find": _FIND_WRITES.isdisjoint,
    "gawk": awk_reads,
    "gh": _gh_reads,
    "git": git_reads,
    "hostname": only_options("fsiI", operands=0),
    "kubectl": _kubectl_reads,
    "npm": subcommands("ls", "list", "view", "outdated"),
    "pip": _pip_reads,
    "pip3": _pip_reads,
    "psql": _psql_reads,
    "python": _python_reads,
    "python3": _python_reads,
    "read": _read_reads,
    "rg": without_options("", "pre hostname-bin"),
    "sed": sed_reads,
    "set": lambda words: all(w == "pipefail" or set(w) <= set("-+euxo") for w in words),
    "sort": without_options("o", "output compress-program"),
    "sqlite3": _sqlite_reads,
    "tee": lambda words: set(words) <= {"-a", "/dev/null", "/dev/stderr"},
    "test": lambda words: "-v" not in words,
    "tree": without_options("oR"),
    "uniq": only_options("cdDuif:s:w:", "count repeated unique ignore-case", operands=1),
    "xxd": only_options("pbul:s:c:g:", operands=1),
}
