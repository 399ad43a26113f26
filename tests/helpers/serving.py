"""Run `salf serve` in a subprocess, on a free loopback port."""

import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def start_server(model_directory, *flags):
    """Serve the detector saved in `model_directory` with `flags`, and yield the base URL."""
    command = [sys.executable, "-m", "salf_async", "serve", str(model_directory), "--port", "0"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            line = process.stderr.readline()
            assert line.startswith("Serving"), line + process.stderr.read()
            yield re.search(r"http://[\d.:]+", line)[0]
        finally:
            process.terminate()
