"""The installed wheel works outside the checkout, with and without the optional extras."""

import json
import re
import subprocess
import sys
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.helpers.manual import ROOT, extract_code_blocks, extract_commands
from tests.helpers.posts import make_posts, write_csv
from tests.helpers.provider import SimulatedProvider
from tests.helpers.serving import start_server

EXTRAS = ["torch", "transformers", "av", "distributed", "xllamacpp", "gguf", "huggingface_hub"]
EXTRAS += ["onnx", "onnxruntime", "simplemma", "vaderSentiment", "starlette", "uvicorn", "pandas"]
MAIN = "from salf_async.__main__ import main; main()"


def run_python(code, *arguments, hidden_modules=()):
    """Run `code` in a new process in which `hidden_modules` cannot be imported."""
    preamble = f"import sys; sys.modules.update(dict.fromkeys({list(hidden_modules)!r}))\n"
    command = [sys.executable, "-c", preamble + code, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The directory in which the wheel is installed."""
    directory = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", directory, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(directory.glob("*.whl"))).extractall(directory / "site")
    return directory / "site"


@pytest.fixture
def wheel(site_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site_directory))
    assert str(site_directory) in run_python("import salf_async; print(salf_async.__file__)").stdout


def test_run_command_works_from_wheel_without_extras(wheel):
    with SimulatedProvider() as provider:
        process = run_python(MAIN, "run", "--limit=4", *provider.flags, hidden_modules=EXTRAS)
    assert process.returncode == 0, process.stderr
    assert "ngram" in process.stdout and list(Path("runs").glob("*/report.html"))


class ClassifierHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["content-length"])))["inputs"]
        scores = [
            {"fake": 0.9 if re.search(r"Shocking|Share|Miracle|Insiders", text) else 0.2}
            for text in texts
        ]
        self.send_response(200 if self.headers["authorization"] == "Bearer open-sesame" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"results": scores}).encode())

    def log_message(self, *_):
        pass


def test_audit_to_production_guide_runs_from_wheel(wheel, salf):
    page = "docs/guides/your-detector.md"
    write_csv(Path("posts.csv"), make_posts(300))
    Path(".env").write_text("CLASSIFIER_TOKEN=open-sesame\n")
    endpoint_config, served_config = extract_code_blocks(page, "toml")
    describe, dry_run, audit, show, harden, audit_served, compare, gate = extract_commands(page)

    def run_json(command, code=0):
        return json.loads(salf(*command, "--json", code=code).stdout)

    with ThreadingHTTPServer(("127.0.0.1", 0), ClassifierHandler) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        Path("mine.toml").write_text(endpoint_config.replace("9000", str(server.server_port)))
        salf(*describe), salf(*dry_run)
        assert run_json(audit)["finding"] == "breaks"
        salf(*show), salf(*harden)
        saved = json.loads(Path("models/sturdy/detector.json").read_text())
        assert saved["false_alarms"] == 0.01
        url = stack.enter_context(start_server("models/sturdy"))
        served_config = served_config.replace("0.5", repr(saved["threshold"]))
        Path("served.toml").write_text(served_config.replace("http://127.0.0.1:8000", url))
        assert run_json(audit_served)["worst_case"]["items"]
        clean_metrics = {row["detector"]: row["clean"] for row in run_json(compare)["ranking"]}
    assert len(clean_metrics) == 3 and clean_metrics["sturdy"] == clean_metrics["http:served.toml"]
    recall = run_json(gate[:3])["worst_case"]["recall_fake"]
    salf(*gate, code=0 if recall >= 0.6 else 4)
    assert "worst_case.recall_fake" in Path("salf.xml").read_text()


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("run", "local"),
        ("detect robust demo", "neural"),
        ("detect ngram demo --cluster local:2", "cluster"),
        ("video demo", "video"),
        ("serve model", "serve"),
        ("detect disco demo", "papers"),
    ],
)
def test_missing_extra_error_names_install_command(command, extra):
    process = run_python(MAIN, *command.split(), hidden_modules=EXTRAS)
    assert process.returncode == 2, process.stderr
    assert f"'.[{extra}]'" in process.stderr and "Traceback" not in process.stderr


def test_help_does_not_import_slow_dependencies():
    slow_modules = ["numpy", "pydantic", "rich", "httpx", "anyio"]
    process = run_python(MAIN, "--help", hidden_modules=slow_modules)
    assert process.returncode == 0 and "stress" in process.stdout, process.stderr


def test_source_does_not_require_unix_only_modules():
    unix_modules = "fcntl|resource|termios|pwd|grp|tty|pty|uvloop|posix"
    for path in (ROOT / "src").rglob("*.py"):
        source = path.read_text("utf-8")
        assert not re.search(rf"^(import|from) ({unix_modules})\b", source, re.M), path
        assert not re.search(
            r"os\.(fork|pread|getuid|killpg)|signal\.SIG(KILL|HUP|PIPE)", source
        ), path
