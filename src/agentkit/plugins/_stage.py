"""What the plugins of one host share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
from anyio.abc import TaskGroup

from agentkit.catalog import Catalog
from agentkit.config import Config

if TYPE_CHECKING:
    from agentkit.plugins._slot import Slot


@attrs.define
class Stage:
    """The host's side of every slot.

    Attributes:
        place_gate: To be called when a plugin may have become required, or got services.
        tasks: Where services run. It is there inside `async with host`.
        started: The plugins in the order in which their services first started.
    """

    catalog: Catalog
    config: Config
    data_dir: Path
    start_timeout: float
    stop_timeout: float
    place_gate: Callable[[], None]
    tasks: TaskGroup | None = None
    started: dict["Slot", None] = attrs.field(factory=dict)
