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

    with serve("--wyoming-port", 0) as server:
        yield server


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    import tiny_granite

    return tiny_granite.save(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EARFUL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
