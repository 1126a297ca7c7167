"""`agentkit plugins`."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import anyio
import attrs
import click

from agentkit.catalog import Catalog
from agentkit.cli._config_option import config_options
from agentkit.cli._output import echo, echo_json, json_option, one_line
from agentkit.config import Config
from agentkit.plugins import PluginDiagnostic, PluginHost, PluginStatus


@click.group("plugins")
def command() -> None:
    """See which plugins there are, and why one does not work."""


@command.command("list")
@config_options
@json_option
def list_(config: Config, as_json: bool) -> None:
    """List the plugins that are installed, in plugins.paths, or enabled. None is imported."""
    with _quiet():
        host = PluginHost(Catalog(), config)
    for problem in host.diagnostics:
        echo(f"Warning: {one_line(str(problem))}", err=True)
    statuses = list(host.plugins.values())
    if as_json:
        echo_json([attrs.asdict(status) for status in statuses])
    else:
        _table(statuses)


@command.command()
@config_options
@click.option("--start", is_flag=True, help="Also start and stop the plugins' services.")
@json_option
def doctor(config: Config, start: bool, as_json: bool) -> None:
    """Load the enabled plugins, and report each problem. Exits 1 if there is one."""
    with _quiet():
        statuses, problems = anyio.run(_examine, config, start)
    if as_json:
        echo_json(
            {
                "plugins": [attrs.asdict(status) for status in statuses],
                "diagnostics": [_plain(problem) for problem in problems],
            }
        )
    else:
        _table(statuses)
        for problem in problems:
            echo(one_line(str(problem)))
    if problems:
        raise click.ClickException(f"Problems found: {len(problems)}.")


async def _examine(
    config: Config, start: bool
) -> tuple[list[PluginStatus], list[PluginDiagnostic]]:
    host = PluginHost(Catalog(), config)
    await host.aload()
    statuses = host.plugins
    if start:
        async with host:
            statuses = host.plugins
    wanted = [each for each in statuses.values() if each.state != "disabled" or each.required]
    return wanted, host.diagnostics


def _plain(problem: PluginDiagnostic) -> dict[str, object]:
    """As `config check` prints a diagnostic, with `plugin`."""
    fields = attrs.asdict(problem, filter=attrs.filters.exclude("exception"))
    return fields | {"file": problem.file and str(problem.file)}


@contextmanager
def _quiet() -> Iterator[None]:
    """The commands print diagnostics themselves, and what a plugin prints must not spoil JSON."""
    logger, handler = logging.getLogger("agentkit.plugins"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        logger.removeHandler(handler)


def _table(statuses: list[PluginStatus]) -> None:
    if not statuses:
        echo("No plugin is enabled. Set plugins.entries.<id>.enabled to true.", err=True)
    rows = [
        (
            one_line(status.id),
            status.state + (", required" if status.required else ""),
            one_line(status.origin or "not found"),
        )
        for status in statuses
    ]
    ids, states = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    for id, state, origin in rows:
        echo(f"{id:<{ids}}  {state:<{states}}  {origin}")
