import subprocess
import sys

import pytest

TEXT = (
    "---\nname: web\ndescription: Browse café pages.\n---\n\n# Web\n\nOpen.\n\nClick.\n\nClose.\n"
)


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "skills" / "web"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_bytes(TEXT.encode())
    return folder


@pytest.fixture
def trace():
    """`trace(("tool", params, error), ...)` gives a log line."""

    def make(*steps, **fields):
        names = ("tool", "params", "error")
        return {"actual_execution": [dict(zip(names, s, strict=False)) for s in steps], **fields}

    return make


@pytest.fixture
def on_a_full_disk():
    """Runs code in a process that can write no file past `room` bytes."""

    def run(room, code, *arguments):
        start = (
            "import resource, sys\nfrom agentkit import skills\n"
            f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))\n"
        )
        command = [sys.executable, "-B", "-c", start + code, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    return run
