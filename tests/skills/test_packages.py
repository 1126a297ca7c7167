import hashlib
import io
import json
import zipfile

import pytest

from agentkit.skills import Interceptor, PackageError, PatchManager, install, pack, read_log


def forge(name="x", content=b"hi", mode=0o100644, **manifest):
    files = {"SKILL.md": b"hi", name: content}
    hashes = dict.fromkeys(files, hashlib.sha256(b"hi").hexdigest())
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        fields = {"version": 1, "skill": "web", "files": hashes} | manifest
        archive.writestr("manifest.json", json.dumps(fields))
        for path, data in files.items():
            entry = zipfile.ZipInfo(f"skill/{path}")
            entry.external_attr = mode << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def test_a_skill_travels_with_its_patches_and_without_its_log(skill, tmp_path):
    patches = PatchManager(skill)
    original = patches.text()
    patches.apply(patches.create("Click.", "Tap.").id)
    with Interceptor(skill).run("private"):
        pass
    package = pack(skill)
    copy = install(package, tmp_path / "other")
    assert (pack(copy), len(read_log(copy))) == (package, 0)
    PatchManager(copy).revert(1)
    assert PatchManager(copy).text() == original
    with pytest.raises(PackageError, match="exists"):
        install(package, skill.parent)
    install(pack(copy), skill.parent, overwrite=True)
    assert (patches.text(), len(read_log(skill))) == (original, 1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"name": "../x"}, "plain path"),
        ({"name": "/x"}, "plain path"),
        ({"name": "skill.md"}, "case"),
        ({"name": ".evolution/local-config.yaml"}, "local file"),
        ({"content": b"ho"}, "hash"),
        ({"content": 51 * 2**20}, "MiB"),
        ({"mode": 0o120777}, "link"),
        ({"skill": ".."}, "cannot name"),
        ({"version": 2}, "Upgrade"),
    ],
)
def test_a_bad_package_leaves_nothing(tmp_path, change, words):
    with pytest.raises(PackageError, match=words):
        install(forge(**change | {"content": bytes(change.get("content", b"hi"))}), tmp_path / "to")
    assert not list(tmp_path.iterdir())
