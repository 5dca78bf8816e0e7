"""Apply an upstream's contract to a request or a reply."""

from typing import Any

from msgspec.structs import replace

from proxy.config.base import as_list
from proxy.config.contracts import Batch, Contract
from proxy.config.selectors import parse_selector
from proxy.core.call import Effect
from proxy.core.routes.categories import Diagnosis, most_severe
from proxy.core.routes.exchange import MAX_ITEMS, HttpExchange, as_dict, as_text, one_line
from proxy.core.routes.statuses import status_category
from proxy.core.routes.types import HttpRequest


def contract_effect(contract: Contract | None, request: HttpRequest) -> Effect | None:
    effect = _effect(HttpExchange(request, contract=contract))
    rest, path = plain_path(request.rest), plain_path(request.path)
    if effect is None and (rest, path) != (request.rest, request.path):
        plain = HttpExchange(replace(request, rest=rest, path=path), contract=contract)
        return "write" if _effect(plain) == "write" else None
    return effect


def plain_path(path: str) -> str:
    """Without the doubled and trailing slashes that most servers overlook."""
    return "/" + "/".join(filter(None, path.split("/")))


def contract_tool_effect(contract: Contract | None, tool_name: str) -> Effect | None:
    return _effect(HttpExchange.of_tool(tool_name, True, contract))


def idempotency_key(contract: Contract | None, request: HttpRequest) -> str | None:
    """The request's key, if this upstream is known to honour it."""
    return HttpExchange(request).first_text(contract.idempotency_key) if contract else None


def by_rules(exchange: HttpExchange) -> Diagnosis | None:
    if not (contract := exchange.contract):
        return None
    for rule in contract.rules:
        if exchange.matches(rule.when):
            code = exchange.codes[0][0] if rule.route != "ok" and exchange.codes else None
            evidence = f"A rule of the {contract.name} contract"
            label = f"{contract.name}:{code or rule.route}"
            return Diagnosis(rule.route, evidence, label, code, why=rule.why)
    return None


def by_batches(exchange: HttpExchange) -> Diagnosis | None:
    if not exchange.contract or not exchange.succeeded:
        return None
    for batch in exchange.contract.batches:
        applies = batch.when is None or exchange.matches(batch.when)
        if applies and (diagnosis := _read_batch(exchange, exchange.contract, batch)):
            return diagnosis
    return None


def by_codes(exchange: HttpExchange) -> Diagnosis | None:
    """The most specific code that the contract knows. None leaves the reply to its status."""
    if not (contract := exchange.contract):
        return None
    for codes in exchange.codes:
        known = {
            category: code
            for code in reversed(codes)
            if (category := contract.category_of(code)) and category != "by_status"
        }
        if known:
            worst = most_severe(known)
            code = next(code for category, code in known.items() if category == worst)
            evidence = f"The {contract.name} contract knows {code}"
            return Diagnosis(worst, evidence, f"{contract.name}:{code}", code)
    return None


def marks_failure(exchange: HttpExchange) -> bool:
    contract = exchange.contract
    return contract is not None and any(map(exchange.matches, contract.failed_when))


def _effect(exchange: HttpExchange) -> Effect | None:
    if not exchange.contract:
        return None
    if any(map(exchange.matches, exchange.contract.writes)):
        return "write"
    if any(map(exchange.matches, exchange.contract.reads)):
        return "read"
    return "write" if any(map(exchange.matches, exchange.contract.rpc)) else None


def _read_batch(exchange: HttpExchange, contract: Contract, batch: Batch) -> Diagnosis | None:
    failed = _items(exchange, batch.failed)
    # A failure may stand in the part of a batch's reply that was cut off.
    unseen = not exchange.reply.whole and exchange.request.writes
    if not failed and not (unseen and "request" in (batch.when or {})):
        return None
    done = _items(exchange, batch.completed)
    label = f"{contract.name}:partial"
    if done or unseen or not batch.completed:
        ids = [_item_id(item, number) for number, item in enumerate(done[:MAX_ITEMS], 1)]
        why = "The batch's reply was too long to read whole, so some items may have failed."
        if failed:
            others = f"{len(done)} completed" if done else "the rest may have completed"
            why = f"The reply reports {len(failed)} of the items as failed, and {others}."
        return Diagnosis("inspect", "", label, partial=True, completed=ids, why=why)
    categories = dict(_item_category(exchange, contract, batch, item) for item in failed)
    category = most_severe(categories)
    code = categories[category]
    return Diagnosis(category, "Every item failed", f"{contract.name}:{code or 'rejected'}", code)


def _items(exchange: HttpExchange, selectors: list[str]) -> list[Any]:
    return [item for value in exchange.find_all(selectors) for item in as_list(value)]


def _item_id(item: Any, number: int) -> str:
    return one_line(as_text(item) or as_text(as_dict(item).get("id")) or f"item {number}")


def _item_category(
    exchange: HttpExchange, contract: Contract, batch: Batch, item: Any
) -> tuple[str, str | None]:
    queries = (parse_selector(selector).query for selector in batch.code)
    codes = exchange.codes_among(value for query in queries if query for value in query(item))
    for code in codes:
        if (category := contract.category_of(code)) and category != "by_status":
            return category, code
        if len(code) == 3 and code.isdecimal() and code[0] in "45":
            return status_category(int(code), exchange.request.writes), code
    return batch.route, next(iter(codes), None)
