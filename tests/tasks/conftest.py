import pytest

from agentkit.tasks import TaskRegistry


@pytest.fixture
def tasks(store):
    return TaskRegistry(store)
