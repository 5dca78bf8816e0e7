from functools import partial

import pytest

from tests.story.agent import Agent
from tests.support.conversation import ALL_FORMATS, HELD

WAYS = [(format, None) for format in ALL_FORMATS] + sorted(HELD)


@pytest.fixture(params=WAYS, ids=lambda way: "-".join(filter(None, way)))
def way(request):
    """Each format, and each way in which a provider holds the history."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def agent_on(request, way, model):
    yield partial(Agent, format=way[0], stream=request.param, held_by=way[1])
    assert model.refusals == []
