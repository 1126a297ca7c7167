import subprocess
import sys

import pytest

LIBRARIES = ["pydantic_ai", "agents", "langchain", "langchain_core", "langgraph", "opentelemetry"]


@pytest.mark.parametrize("module", ["pydantic_ai", "openai_agents", "langchain", "otel"])
def test_an_adapter_without_its_extra_names_the_install_command(module):
    code = (
        f"import sys; sys.modules |= dict.fromkeys({LIBRARIES}); import agentkit.adapters.{module}"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{module.replace("_", "-")}]"' in done.stderr
