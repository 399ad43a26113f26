"""Measure the time and memory of whole processes, and generate their inputs."""

import csv
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass

SALF_COMMAND = [sys.executable, "-m", "salf_async"]


@dataclass
class ResourceUsage:
    """The time, peak resident memory and exit code of one process."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    exit_code: int

    def __str__(self):
        return (
            f"{self.wall_seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, "
            f"{self.peak_megabytes:.0f} MB"
        )


# A child process inherits its parent's peak memory, so a small intermediate process spawns it.
_MONITOR_SCRIPT = """
import os, sys, time
start_time = time.monotonic()
discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=discard_stdout)
print(pid, flush=True)
_, status, usage = os.wait4(pid, 0)
print(time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
print(os.waitstatus_to_exitcode(status))
"""


def measure_command(command, *, allowed_exit_codes=(0,), on_start=lambda pid: None, **environment):
    """Run `command` to completion, and return its `ResourceUsage`.

    Args:
        command: The executable's path and its arguments, each converted with `str`.
        allowed_exit_codes: The exit codes that count as success.
        on_start: Called with the process id once the process has started.
        **environment: Additional environment variables.

    Raises:
        SystemExit: The exit code is not in `allowed_exit_codes`.
    """
    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(
            [sys.executable, "-S", "-c", _MONITOR_SCRIPT, *map(str, command)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=stderr_file,
        ) as monitor,
    ):
        on_start(int(monitor.stdout.readline()))
        wall_seconds, cpu_seconds, peak_megabytes, exit_code = map(
            float, monitor.stdout.read().split()
        )
        if exit_code not in allowed_exit_codes:
            stderr_file.seek(0)
            stderr_tail = stderr_file.read().decode()[-2000:]
            sys.exit(f"{command} exited with code {exit_code:.0f}:\n{stderr_tail}")
    return ResourceUsage(wall_seconds, cpu_seconds, peak_megabytes, int(exit_code))


def sample_uniform_latency(rng):
    """Return a simulated provider's latency, between 0.1 and 0.3 seconds."""
    return rng.uniform(0.1, 0.3)


def write_posts(path, items, row_count, labelled=True):
    """Write `row_count` synthetic posts to the CSV file `path`, and return `path`.

    Each post joins the halves of two `items` of one class, so that few are near-duplicates.
    """
    rng = random.Random(0)
    texts_by_label = [[item.text for item in items if item.label == label] for label in (0, 1)]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"][: 2 + labelled])
        for index in range(row_count):
            first, second = rng.choices(texts_by_label[index % 2], k=2)
            text = first[: len(first) // 2] + second[len(second) // 2 :]
            writer.writerow([index, text, index % 2][: 2 + labelled])
    return path
