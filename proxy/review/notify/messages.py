"""What a notification says. E-mail addresses are masked in all of it."""

from typing import Any

from proxy.config.review import Admin
from proxy.config.urls import local_url
from proxy.core.redaction import excerpt, mask_addresses_in
from proxy.core.signal import Decision, Signal, decision_view, signal_view
from proxy.core.signals.notifications import NotificationKind

Payload = dict[str, Any]

_MAX_SLACK_LINKS = 10


def inbox_url(admin: Admin, served_at: str | None) -> str:
    """`served_at` is where this process serves reviewers, if it does."""
    return admin.url or local_url(served_at.removeprefix("http://") if served_at else admin.listen)


def build_payload(
    signals: list[Signal], news: NotificationKind, inbox: str, decision: Decision | None = None
) -> Payload:
    """The first unresolved signal as the API returns it, plus a short entry for each signal."""
    first = next((signal for signal in signals if signal.status != "resolved"), signals[0])
    group = [
        {
            "id": signal.id,
            "tenant_id": signal.tenant_id,
            "run_id": signal.run_id,
            "status": signal.status,
            "url": f"{inbox}/signals/{signal.id}",
        }
        for signal in signals
    ]
    more: Payload = {
        "event": f"signal.{news}",
        "url": f"{inbox}/signals/{first.id}",
        "group": group,
    }
    if decision:
        more["decision"] = decision_view(decision)
    payload: Payload = mask_addresses_in(signal_view(first) | more)
    return payload


def slack_message(payload: Payload) -> dict[str, Any]:
    """Agents' words go only into `plain_text`, where Slack makes no mention, link or markup."""
    group, news = payload["group"], payload["event"].removeprefix("signal.")
    many = f"{len(group):,} signals" if len(group) > 1 else "Signal"
    title = f"{many} {news}: {payload['trigger']} ({payload['severity']})"
    decision = payload.get("decision", {})
    facts = {
        "Decision": decision and f"{decision['decision']} by {decision['by']}",
        "Note": decision.get("note"),
        "Told the model": decision.get("tell"),
        "Tenant": payload["tenant_id"],
        "Run": payload["run_id"],
        "Goal": payload["goal"],
        "Blocked": payload["blocked_step"],
        "Last safe state": payload["last_safe_state"],
        "Choices": ", ".join(payload["choices"]) or "none; it is resolved",
    }
    lines = [f"{name}: {excerpt(value, 300)}" for name, value in facts.items() if value]
    asked = [excerpt(question["text"], 300) for question in payload["questions"][:3]]
    links = [f"<{_escaped(payload['url'])}|Open {payload['id']}>"]
    others = [one for one in group if one["id"] != payload["id"]]
    links += [f"<{_escaped(one['url'])}|{one['id']}>" for one in others[:_MAX_SLACK_LINKS]]
    if len(others) > _MAX_SLACK_LINKS:
        links.append(f"and {len(others) - _MAX_SLACK_LINKS:,} more in the inbox")
    return {
        "text": _escaped(f"Mayday: {title}. {payload['reason']} {payload['url']}"),
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "blocks": [
            {"type": "header", "text": _plain(title, 150)},
            {"type": "section", "text": _plain("\n".join([payload["reason"], *asked]), 3000)},
            {"type": "section", "text": _plain("\n".join(lines), 3000)},
            {"type": "section", "text": {"type": "mrkdwn", "text": "\n".join(links)[:3000]}},
        ],
    }


def _plain(text: str, most: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text)[:most] or "-", "emoji": False}


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
