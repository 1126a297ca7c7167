import subprocess
import sys
from pathlib import Path

from agentkit.tasks import TaskRegistry
from agentkit.teams import Team

LEAD = Path(__file__).resolve().parents[2] / "examples" / "team" / "lead.py"


def test_a_lead_and_two_worker_processes_finish_the_manual(tmp_path, store_url, store):
    command = [sys.executable, LEAD, tmp_path / "out", store_url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150)
    assert done.returncode == 0, done.stderr

    for name in ("ana", "bo"):
        steps = [f"rejected the plan of {name}", f"approved the plan of {name}", f"{name}: Wrote"]
        places = [done.stdout.index(step) for step in steps]
        assert places == sorted(places)
    assert "Stopped: ana, bo." in done.stdout
    assert done.stdout.count("Wrote") == len(list(tmp_path.glob("out/*.md"))) == 5
    tasks = TaskRegistry(store, "manual").list()
    assert [task.status for task in tasks] == ["completed"] * 5
    assert {task.owner for task in tasks} == {"ana@manual", "bo@manual"}
    assert Team.all(store) == []
