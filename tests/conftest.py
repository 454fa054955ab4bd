import pytest
from hypothesis import settings

import earful

pytest.register_assert_rewrite("streams")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def recognizer():
    """The real default model."""
    async with earful.Recognizer() as recognizer:
        yield recognizer


@pytest.fixture(scope="session")
def server():
    """A real `earful serve` with the default model and no API key."""
    from serving import serve

    with serve() as server:
        yield server
