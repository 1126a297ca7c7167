"""How soon a receiver that waits in another process wakes, on SQLite and on PostgreSQL.

A child process waits in `Mailbox.receive`. After a random pause of 30 to 80 ms, so that the child
is idle and its polling cannot fall into step, the parent sends. The time runs from just before
`send`, so it includes the durable commit, until `receive` returns, on the machine's monotonic
clock. PostgreSQL is a server of its own on loopback. Both stores flush every commit to the disk.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from agentkit.messages import Mailbox
from agentkit.store import open_store
from benchmarks._measure import report
from tests.stores import postgres_programs, running_postgres

ROUNDS = 100
RECEIVER = """
import sys, time, anyio
from agentkit.messages import Mailbox
from agentkit.store import open_store

async def main(mail):
    for _ in range(int(sys.argv[2])):
        (envelope,) = await mail.receive("bo")
        woke = time.monotonic()
        mail.ack(envelope.id)
        print(woke, flush=True)

with open_store(sys.argv[1]) as store:
    anyio.run(main, Mailbox(store))
"""


def measure(label, location):
    pauses, delays = random.Random(0), []
    command = [sys.executable, "-c", RECEIVER, location, str(ROUNDS + 1)]
    with open_store(location) as store, subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        mail = Mailbox(store)
        for _ in range(ROUNDS + 1):
            time.sleep(pauses.uniform(0.03, 0.08))
            start = time.monotonic()
            mail.send("ana", "bo", "ping")
            delays.append((float(child.stdout.readline()) - start) * 1000)
    del delays[0]  # it includes the child's start
    report(f"{label}: send to wake in another process, median ms", median(delays), at_most=50)
    report(f"{label}: the same, 95th percentile ms", quantiles(delays, n=20)[-1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure("SQLite", str(Path(folder, "store.db")))
    if postgres_programs():
        with running_postgres(durable=True) as server, server.database() as url:
            measure("PostgreSQL", url)
    else:
        print("skipped: needs PostgreSQL's initdb and pg_ctl")
