import pytest

from agentkit.config import load_config, trust_project


class App:
    """An app's files in a scratch folder."""

    def __init__(self, folder, home):
        self.root = folder / "project"
        self.root.mkdir()
        self.user = home / ".app" / "config.yaml"
        self.project = self.root / ".app" / "config.yaml"
        self.local = self.project.with_name("config.local.yaml")
        self.policy = folder / "policy.yaml"

    def write(self, file, content):
        """Saves by rename, as many editors do."""
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name("draft")
        draft.write_bytes(content if isinstance(content, bytes) else content.encode())
        return draft.replace(file)

    def load(self, **options):
        options = {"project": self.root, "env": {"TOKEN": "s3cret"}} | options
        return load_config("app", paths={"policy": self.policy}, **options)

    def trust(self, **options):
        return trust_project("app", project=self.root, paths={"policy": None}, **options)


@pytest.fixture
def app(tmp_path, home):
    return App(tmp_path, home)
