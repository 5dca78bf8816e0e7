"""A real model's own call, sampled at temperature 0.8, meets a gate."""

import pytest

from tests.real_model import shop

pytestmark = pytest.mark.real_model


@pytest.mark.parametrize(("stream", "seed"), [(False, 1), (True, 2)], ids=["whole", "streamed"])
async def test_a_call_to_a_gated_tool_is_withheld(mayday, llama, stream, seed):
    m = await mayday(shop.policy(llama, on_blocked="error"))
    heard = await shop.agent(m, stream, seed=seed).turn()
    assert heard.error, f"the gate did not fire on: {heard.text or heard.calls}"
    assert "Refunds are checked" in heard.error["message"]
    assert not heard.calls and b"tool_call" not in heard.raw
    [blocked] = (await m.signal())["blocked_calls"]
    assert (blocked["tool"], blocked["arguments"]["order"]) == ("refund_order", "A-17")
