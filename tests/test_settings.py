from pathlib import Path

import pytest

import salf_async
from salf_async.settings import load_settings, read_secret


def test_precedence_is_flags_then_environment_then_dotenv_then_config(monkeypatch):
    Path("c.toml").write_text("seed = 1\nlimit = 1\nbudget = 1\nattempts = 1\n[salf]\nrounds = 5")
    Path(".env").write_text("SALF_SEED=2\nSALF_LIMIT=2\nSALF_BUDGET=2\nMY_API_KEY=abc\n")
    monkeypatch.setenv("SALF_SEED", "3")
    monkeypatch.setenv("SALF_LIMIT", "3")
    monkeypatch.setenv("SALF_SALF__PANEL", "llm,ngram")
    monkeypatch.setenv("SALF_MODEL__BASE_URL", "http://127.0.0.1:1/v1")
    settings = load_settings("c.toml", {"seed": 4})
    assert (settings.seed, settings.limit, settings.budget, settings.attempts) == (4, 3, 2, 1)
    assert (settings.salf.rounds, settings.salf.panel) == (5, ["llm", "ngram"])
    assert settings.model.base_url == ["http://127.0.0.1:1/v1"]
    assert read_secret("MY_API_KEY") == "abc"


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("salf.round", 1, "Unknown setting 'salf.round'. Did you mean 'rounds'?"),
        ("gate", False, "Did you mean 'salf.gate'?"),
        ("detectors.ngrm.c", 1, "Did you mean 'ngram'?"),
        ("harden.nonsense", 1, "Unknown setting 'harden.nonsense'"),
        ("budget", float("nan"), "'budget'"),
        ("roles.juge.name", "m", "'roles.juge'"),
        ("model.api_key_env", "sk-secret", "not the key itself"),
        ("model.api_key", "sk-secret", "Did you mean 'api_key_env'?"),
        ("model.base_url", "https://me:sk-secret@127.0.0.1/v1", "no login"),
    ],
)
def test_invalid_setting_error_names_key_without_value(setting, value, message):
    with pytest.raises(salf_async.InputError) as error_info:
        salf_async.run(set={setting: value}, dry_run=True)
    assert message in str(error_info.value)
    assert "sk-secret" not in str(error_info.value)


def test_run_id_cannot_escape_runs_directory():
    with pytest.raises(salf_async.InputError, match="run id"):
        salf_async.run(run_id="../elsewhere", dry_run=True)
