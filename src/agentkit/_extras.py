"""Turns a missing optional dependency into the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentkit.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        # Never `pip install agentkit[...]`: that name on the package index is another project.
        raise MissingExtraError(
            f"This needs agentkit's {extra!r} extra, as {error.name!r} is not installed. "
            f'In your agentkit checkout, run: pip install ".[{extra}]"'
        ) from error
