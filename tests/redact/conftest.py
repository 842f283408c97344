import pytest

from otel_agent_replay.redact import credentials, secrets
from tests.support.in_process import last_run, replay  # noqa: F401


@pytest.fixture
def move_away(project, tmp_path):
    """Takes from the project its placeholders' key and its policy, as another machine would lack them."""

    def move():
        project.env["XDG_CONFIG_HOME"] = str(tmp_path / "another-home")
        (project.folder / "otr.toml").unlink(missing_ok=True)

    return move


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    """A process remembers secrets, and one that an earlier test taught it would get that test's placeholder."""
    monkeypatch.setattr(credentials, "known_values", {})
    monkeypatch.setattr(secrets, "common_words", {})
    for values in (secrets.from_environment, secrets.issued, secrets.sent, secrets.short_passwords, secrets.presented):
        monkeypatch.setattr(values, "known", {})
