"""`--out` of `train`, `harden` and `run`: one writer at a time, and a write only after success."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from salf_async.detectors import persistence, targets
from salf_async.errors import InputError
from salf_async.runtime.run import RunContext
from salf_async.storage.atomic_files import recover_directory


class OutputDirectory:
    """The directory in which a command saves its detector. It is locked until the command ends.

    Args:
        run: The command's run. A dry run takes no lock.
        path: The directory, as the user gave it.
        inputs: The command's inputs. Those that are paths must lie outside the directory.

    Raises:
        InputError: Saving would fail or lose a file, or another command holds the lock.
    """

    def __init__(self, run: RunContext, path: str | Path, inputs: Iterable[object]) -> None:
        self.path = Path(path).expanduser()
        self._run = run
        persistence.check_output_directory(self.path, inputs)
        if not run.invocation.dry_run:
            run.exit_stack.enter_context(_lock_directory(self.path))

    def save_on_success(self, target: targets.Target, extras: Sequence[Path] = ()) -> None:
        """Save `target` and the files `extras` once the run has finished and its rules hold."""

        def save_detector() -> None:
            targets.save_target(target, self.path, extras)
            names = " and ".join(["the detector", *(extra.name for extra in extras)])
            self._run.print_message(f"Saved {names} in {self.path}.")

        self._run.pending_outputs[self.path] = save_detector


@contextmanager
def _lock_directory(path: Path) -> Iterator[None]:
    # The lock file is a sibling, because saving replaces the directory itself.
    directory = path.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    lock_path = directory.with_name(f".salf-lock-{directory.name}")
    lock = filelock.FileLock(lock_path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another command is writing {path}. Wait for it or stop it, or pass another --out."
        ) from None
    try:
        recover_directory(directory)
        yield
    finally:
        # Unlinking before the release is safe: filelock rejects a lock on an unlinked inode.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
