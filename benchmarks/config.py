"""How quickly a runaway config file is refused.

Each figure is the median time of `load_config` to refuse a file, divided by its time to load an
ordinary file of 1,000 keys. The files take turns in one process.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from agentkit.config import ConfigError, load_config
from benchmarks._measure import race, report

ORDINARY = "".join(f"key{n}: value\n" for n in range(1000))
RUNAWAYS = {
    "aliases that expand to 9^20 values": "a0: &a0 [x]\n"
    + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
    "500,000 open brackets": "[" * 500_000,
    "1,000 levels of indentation": "".join(" " * n + "a:\n" for n in range(1000)),
    "400,000 items": "a: [" + "1," * 400_000 + "]",
    "50 MiB of text": "a: " + "x" * (50 << 20),
}


def refuse(file):
    try:
        load_config(file=file)
    except ConfigError:
        return
    raise AssertionError(f"{file} was loaded")


def main():
    with TemporaryDirectory() as folder:
        ordinary = Path(folder, "ordinary.yaml")
        ordinary.write_text(ORDINARY)
        contenders = {"ordinary": partial(load_config, file=ordinary)}
        for number, (name, text) in enumerate(RUNAWAYS.items()):
            file = Path(folder, f"{number}.yaml")
            file.write_text(text)
            contenders[name] = partial(refuse, file)
        seconds = race(contenders)
    for name in RUNAWAYS:
        report(f"refusing {name} / loading 1,000 keys", seconds[name] / seconds["ordinary"])


if __name__ == "__main__":
    main()
