"""Worker processes share a task list while they are killed at random. The benchmark uses it too.

A worker claims a task, sends a message about it, and completes it. Each time a call has returned,
it appends a line to a log, which is then held against the store.
"""

import os
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from agentkit.messages import Mailbox
from agentkit.store import StoreError, open_store
from agentkit.tasks import ConflictError, TaskRegistry


def open_when_up(url):
    """A worker may start while the server is down, which `open_store` does not wait for."""
    for _ in range(600):
        try:
            return open_store(url)
        except StoreError as error:
            if "cannot be reached" not in str(error):
                raise
        time.sleep(0.1)
    return open_store(url)


def work(url, name, log):
    with open_when_up(url) as store, open(log, "ab", buffering=0) as lines:
        tasks, mail = TaskRegistry(store), Mailbox(store)
        parent = os.getppid()
        while os.getppid() == parent:
            claim = tasks.claim(name, lease=1)
            if claim is None:
                time.sleep(0.02)
                continue
            id = claim.task.id
            sent = mail.send(name, "lead", f"{name} {claim.token}")
            lines.write(f"sent {sent.id} {name}\n".encode())
            time.sleep(random.uniform(0, 0.02))
            try:
                tasks.update(id, status="completed", token=claim.token)
            except ConflictError:  # The lease ended first.
                continue
            lines.write(f"completed {id} {name}\n".encode())


def run(url, folder, count, kills, *, workers=8, halfway=lambda: None, seconds=150):
    """Work through `count` tasks, with `kills` spread over them. Gives what happened, counted."""
    dice, log, errors = random.Random(1), Path(folder, "log"), Path(folder, "errors")
    log.touch()
    started = []

    def start():
        command = [sys.executable, __file__, url, f"worker-{len(started)}", log]
        with open(errors, "ab") as stderr:
            started.append(subprocess.Popen(command, stderr=stderr))
        return started[-1]

    with open_store(url) as store:
        tasks = TaskRegistry(store)
        for n in range(count):
            earlier = range(max(1, n - 60), n + 1)
            tasks.create(f"task {n}", blocked_by=dice.sample(earlier, min(n, dice.randrange(4))))
        deadline = time.monotonic() + seconds
        try:
            alive = [start() for _ in range(workers)]
            while (done := tasks.counts()["completed"]) < count and not errors.read_text():
                assert time.monotonic() < deadline, f"only {done} of {count} were completed"
                if halfway and done >= count / 2:
                    halfway()
                    halfway = None
                # A worker that is still starting has nothing to lose, so a busy one is picked.
                busy = [started[int(t.owner[7:])] for t in tasks.list(status="in_progress")]
                busy = [process for process in busy if process in alive]
                if busy and len(started) - workers < kills * done / count:
                    victim = dice.choice(busy)
                    victim.kill()
                    alive[alive.index(victim)] = start()
                time.sleep(0.02)
        finally:
            for process in started:
                process.kill()
                process.wait()
        assert errors.read_text() == "", errors.read_text()
        return {"kills": len(started) - workers} | audit(store, log.read_text().splitlines())


def audit(store, lines):
    tasks = TaskRegistry(store)
    everything = tasks.list()
    histories = {task.id: tasks.history(task.id) for task in everything}
    completions = {
        id: [change for change in history if change.fields.get("status") == "completed"]
        for id, history in histories.items()
    }
    claims = {
        id: [c for c in history if c.action == "claimed"] for id, history in histories.items()
    }
    told = [line.split()[1:] for line in lines if line.startswith("completed")]
    sent = {line.split()[1] for line in lines if line.startswith("sent")}
    inbox = Mailbox(store).read("lead")
    return {
        "acknowledged sends": len(sent),
        "expired leases": sum(c.action == "expired" for h in histories.values() for c in h),
        "faults": {
            "not completed exactly once": sum(len(found) != 1 for found in completions.values()),
            "claimed before a blocker was completed": sum(
                claims[task.id][0].cursor < completions[blocker][0].cursor
                for task in everything
                for blocker in task.blocked_by
            ),
            "acknowledged completions lost": sum(completions[id][0].actor != by for id, by in told),
            "completions acknowledged twice": len(told) - len(Counter(id for id, _ in told)),
            "acknowledged sends lost": len(sent - {envelope.id for envelope in inbox}),
            "sends delivered twice": len(inbox) - len({e.message.content for e in inbox}),
        },
    }


if __name__ == "__main__":
    work(*sys.argv[1:])
