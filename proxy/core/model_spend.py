"""Spend by model, as a run and the monthly usage records keep it."""

import json

from msgspec import Struct

MAX_MODELS = 16
OTHER_MODELS = "(other)"


class ModelSpend(Struct, frozen=True, array_like=True, gc=False):
    tokens: int = 0
    nanos: int = 0  # billionths of a dollar
    unpriced_tokens: int = 0  # those of `tokens` that `nanos` leaves out

    def __add__(self, other: "ModelSpend") -> "ModelSpend":
        return ModelSpend(
            self.tokens + other.tokens,
            self.nanos + other.nanos,
            self.unpriced_tokens + other.unpriced_tokens,
        )

    def __bool__(self) -> bool:
        return bool(self.tokens or self.nanos or self.unpriced_tokens)


def add_spend(by_model: dict[str, ModelSpend], model: str, spend: ModelSpend) -> None:
    """A negative amount takes back an earlier one, from wherever that was put."""
    if model not in by_model and (len(by_model) >= MAX_MODELS or OTHER_MODELS in by_model):
        model = OTHER_MODELS
    if total := by_model.get(model, ModelSpend()) + spend:
        by_model[model] = total
    else:
        by_model.pop(model, None)


def price_line(model: str) -> str:
    """What to fill in under the policy's `prices`, in dollars per million tokens."""
    name = "*" if model in ("", OTHER_MODELS) else model
    return f"{json.dumps(name)}: {{input: …, output: …}}"
