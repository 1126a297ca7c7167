"""What the benchmarks share: the data sets, fair timing, and one way to report."""

import json
import sys
import time
from pathlib import Path
from statistics import median

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def dataset(name):
    """The rows of a data set, such as "livemcp/tools". Without the data, the benchmark ends."""
    if not DATA.is_dir():
        print("skipped: needs the public data sets in ../shared/data")
        sys.exit(0)
    with open(DATA / f"{name}.jsonl", "rb") as lines:
        return [json.loads(line) for line in lines]


def race(contenders, rounds=9):
    """The median seconds of each function in a dict. They take turns, so noise hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: median(seconds[1:]) for name, seconds in times.items()}  # the first warms up


def report(what, value, *, at_most=None, at_least=None):
    """Print one figure, beside its target if it has one."""
    target = ""
    if at_most is not None:
        target = f"at most {at_most}: {'met' if value <= at_most else 'MISSED'}"
    if at_least is not None:
        target = f"at least {at_least}: {'met' if value >= at_least else 'MISSED'}"
    print(f"{what:<68}{value:>12,.3f}  {target}".rstrip(), flush=True)
