"""Runs each page's examples, top to bottom, in an empty folder.

A `python` block runs in the page's one namespace, and may use `await`. In a `console` block, each
line that starts with `$ ` runs and must exit 0. A block marked `title="name"` is written to that
file instead, for the later blocks to read.
"""

import ast
import inspect
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import anyio
import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r'^(`{3,})(\w*)(?: title="([^"]+)")?\n(.*?)^\1$', re.MULTILINE | re.DOTALL)


def examples(page):
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        _, language, title, body = match.groups()
        if title or language in ("python", "console"):
            yield language, title, body, text.count("\n", 0, match.start()) + 1


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in PAGES if any(examples(page))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if any("LocalEmbedder" in body for _, _, body, _ in examples(page)):
        request.getfixturevalue("embedder")  # skips without the model
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)

    for language, title, body, line in examples(page):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(body, encoding="utf-8")
        elif language == "python":
            code = compile("\n" * line + body, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                anyio.run(eval, code, vars(module))
            else:
                exec(code, vars(module))
        else:
            for command in re.findall(r"^\$ (.*)", body, re.MULTILINE):
                done = subprocess.run(command, shell=True, capture_output=True, text=True)
                assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
