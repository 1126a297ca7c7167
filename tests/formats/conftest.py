import shutil
from pathlib import Path

import pytest


@pytest.fixture
def samples(tmp_path):
    """A copy of the first version's samples, for the test to change."""
    source = Path(__file__).with_name("v1")
    return shutil.copytree(source, tmp_path.resolve() / "v1", copy_function=shutil.copyfile)
