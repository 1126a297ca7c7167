"""Random turns, checked against the session's promises."""

import itertools

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentkit import Decision, Extension, Session, ToolCall, ToolContext, build_tool


def specs(nested):
    return st.fixed_dictionaries(
        {
            "tool": st.sampled_from(["block", "cancel", "block", "cancel", "sync", "unknown"]),
            "safe": st.booleans(),
            "destructive": st.booleans(),
            "answer": st.sampled_from(["yes", "yes", "no", "raise", "edit"]),
            "ends": st.sampled_from(["ok", "ok", "ok", "raise", "invalid", "interrupt"]),
            "steps": st.integers(0, 3),
            "in_child": st.booleans(),
            "nested": nested,
        }
    )


TURNS = st.lists(
    specs(st.lists(specs(st.lists(specs(st.just([])), max_size=2)), max_size=3)), max_size=6
)


async def pause(steps):
    for _ in range(steps):
        await anyio.lowlevel.checkpoint()


class Pausing(Extension):
    async def around(self, call, proceed):
        await pause(len(call.id) % 3)
        return await proceed(call)


class World:
    """Tools that note every broken promise. A call's id is its path, such as `.0.2`."""

    def __init__(self, has_approver, has_around):
        self.specs, self.running = {}, {}
        self.approved, self.started, self.faults = set(), [], []
        flags = {
            "concurrency_safe": lambda arguments: arguments["safe"],
            "destructive": lambda arguments: arguments["destructive"],
        }
        self.session = Session(
            [
                build_tool(self.work, name="block", **flags),
                build_tool(self.work, name="cancel", interrupt="cancel", **flags),
                build_tool(self.work_in_thread, name="sync", **flags),
            ],
            approve=self.approve if has_approver else None,
            use=[Pausing()] if has_around else [],
            max_concurrency=3,
        )

    async def turn(self, session, specs, path=""):
        calls = []
        for index, spec in enumerate(specs):
            self.specs[f"{path}.{index}"] = spec
            safe = 5 if spec["ends"] == "invalid" else spec["safe"]
            arguments = {"safe": safe, "destructive": spec["destructive"]}
            calls.append(ToolCall(spec["tool"], arguments, f"{path}.{index}"))
        results = await session.run(calls)
        if [result.call_id for result in results] != [call.id for call in calls]:
            self.faults.append(f"results of {path!r} do not match its calls")
        return results

    def decide(self, request):
        answer = self.specs[request.call.id]["answer"]
        if answer in ("yes", "edit"):
            self.approved.add(request.call.id)
        if answer == "edit":
            return Decision(True, arguments={"safe": False, "destructive": True})
        return answer == "yes"

    async def approve(self, request):
        await pause(self.specs[request.call.id]["steps"])
        if self.specs[request.call.id]["answer"] == "raise":
            raise RuntimeError
        return self.decide(request)

    def enter(self, id, safe, destructive):
        for other, other_safe in self.running.copy().items():
            if not id.startswith(f"{other}.") and not (safe and other_safe):
                self.faults.append(f"{id} overlaps {other}")
        if destructive and id not in self.approved:
            self.faults.append(f"{id} ran unapproved")
        self.running[id] = safe
        self.started.append((id, safe))
        return self.specs[id]

    def end(self, spec):
        if spec["ends"] == "interrupt":
            self.session.interrupt()
        if spec["ends"] == "raise":
            raise RuntimeError

    async def work(self, safe: bool, destructive: bool, context: ToolContext):
        spec = self.enter(context.call_id, safe, destructive)
        try:
            await pause(spec["steps"])
            session = context.session.child() if spec["in_child"] else context.session
            await self.turn(session, spec["nested"], context.call_id)
            self.end(spec)
            await pause(spec["steps"])
        except anyio.get_cancelled_exc_class():
            if spec["tool"] == "block":
                self.faults.append(f"{context.call_id} was stopped")
            raise
        finally:
            del self.running[context.call_id]

    def work_in_thread(self, safe: bool, destructive: bool, context: ToolContext):
        spec = self.enter(context.call_id, safe, destructive)
        try:
            anyio.from_thread.run(self.turn, context.session, spec["nested"], context.call_id)
            self.end(spec)
        finally:
            del self.running[context.call_id]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@settings(max_examples=200)
@given(TURNS, st.booleans(), st.booleans(), st.none() | st.integers(0, 30), st.booleans())
def test_no_unsafe_call_overlaps_or_runs_unapproved_and_each_has_one_result(
    backend, specs, has_approver, has_around, stop_after, from_outside
):
    world = World(has_approver, has_around)
    session = world.session

    async def stop(scope):
        await pause(stop_after)
        scope.cancel() if from_outside else session.interrupt()

    async def main():
        with anyio.fail_after(60):
            async with anyio.create_task_group() as group:
                if stop_after is not None:
                    group.start_soon(stop, group.cancel_scope)
                await world.turn(session, specs)
            while pending := session.pending():
                await session.resume({pending[-1].id: world.decide(pending[-1])})
            assert not world.running
            last = {"tool": "block", "safe": False, "destructive": False, "ends": "ok", "steps": 0}
            (result,) = await world.turn(session, [last | {"nested": [], "in_child": False}], "z")
            assert not result.is_error

    anyio.run(main, backend=backend)
    assert world.faults == []
    assert len({id for id, _ in world.started}) == len(world.started)
    top = [(int(id[1:]), safe) for id, safe in world.started if id.rfind(".") == 0]
    edited = any(spec["answer"] == "edit" for spec in specs)
    for (earlier, earlier_safe), (later, later_safe) in itertools.combinations(top, 2):
        assert earlier < later or (earlier_safe and later_safe) or edited
