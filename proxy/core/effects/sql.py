"""SQL is a read only when every statement, in every dialect that can parse it, only selects."""

import logging
import re
from functools import cache, lru_cache
from typing import Any

from proxy.core.effects.classification import Classification, read, safe_word, write
from proxy.core.effects.vocabulary import wordset

MAX_SQL = 16_384

# They differ on where strings and comments end, and so on where a second statement begins.
_DIALECTS = ("postgres", "mysql", "tsql")
_RARER_DIALECTS = ("sqlite", "bigquery", "snowflake")
_AMBIGUOUS = re.compile(r"[\\#$\[`]|--|/\*")

_EXPLAIN = re.compile(
    r"\s*explain\b(?:\s*\([\w\s,]*\)|\s+(?:analy[sz]e|verbose|query\s+plan|format\s*=\s*\w+)\b)*",
    re.IGNORECASE,
)
_SHOW = re.compile(r"""\s*show\s[\w\s.,*%'"`=]*;?\s*""", re.IGNORECASE)
_PRAGMA = re.compile(
    r"""\s*pragma\s+(?:\w+\.)?(?:table_x?info|table_list|index_list|index_x?info|database_list"""
    r"""|foreign_key_list)\s*(?:\([\w\s'"`.]*\))?\s*;?\s*""",
    re.IGNORECASE,
)
# T-SQL needs no semicolon, so `SELECT 1 SHUTDOWN` is two statements and not an alias.
_BARE_STATEMENTS = wordset("shutdown commit rollback checkpoint reconfigure revert")
# Beside the several hundred that sqlglot has a class for.
_PURE_FUNCTIONS = wordset("""
    now age date datetime time julianday strftime unixepoch curdate getdate version database total
    typeof printf to_json to_jsonb row_to_json json_build_object jsonb_build_object jsonb_agg
    json_array_length jsonb_array_length jsonb_array_elements json_each jsonb_each cardinality
    pg_size_pretty pg_relation_size pg_total_relation_size pg_database_size pg_table_size
    pg_typeof format_type current_setting unix_timestamp date_format date_part to_char
""")


def classify_sql(text: str) -> Classification:
    if len(text) > MAX_SQL:
        return write(f"its SQL is over {MAX_SQL} characters")
    return _classify(text)


@lru_cache(maxsize=64)
def _classify(text: str) -> Classification:
    if "/*!" in text or "/*M!" in text:
        return write("its SQL has a comment that MySQL runs")
    if _SHOW.fullmatch(text) or _PRAGMA.fullmatch(text):
        return read("its SQL only shows the schema or a setting")
    if explained := _EXPLAIN.match(text):
        text = text[explained.end() :]  # with ANALYZE it is run
    parsed = False
    for dialect in _DIALECTS + _RARER_DIALECTS:
        if parsed and (dialect in _RARER_DIALECTS or not _AMBIGUOUS.search(text)):
            break
        statements, splits = _parse(text, dialect)
        if splits and not statements and _AMBIGUOUS.search(text):
            return write("its SQL may hold a second statement")
        for statement in statements:
            if why := _write_reason(statement, strict=not parsed):
                return write(why)
        parsed = parsed or bool(statements)
    return read("its SQL only selects") if parsed else write("its SQL could not be parsed")


def _parse(text: str, dialect: str) -> tuple[list[Any], bool]:
    """The statements, if it parses, and whether this dialect sees more than one."""
    reader = _sqlglot().Dialect.get_or_raise(dialect)
    tokenizer, statements = reader.tokenizer(), []
    try:
        statements = reader.parser().parse(tokenizer.tokenize(text), text)
    except Exception:  # on odd input sqlglot raises more than its own errors
        statements = []
    splits = any(token.token_type.name == "SEMICOLON" for token in tokenizer.tokens[:-1])
    return [s for s in statements if s is not None and s.key != "semicolon"], splits


def _write_reason(statement: Any, strict: bool) -> str | None:
    """Only the first dialect to parse it is asked about functions: the others know fewer."""
    exp = _sqlglot().exp
    if not isinstance(statement, exp.Query | exp.Values | exp.Describe):
        return f"its SQL has a statement that is not a SELECT ({statement.key})"
    for node in statement.walk():
        if isinstance(node, exp.DML | exp.DDL | exp.Command | exp.Drop | exp.Alter):
            return f"its SQL has a nested {node.key.upper()}"
        if isinstance(node, exp.Into | exp.Lock | exp.NextValueFor):
            return "its SQL selects into something, takes a lock or advances a sequence"
        if isinstance(node, exp.Column) and node.name.lower() == "nextval":
            return "its SQL advances a sequence"
        if isinstance(node, exp.Alias | exp.TableAlias) and _is_statement(node):
            return "its SQL may hold a second statement"
        if strict and isinstance(node, exp.Anonymous | exp.AnonymousAggFunc):
            name = node.name.lower()
            if name not in _PURE_FUNCTIONS or isinstance(node.parent, exp.Dot):
                return f"its SQL calls a function that may write ({safe_word(name)})"
    return None


def _is_statement(alias: Any) -> bool:
    return alias.alias_or_name.lower() in _BARE_STATEMENTS


@cache
def _sqlglot() -> Any:
    import sqlglot

    # Its warnings quote the statement, which may hold a secret.
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    return sqlglot
