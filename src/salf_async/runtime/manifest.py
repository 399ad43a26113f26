"""The life cycle of `run.json` during one start of a run."""

from datetime import UTC, datetime
from pathlib import Path

from salf_async.errors import ModelChangedError
from salf_async.runtime.plan import CommandInvocation
from salf_async.settings import Settings
from salf_async.storage import migrations
from salf_async.storage.run_directory import (
    FORMAT_VERSION,
    RunIdentity,
    RunManifest,
    is_completed,
    write_manifest,
)


class ManifestWriter:
    """Writes a run's manifest at its start, at the first use of each prompt, and at its end.

    Args:
        directory: The run directory, which the caller has locked.
        invocation: The inputs of this start.
        settings: The settings of this start. Only those that the user set are stored.
        identity: The run's identity.
        previous: The manifest that the previous start left, or None for a new run.

    Attributes:
        is_id_given: Whether the user chose the id when the run was created.
    """

    def __init__(
        self,
        directory: Path,
        invocation: CommandInvocation,
        settings: Settings,
        identity: RunIdentity,
        previous: RunManifest | None,
    ) -> None:
        self.directory = directory
        self.previous = previous
        self.is_id_given = migrations.is_id_given(previous) if previous else bool(invocation.run_id)
        self._prompt_digests = previous.get("prompts", {}) if previous else {}
        created = previous["created"] if previous else datetime.now(UTC).isoformat("T", "seconds")
        self._manifest = RunManifest(
            format=FORMAT_VERSION,
            id=directory.name,
            command=invocation.command,
            arguments=dict(invocation.arguments),
            directory=str(Path.cwd()),
            location=str(directory.resolve()),
            settings=settings.model_dump(
                mode="json", exclude_unset=True, exclude={"runs_dir", "skip_failed"}
            ),
            identity=identity,
            prompts=self._prompt_digests,
            created=created,
            state="running",
            stopped_because="",
            id_given=self.is_id_given,
            completed=bool(previous and is_completed(previous)),
            require=list(invocation.require),
        )
        if config := invocation.config or (previous and previous.get("config")):
            self._manifest["config"] = config

    @property
    def state(self) -> str:
        """The state in the manifest: "running", "stopped" or "done"."""
        return self._manifest["state"]

    def write(self) -> None:
        """Replace `run.json` atomically."""
        write_manifest(self.directory, self._manifest)

    def has_prompt(self, file_name: str) -> bool:
        """Return whether the manifest has the digest of the template `file_name`."""
        return file_name in self._prompt_digests

    def record_prompt(self, file_name: str, digest: str) -> None:
        """Store the `digest` of a template, so that a later start detects an edit to it."""
        self._prompt_digests[file_name] = digest
        self.write()

    def set_outcome(self, error: BaseException | None) -> None:
        """Mark the run as stopped by `error`, or as done if it is None. The caller writes it."""
        self._manifest["state"] = "stopped" if error else "done"
        self._manifest["completed"] |= not error
        self._manifest["stopped_because"] = str(error or "")
        if isinstance(error, ModelChangedError):  # the stored results stay valid for the old model
            self._manifest = (self.previous or self._manifest) | {"outdated": True}
