"""General tools, whose arguments say what a call does: shells, SQL, GraphQL and HTTP clients."""

import re
from typing import Any

from proxy.core.call import Call
from proxy.core.effects.classification import MAX_PARSED, Classification, write
from proxy.core.effects.http import SAFE_METHODS, classify_graphql, classify_request
from proxy.core.effects.known_tools import is_shell, shell_command_of
from proxy.core.effects.names import MAX_DESCRIPTION, MAX_NAME, bare_name, is_action, split_words
from proxy.core.effects.shell import classify_shell
from proxy.core.effects.shell.syntax import UNSAFE_VARIABLE, is_harmless_variable
from proxy.core.effects.sql import classify_sql
from proxy.core.effects.vocabulary import PLAIN_READS, RUN_VERBS, wordset
from proxy.core.json import children

_DATABASES = wordset("""
    sql db database sqlite postgres postgresql pg psql mysql mssql bigquery snowflake clickhouse
    duckdb redshift athena
""")
_SQL_KEYS = ("sql", "sql_query", "sqlQuery", "query", "queries", "statement", "statements")
_MAX_STATEMENTS = 20
_SQL_WRITE = (
    r"insert\s+into|delete\s+from|update\s+\S+\s+set\b"
    r"|(?:drop|alter|create|truncate)\s+(?:table|database|schema|index|view|user|role)\b"
    r"|replace\s+into\s+\S+\s*(?:\(|values|select|set)|merge\s+into\s.{0,100}\susing\b"
    r"|call\s+[\w.]+\([^()]*\)[\s;]*$|vacuum(?:\s+(?:full|analyze)\b|[\s;]*$)"
    r"|copy\s.{0,200}\s(?:from|to)\s+(?:stdin|stdout|program|')"
)
_SQL_OPENING = re.compile(
    rf"[\s(]*(?:--|/\*|select\b|with\b.*\bas\b|update\s.*\sset\b|{_SQL_WRITE})",
    re.IGNORECASE | re.DOTALL,
)
_HAS_WRITE = re.compile(rf"(?:^|[;(\n])\s{{0,64}}(?:{_SQL_WRITE})", re.IGNORECASE | re.DOTALL)
# Cypher, Flux and the like have no parser here, but these are a change in any of them.
_CHANGES_DATA = re.compile(
    r"^\s*(?:DROP|DELETE|UPDATE|INSERT|CREATE|MERGE|ALTER|TRUNCATE|GRANT)\s"
    r"|\)\s+(?:DETACH DELETE|DELETE|SET|CREATE|MERGE|REMOVE)\s|\|>\s*to\("
)
_HTTP_CLIENT = wordset("http https fetch request requests curl api web url make send call rest")
_METHODS = SAFE_METHODS | wordset("POST PUT PATCH DELETE")


def classify_arguments(call: Call) -> Classification | None:
    if is_shell(call):
        return _classify_shell_tool(call)
    if not call.arguments or len(call.name) > MAX_NAME:
        return None
    words = split_words(bare_name(call.name))
    found = (
        _classify_graphql_tool(call, words)
        or _classify_sql_tool(call, words)
        or _classify_http_tool(call.arguments, words)
    )
    return found if found and (not found.is_read or _only_runs(words)) else None


def _only_runs(words: list[str]) -> bool:
    """`save_query` and `export_sql` do something with a SELECT besides running it."""
    if set(words) <= _HTTP_CLIENT:
        return True
    is_general = {"query", "graphql", "gql", "statement", *_DATABASES}.intersection(words)
    acts = any(is_action(word) or word == "schedule" for word in set(words) - RUN_VERBS)
    return bool(is_general) and not acts


def _classify_shell_tool(call: Call) -> Classification:
    command = shell_command_of(call)
    if command is None:
        return write("it is a shell, and no command shows that this call only reads")
    if isinstance(call.arguments, dict):
        action = call.arguments.get("action")
        settings = call.arguments | action if isinstance(action, dict) else call.arguments
        if settings.get("is_input") in (True, "true"):
            return write("it types into a running program")
        env = settings.get("env") or {}
        if not isinstance(env, dict) or not all(is_harmless_variable(*e) for e in env.items()):
            return write(UNSAFE_VARIABLE)
    return classify_shell(command)


def _classify_graphql_tool(call: Call, words: list[str]) -> Classification | None:
    expected = "graphql" in words or "gql" in words
    return classify_graphql(call.arguments, expected) if expected or words == ["query"] else None


def _classify_sql_tool(call: Call, words: list[str]) -> Classification | None:
    arguments = call.arguments if isinstance(call.arguments, dict) else {"query": call.arguments}
    given = {key: arguments[key] for key in _SQL_KEYS if arguments.get(key)}
    if not given:
        return _find_sql_write(arguments, words)
    texts = [text for v in given.values() for text in (v if isinstance(v, list) else [v])]
    if not _expects_sql(call, words, given):
        if "query" not in words:
            return None  # a search for "drop table" drops nothing
        openings = [text[:MAX_DESCRIPTION] for text in texts if isinstance(text, str)]
        if any(_CHANGES_DATA.search(text) for text in openings):
            return write("its query changes data")
        if not any(_SQL_OPENING.match(text) for text in openings):
            return None
    if len(texts) > _MAX_STATEMENTS or not all(isinstance(text, str) for text in texts):
        return write("its SQL could not be read")
    return classify_sql("\n;".join(texts))


def _find_sql_write(arguments: dict[str, Any], words: list[str]) -> Classification | None:
    """Under an unknown key, a statement can show that a call writes, but not that it reads."""
    is_database = bool(_DATABASES.intersection(words))
    if "query" not in words and (PLAIN_READS.intersection(words) or not is_database):
        return None
    values, remaining = list(arguments.values()), MAX_PARSED
    while values:
        value = values.pop()
        if isinstance(value, dict | list):
            values += children(value)
        elif isinstance(value, str):
            if (remaining := remaining - len(value) - 1) < 0:
                return write("its arguments are too long to search for SQL")
            if _HAS_WRITE.search(value) or (is_database and _CHANGES_DATA.match(value)):
                return write("its query changes data")
    return None


def _expects_sql(call: Call, words: list[str], given: dict[str, Any]) -> bool:
    if any(key.startswith("sql") for key in given):
        return True
    if PLAIN_READS.intersection(words) and "query" not in words:
        return False
    runs = "query" in words or bool(RUN_VERBS.intersection(words))
    described = "SQL" in call.description[:MAX_DESCRIPTION]
    return "sql" in words or (runs and (described or bool(_DATABASES.intersection(words))))


def _classify_http_tool(arguments: Any, words: list[str]) -> Classification | None:
    method = arguments.get("method") if isinstance(arguments, dict) else None
    if not isinstance(method, str) or method.upper() not in _METHODS:
        return None
    if "url" in arguments or set(words) <= _HTTP_CLIENT:
        return classify_request(method, "", {})
    return None
