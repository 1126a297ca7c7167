import json
import sys
from types import SimpleNamespace

import pytest

from agentkit.plugins import PluginHost

pytestmark = pytest.mark.anyio

EXPLODES = "raise RuntimeError('imported')"


@pytest.fixture
def found(kit, tmp_path):
    """A host that looks in `tmp_path/plugins`, with the named plugins enabled."""

    def make(*ids, paths=("plugins",), **options):
        entries = {id: {"enabled": True} for id in ids}
        section = {"paths": [str(tmp_path / path) for path in paths], "entries": entries}
        return PluginHost(kit.catalog, {"plugins": section}, **options)

    return make


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a package and its entry point, as an installer does."""
    site = tmp_path / "site"

    def write(id, code, package="sample", name="", manifest=None):
        (site / package).mkdir(parents=True)
        (site / package / "__init__.py").write_text("")
        (site / package / "entry.py").write_text(code)
        info = site / f"{package}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            f"[agentkit.plugins]\n{id} = {package}.entry{name}\n"
        )
        if manifest:
            (site / package / "plugin.json").write_text(manifest)
        monkeypatch.syspath_prepend(site)

    yield write
    for name in [name for name in sys.modules if name.startswith("sample")]:
        del sys.modules[name]


async def test_only_enabled_plugins_are_imported(kit, folder, install, found):
    folder("on")
    folder("off", EXPLODES, version="3")
    install("installed", EXPLODES)
    host = found("on", paths=["plugins", "plugins/on"])
    assert host.load() == []
    assert await kit.say("on") == "ok"
    assert (host.plugins["off"].state, host.plugins["off"].version) == ("disabled", "3")
    assert host.plugins["installed"].origin == "sample.entry of sample"
    assert "sample" not in sys.modules


async def test_two_folders_may_have_modules_of_one_name(kit, folder, found):
    code = (
        "from agentkit import build_tool\nfrom .words import WORD\n"
        "def register(api): api.register_tool(build_tool(lambda: WORD, name=api.id))"
    )
    for name in "ab":
        (folder(name, code) / "words.py").write_text(f"WORD = {name.upper()!r}")
    assert found("a", "b").load() == []
    assert (await kit.say("a"), await kit.say("b")) == ("A", "B")


async def test_a_folder_can_be_passed_in(kit, folder):
    assert PluginHost(kit.catalog, plugins=[folder("a")]).load() == []
    assert await kit.say("a") == "ok"


async def test_a_failed_import_is_tried_again(kit, folder, found):
    folder("a", "import a_library_that_is_missing")
    host = found("a")
    assert "a_library_that_is_missing" in host.load()[0].message
    folder("a")
    assert await host.aload() == []
    assert await kit.say("a") == "ok"


def test_passed_in_comes_before_a_folder_and_that_before_installed(kit, folder, install, found):
    install("a", EXPLODES)
    path = folder("a")
    assert found().plugins["a"].origin == str(path)
    assert found(plugins=[kit.plugin("a")]).plugins["a"].origin == "the host"


def test_two_folders_with_one_id_are_both_named(folder, found):
    first, second = folder("a"), folder("a", under="more")
    (problem,) = found("a", paths=["plugins", "more"]).load()
    assert str(first) in problem.message
    assert str(second) in problem.message


def test_a_path_that_is_not_there_is_reported(found):
    (problem,) = found(paths=["nowhere"]).load()
    assert problem.plugin == ""
    assert "nowhere" in problem.message


@pytest.mark.parametrize("file", ["plugin.json", "plugin.py"])
def test_a_folder_without_one_of_its_files_says_which(folder, found, file):
    (folder("a") / file).unlink()
    assert f"no {file}" in found("a").load()[0].message


@pytest.mark.parametrize(
    ("code", "cause"),
    [("", "has no MANIFEST"), ("MANIFEST = {'id': 'b'}", "Make them the same")],
)
def test_an_entry_point_must_agree_with_its_manifest(install, found, code, cause):
    install("a", code)
    assert cause in found("a", paths=[]).load()[0].message


REGISTER = (
    "from agentkit import build_tool\n"
    "def register(api): api.register_tool(build_tool(lambda: 'ok', name='a'))\n"
)
MODULE = "MANIFEST = {'id': 'a', 'version': '3'}\n" + REGISTER


@pytest.mark.parametrize("file", ["a/plugin.py", "other/__init__.py", "loose.py"])
async def test_a_module_in_a_folder_may_hold_its_own_manifest(kit, tmp_path, found, file):
    files = {file: MODULE, "__init__.py": EXPLODES, "off.py": MODULE.replace("'a'", "'off'")}
    files["off.py"] += EXPLODES
    for name, code in files.items():
        (tmp_path / "plugins" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plugins" / name).write_text(code)
    host = found("a")
    assert host.load() == []
    assert await kit.say("a") == "ok"
    assert (host.plugins["off"].state, host.plugins["off"].version) == ("disabled", "3")


@pytest.mark.parametrize(
    ("code", "options"),
    [
        (MODULE, {"name": ":register"}),
        (REGISTER, {"manifest": '{"id": "a", "apiVersion": "1"}'}),
        (
            REGISTER + "from agentkit.plugins import Plugin\nit = Plugin({'id': 'a'}, register)",
            {"name": ":it"},
        ),
    ],
    ids=["function", "manifest file", "object"],
)
async def test_an_entry_point_may_name_any_form_of_plugin(kit, install, found, code, options):
    install("a", code, **options)
    assert found("a", paths=[]).load() == []
    assert await kit.say("a") == "ok"


@pytest.mark.parametrize("name", ["MANIFEST", "manifest"])
async def test_any_object_with_a_manifest_and_register_can_be_passed_in(kit, name):
    plugin = SimpleNamespace(**{name: {"id": "a"}}, register=kit.plugin("a").register)
    assert PluginHost(kit.catalog, plugins=[plugin]).load() == []
    assert await kit.say("a") == "ok"


@pytest.mark.parametrize("passed", [False, True])
async def test_a_broken_manifest_denies_calls_until_it_is_mended(kit, folder, found, passed):
    path = folder("a", manifest=b'{"id": "a", "required": true,}')
    async with found(plugins=[path]) if passed else found("a") as host:
        assert host.diagnostics[0].message.endswith("so all calls are denied.")
        assert await kit.say("ping") == "denied"
        folder("a")
        assert await host.aload() == []
        assert (await kit.say("ping"), host.plugins["a"].required) == ("pong", False)


@pytest.mark.parametrize(
    ("saved", "answer"),
    [
        (b'{"id": "a", // why\n"required": true}', "denied"),
        (b"{'id': 'a', 'required': True}", "denied"),
        (b"id: a\nrequired: yes", "denied"),
        ("{“id”: “a”, “required”: true}".encode(), "denied"),
        ('{"id": "a", "required": true,}'.encode("utf-16"), "denied"),
        (b'{"id": "a", "required": false, "required": true}', "denied"),
        (b'{"id": "a", "requried": true}', "denied"),
        (b'{"id": "a", "required"', "denied"),
        (b" " * 2**21, "denied"),
        (b'{"id": "a", "required": false,}', "pong"),
        (b'{"id": "a", "configSchema": {"required": ["key"]},}', "pong"),
        (b'{"id": "a", "description": "A key is required",}', "pong"),
    ],
    ids=range(12),
)
async def test_a_broken_manifest_that_may_say_required_counts_so(kit, folder, found, saved, answer):
    folder("a-main", manifest=saved)
    assert found().load() == []
    assert await kit.say("ping") == "pong"  # it is not enabled
    assert found("a").load()
    assert await kit.say("ping") == answer


@pytest.mark.parametrize(
    "code",
    [
        "MANIFEST = {'id': 'a', 'required': True}\ndef register(api)",
        "import missing_library\nMANIFEST = dict(id='a', required=True)",
    ],
)
async def test_a_modules_demand_counts_before_it_is_imported(kit, install, found, code):
    install("a", code)
    host = found("a", paths=[])
    assert await kit.say("ping") == "denied"
    host.load()
    assert await kit.say("ping") == "denied"


async def test_a_manifest_file_does_not_hide_the_demand_of_its_module(kit, folder, found):
    folder("a", "MANIFEST = {'id': 'a', 'required': True}\ndef register(api): 1 / 0")
    found("a").load()
    assert await kit.say("ping") == "denied"


@pytest.mark.parametrize(("required", "answer"), [(True, "denied"), (False, "pong")])
async def test_a_manifest_still_requires_a_module_that_cannot_be_imported(
    kit, install, found, required, answer
):
    install("a", f"import missing_library\nMANIFEST = {{'id': 'a', 'required': {required}}}")
    assert "missing_library" in found("a", paths=[]).load()[0].message
    assert await kit.say("ping") == answer


MANIFEST = {
    "$schema": "manifest.schema.json",
    "id": "a",
    "uiHints": {},
    "apiVersion": 1.0,
    "description": None,
    "configSchema": {"properties": {"say": {"default": "héllo 世界 🙂"}}},
}
TEXT = json.dumps(MANIFEST, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "saved",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        f"\n\n{TEXT.replace('  ', chr(9))} \n\n".encode(),
        json.dumps(MANIFEST, separators=(",", ":")).encode(),
    ],
    ids=range(9),
)
async def test_a_manifest_reads_the_same_however_it_was_saved(kit, folder, found, saved):
    folder("a", manifest=saved)
    assert found("a").load() == []
    assert await kit.say("a") == "héllo 世界 🙂"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b'{\n"id": "a",\n// why\n"kind": "tool"}', "plugin.json, line 3"),
        ('{"id": "a", "name": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        (b'{"id": "a", "required": true, "required": false}', "'required' is there twice"),
        (b" ", "not JSON"),
        (b"null", "must be an object"),
        (b"[]", "must be an object"),
        (b"{}", 'no "id"'),
        (b'{"id": 1}', "id is 1"),
        (b'{"id": "a", "requried": true}', "Did you mean 'required'?"),
        (b'{"id": "a", "config_schema": {}}', "Did you mean 'configSchema'?"),
        (b'{"id": "a", "required": "no"}', "true or false"),
        (b'{"id": "a", "apiVersion": 2}', "Upgrade agentkit"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * 2**21, "limit of 1 MiB"),
    ],
    ids=range(14),
)
def test_a_bad_manifest_names_the_cause_and_imports_nothing(folder, found, saved, cause):
    folder("a", EXPLODES, manifest=saved)
    (problem,) = found("a").load()
    assert cause in problem.message


@pytest.mark.parametrize("id", ["../up", "a.b", "", "a\n"])
def test_an_id_cannot_leave_its_folder_or_its_key(kit, id):
    (problem,) = PluginHost(kit.catalog, plugins=[kit.plugin(id)]).load()
    assert "letters, digits" in problem.message
