"""`agentkit demo`."""

import tempfile
from pathlib import Path

import anyio
import click

from agentkit.cli._output import echo_json, json_option


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Watch a scripted model work on real files, offline, in a temporary folder."""
    # Imported here, since `agentkit --help` loads every command.
    from agentkit.cli._demo import hosting, learning, runtime, teamwork
    from agentkit.cli._demo.stage import Stage

    with tempfile.TemporaryDirectory(prefix="agentkit-demo-") as folder:
        stage = Stage(Path(folder).resolve(), live=not as_json)
        for act in (runtime, hosting, teamwork, learning):
            anyio.run(act.play, stage)
    if as_json:
        echo_json(stage.scenes)
