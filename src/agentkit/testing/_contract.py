"""`AdapterContract`, and how its tests are run. Its tests are in one module for each subject."""

from collections.abc import Callable, Mapping
from functools import wraps
from importlib import import_module
from typing import Any, ClassVar

import anyio

from agentkit.errors import DefinitionError
from agentkit.session import Decision
from agentkit.testing._contract_office import Office
from agentkit.testing._scripted_agent import ScriptedAgent

_SUBJECTS = ("pipeline", "approval", "features", "escapes")


class AdapterContract:
    """The tests that every framework adapter must pass. Subclass it, and write `run`.

    A subclass gets one synchronous `test_` method for each guarantee, which pytest collects if the
    subclass's name starts with `Test`. With `unittest`, also derive from `TestCase`.

    Attributes:
        cannot: The tests that the framework cannot pass, by name, with the reason. Such a test
            still runs. It passes if its guarantee fails, so a stale entry is noticed.
    """

    cannot: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # These are imported only now, because their imports are slow.
        modules = [import_module(f"agentkit.testing._contract_{each}") for each in _SUBJECTS]
        tests = {
            name: t for m in modules for name, t in vars(m).items() if name.startswith("test_")
        }
        for name in cls.cannot.keys() - tests.keys():
            raise DefinitionError(f"{cls.__name__}.cannot has {name!r}, which is no contract test.")
        for name, test in tests.items():
            if not hasattr(cls, name):
                setattr(cls, name, _as_method(test))

    async def run(
        self, agent: ScriptedAgent, decisions: Mapping[str, Decision] | None = None
    ) -> list[str]:
        """Build `agent` in the framework, and run it until it answers or pauses.

        Args:
            agent: What to build. Build it anew on each call, as another process would.
            decisions: If `None`, send the user's message "Go.". Otherwise resume from
                `agent.memory` with these decisions by call id, and approve any other paused call.

        Returns:
            The ids of the calls that paused the run, in order.
        """
        raise NotImplementedError(f"{type(self).__name__} must have its own run().")


def _as_method(test: Callable[..., Any]) -> Callable[[AdapterContract], None]:
    @wraps(test, assigned=("__name__", "__doc__"), updated=())
    def method(self: AdapterContract) -> None:
        reason = self.cannot.get(test.__name__)
        try:
            anyio.run(test, Office(self.run))
        except AssertionError:
            if reason is None:
                raise
        else:
            assert reason is None, f"This guarantee holds, so remove it from `cannot`: {reason}"

    del method.__wrapped__  # Or pytest would take the test's parameter for a fixture.
    return method
