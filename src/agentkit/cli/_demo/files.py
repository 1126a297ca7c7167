"""File tools over a copy of some of Python's own source."""

import importlib
import inspect
from pathlib import Path

from agentkit import Tool, ToolError, build_tool

MODULES = ("bisect", "difflib", "keyword")


def file_tools(folder: Path) -> list[Tool]:
    """Fill `folder`, and give deferred tools that cannot leave it."""
    folder.mkdir()
    for name in MODULES:
        source = inspect.getsource(importlib.import_module(name))
        (folder / f"{name}.py").write_text(source, encoding="utf-8")

    def inside(path: str) -> Path:
        file = (folder / path).resolve()
        if not file.is_relative_to(folder):
            raise ToolError(f"{path} is outside the workspace.")
        return file

    def list_files() -> list[str]:
        """List the workspace."""
        return sorted(file.name for file in folder.iterdir())

    def read_file(path: str) -> str:
        """Read the text of a source file."""
        return inside(path).read_text(encoding="utf-8")

    def write_file(path: str, text: str) -> str:
        """Save text, replacing what was there."""
        return f"Wrote {inside(path).write_text(text, encoding='utf-8')} characters."

    def delete_file(path: str) -> None:
        """Remove a path for good."""
        inside(path).unlink()

    return [
        build_tool(list_files, defer=True, read_only=True, concurrency_safe=True),
        build_tool(
            read_file, defer=True, read_only=True, concurrency_safe=True, max_result_chars=4_000
        ),
        build_tool(write_file, defer=True),
        build_tool(delete_file, defer=True, destructive=True),
    ]
