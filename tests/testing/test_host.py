import anyio
import pytest

from agentkit import Caller, Permissions, ToolContext, build_tool
from agentkit.plugins import Plugin, PluginError
from agentkit.testing import FakeHost, fake_tools

pytestmark = pytest.mark.anyio


class Service:
    def __init__(self, log, fails):
        self.log, self.fails = log, fails

    async def step(self, name):
        await anyio.sleep(0)
        self.log.append(name)
        if name == self.fails:
            raise OSError(f"cannot {name}")

    async def start(self):
        await self.step("start")

    async def stop(self):
        await self.step("stop")


@pytest.fixture
def log():
    return []


@pytest.fixture
def plugin(log):
    def register(api):
        @build_tool
        def greet(context: ToolContext) -> str:
            (api.data_dir / "greeted").touch()
            return f"{api.config['word']} {context.caller.id}{api.host_config.get('mark', '')}"

        api.register_tool(greet)
        api.register_service(Service(log, api.config.get("fails")))
        api.register_extension(Permissions(deny=["shell"], default="allow"))
        api.register_reload(["mark"])

    schema = {"properties": {"word": {"type": "string", "default": "Hello"}}}
    return Plugin({"id": "greeter", "configSchema": schema}, register)


async def test_it_runs_a_plugin_changes_its_config_and_cleans_up(plugin, log):
    tools = fake_tools([{"name": "shell"}])
    async with FakeHost(plugin, tools=tools, caller=Caller("ana")) as host:
        assert (host.status.state, host.status.tools) == ("running", ("greet",))
        assert (await host.call("greet")).text == "Hello ana"
        await host.configure({"word": "Hi"})
        await host.configure(config={"mark": "!"})
        assert (await host.call("greet")).text == "Hi ana!"
        assert (await host.call("shell")).error == "denied"
        assert (host.data_dir / "greeted").exists()
    assert log == ["start", "stop"] * 3
    assert not host.data_dir.exists()
    host.recorder.assert_called("greet", times=2)


@pytest.mark.parametrize("step", ["start", "stop"])
async def test_a_services_fault_is_raised_with_its_cause(plugin, log, step):
    with pytest.raises(PluginError, match=f"cannot {step}") as caught:
        async with FakeHost(plugin, {"fails": step}):
            pass
    assert isinstance(caught.value.__cause__, OSError)
    assert log == ["start", "stop"]


async def test_each_failed_reload_is_raised_once(plugin):
    async with FakeHost(plugin) as host:
        for word in (1, 2):
            with pytest.raises(PluginError, match="word"):
                await host.configure({"word": word})
        assert (await host.call("greet")).text == "Hello agent"


async def test_the_tests_own_failure_is_not_hidden(plugin):
    with pytest.raises(KeyError):
        async with FakeHost(plugin, {"fails": "stop"}):
            raise KeyError


async def test_it_takes_a_folder_or_an_installed_id(tmp_path):
    (tmp_path / "plugin.json").write_text('{"id": "local"}')
    (tmp_path / "plugin.py").write_text("def register(api): pass")
    async with FakeHost(tmp_path) as host:
        assert host.status.id == "local"
    with pytest.raises(PluginError, match="Did you mean 'router'"):
        await FakeHost("ruoter").__aenter__()


async def test_a_call_before_entering_names_the_remedy(plugin):
    with pytest.raises(PluginError, match="async with"):
        await FakeHost(plugin).call("greet")


async def test_a_path_may_be_text(tmp_path):
    (tmp_path / "a.py").write_text("MANIFEST = {'id': 'b'}\ndef register(api): pass")
    async with FakeHost(str(tmp_path / "a.py")) as host:
        assert (host.status.id, host.status.state) == ("b", "running")
