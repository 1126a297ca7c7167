from contextlib import aclosing

import anyio
import pytest

from agentkit import Session, build_tool
from agentkit.config import ConfigPermissions, watch_config

pytestmark = pytest.mark.anyio


async def test_changes_come_from_includes_new_files_and_mended_ones(app):
    part = app.write(app.user.with_name("part.yaml"), "a: {b.c: 1, d: 1}")
    app.write(app.user, "$include: part.yaml")
    changes = watch_config(app.load(), interval=0.01)
    app.write(part, "a: {b.c: true, d: 1}")
    change = await anext(changes)
    assert change.keys == ('a."b.c"',)
    assert change.touches("a")
    assert not change.touches("a", ignore=[("a", "b.c")])
    app.write(app.local, "new: [")
    broken = await anext(changes)
    assert (broken.config, broken.error.file) == (change.config, app.local)
    app.write(app.local, "new: 1")
    assert (await anext(changes)).keys == ("new",)


async def test_live_sessions_keep_the_last_good_deny_rules(app, caplog):
    @build_tool(read_only=True)
    async def shell() -> str:
        """Run."""
        return "ran"

    async with ConfigPermissions(app.load(), interval=0.01) as permissions:
        session = Session([shell], use=[permissions])
        assert (await session.call("shell")).text == "ran"
        app.write(app.project, "permissions: {deny: [shell]}")
        while not (await session.call("shell")).is_error:
            await anyio.sleep(0.01)
        app.write(app.project, "permissions: {deny: [")
        while "The permissions stay" not in caplog.text:
            await anyio.sleep(0.01)
        assert (await session.call("shell")).error == "denied"


async def test_a_cancelled_wait_loses_no_change(app):
    async with aclosing(watch_config(app.load(), interval=0.01)) as changes:
        app.write(app.user, "a: 1")
        with anyio.move_on_after(0.05):  # less than it waits for a save to settle
            await anext(changes)
        assert (await anext(changes)).keys == ("a",)
