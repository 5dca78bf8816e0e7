"""Database clients, by the statements that they are given."""

import re
from collections.abc import Callable

from proxy.core.effects.shell.syntax import UNKNOWN, Command
from proxy.core.effects.vocabulary import wordset

_SQL_CLIENTS = wordset("""
    psql pgcli mysql mariadb mycli sqlite3 duckdb sqlcmd cqlsh clickhouse-client snowsql usql
""")
_OPTION = re.compile(r"^--[\w-]+=|^-[ceQq](?=\w+\s)")
_LITERAL = re.compile(r"'[^']*'|--\s[^\n]*|/\*[^*]*\*/")
_SQL_CHANGE = re.compile(
    r"(?:^|[;()\n]|\banalyze\b)\s{0,64}(?:(?:insert|update|delete|drop|alter|create|truncate|grant"
    r"|revoke|merge|replace|rename|call|do|source|\\i|\.read|\.import|\.restore)\s+[^\s(]"
    r"|\\?copy\s+\S+\s+from\b)",
    re.IGNORECASE,
)
_SQL_READ = re.compile(
    r"(?:^|[;\n])\s{0,64}(?:(?:select|show|describe|desc|explain|with|pragma|table)\s|[\\.][a-z])",
    re.IGNORECASE,
)
_SCRATCH = re.compile(r":memory:|/tmp/.*|(?:.*/)?test[\w-]*\.(?:db|sqlite3?)")
_MONGO_CHANGE = re.compile(
    r"\.(?:drop|delete|remove|insert|update|replace|bulkWrite|create|rename|findOneAnd|findAndM)"
    r"\w{0,20}\("
)
_CYPHER_CHANGE = re.compile(r"\b(?:delete|create|merge|set|remove|drop)\s", re.IGNORECASE)
_REDIS_CHANGE = re.compile(
    r"flush(?:all|db)|del|unlink|[mh]?set(?:ex|nx)?|[hx]del|[lr](?:push|pop)|[szx]add|[lsz]rem"
    r"|p?expire|rename|(?:incr|decr)(?:by)?|[lx]trim|shutdown|eval|restore|replicaof"
)
_REDIS_READ = wordset("get mget hget hgetall keys scan type ttl exists lrange smembers info")


def spells_sql_change(command: Command) -> bool:
    return any(_SQL_CHANGE.search(text) for text in _statements(command))


def _statements(command: Command) -> list[str]:
    texts = [*command.words[1:], command.stdin or ""]
    return [_LITERAL.sub("''", _OPTION.sub("", text)) for text in texts]


def _sql_changes(command: Command) -> bool:
    """With no statement in sight, it runs a file or a pipe, which may hold anything."""
    if command.words[0] in ("sqlite3", "duckdb") and any(map(_SCRATCH.fullmatch, command.words)):
        return False
    runs_file = any(word == "-f" or word.startswith("--file") for word in command.words)
    shows_read = any(_SQL_READ.search(text) for text in _statements(command))
    return spells_sql_change(command) or runs_file or not shows_read


def _mongo_changes(command: Command) -> bool:
    texts = [*command.words, command.stdin or ""]
    return any(_MONGO_CHANGE.search(text) or text.endswith(".js") for text in texts)


def _redis_changes(command: Command) -> bool:
    for word in " ".join([*command.words, command.stdin or ""]).lower().split():
        if word in _REDIS_READ or _REDIS_CHANGE.fullmatch(word):
            return word not in _REDIS_READ
    return command.words[-1] == UNKNOWN and command.piped


def _cypher_changes(command: Command) -> bool:
    return any(_CYPHER_CHANGE.search(text) for text in _statements(command))


CHECKS: dict[str, Callable[[Command], bool]] = {
    **dict.fromkeys(_SQL_CLIENTS, _sql_changes),
    **dict.fromkeys(("bq", "cockroach", "clickhouse", "turso", "snow"), spells_sql_change),
    "cypher-shell": _cypher_changes,
    **dict.fromkeys(("mongo", "mongosh"), _mongo_changes),
    **dict.fromkeys(("redis-cli", "valkey-cli"), _redis_changes),
}
