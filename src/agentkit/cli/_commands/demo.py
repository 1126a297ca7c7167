"""`agentkit demo`."""

import tempfile
from pathlib import Path

import anyio
import click

from agentkit.cli._demo import runtime
from agentkit.cli._demo.transcript import Transcript
from agentkit.cli._output import echo_json, json_option


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Watch a scripted model work on real files, offline, in a temporary folder."""
    transcript = Transcript(live=not as_json)
    with tempfile.TemporaryDirectory(prefix="agentkit-demo-") as folder:
        anyio.run(runtime.play, Path(folder).resolve(), transcript)
    if as_json:
        echo_json(transcript.scenes)
