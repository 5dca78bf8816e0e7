import pytest

from tests.support.conversation import ALL_FORMATS


@pytest.fixture(params=ALL_FORMATS)
def format(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
