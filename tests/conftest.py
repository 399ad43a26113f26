"""Every test runs in its own working directory, with no settings or keys from the environment."""

import os
import subprocess
import sys

import pytest
from hypothesis import settings

pytest_plugins = ["tests.helpers.encoders"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SALF_", "OPENAI_")) or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SALF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def salf():
    """Return a function that runs the CLI in a subprocess and asserts the exit code `code`."""

    def run_cli(*arguments, code=0, **options):
        command = [sys.executable, "-m", "salf_async", *map(str, arguments)]
        process = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=400, **options
        )
        assert "Traceback" not in process.stderr, process.stderr
        assert process.returncode == code, process.stderr
        return process

    return run_cli
