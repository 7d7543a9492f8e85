import pytest

from tests.serve.scene import Scene


@pytest.fixture
async def scene():
    async with Scene() as scene:
        yield scene


@pytest.fixture
async def filed(tmp_path):
    """A scene that other processes can join."""
    async with Scene.with_file(tmp_path) as scene:
        yield scene
