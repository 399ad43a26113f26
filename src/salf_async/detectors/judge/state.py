"""What training gives an LLM detector, and the files in which it is saved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel, Field

from salf_async.detectors.judge.calibration import Calibration
from salf_async.detectors.judge.examples import EXAMPLES_FILE, ExampleIndex
from salf_async.detectors.judge.playbooks import Playbook, PlaybookAudience
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.llm.routes import resolve_route
from salf_async.protocols import Context
from salf_async.settings import Settings
from salf_async.storage.atomic_files import write_json

STATE_FILE = "judge.json"
NOTICE_FILE = "NOTICE.txt"
TRAINING_TEXTS_NOTICE = (
    f"This detector contains training texts and their labels, in {EXAMPLES_FILE}, and sends some "
    "to the model with every item. Share it only with those who may read the training data."
)


class ModelDescription(NamedTuple):
    """A model, without its endpoint or key.

    Attributes:
        name: Its name. Of a weights file, only the file name.
        settings_digest: A digest of the other settings that its replies depend on.
    """

    name: str
    settings_digest: str


def describe_model(settings: Settings, role: str) -> ModelDescription:
    """Return the description of the model of `role` in `settings`."""
    route = resolve_route(settings, role)
    name = Path(route.name).name if route.name.endswith(".gguf") else route.name
    return ModelDescription(name, compute_digest(route.identity | {"name": "", "provider": ""}))


class TrainingRecord(BaseModel, defer_build=True, frozen=True):
    """The conditions of training.

    Attributes:
        models: The model of each role.
        has_evidence: Whether the prompts had fact-checks.
        is_playbook_learned: Whether the playbook was learned, and not given.
    """

    models: Mapping[str, ModelDescription]
    has_evidence: bool
    is_playbook_learned: bool


class _StateFile(BaseModel, defer_build=True, allow_inf_nan=False):
    contains_training_texts: bool
    example_count: int = Field(ge=0)
    calibration: Calibration | None
    playbook: str
    playbook_audience: PlaybookAudience
    training: TrainingRecord | None


@dataclass(frozen=True)
class JudgeState:
    """The parts of an LLM detector. The default is the untrained state."""

    examples: ExampleIndex | None = None
    playbook: Playbook = Playbook("")  # noqa: RUF009 (a tuple is immutable)
    calibration: Calibration | None = None
    training: TrainingRecord | None = None

    def save(self, directory: Path) -> None:
        """Write the state into the existing `directory`."""
        content = _StateFile(
            contains_training_texts=self.examples is not None,
            example_count=self.examples.count if self.examples else 0,
            calibration=self.calibration,
            playbook=self.playbook.text,
            playbook_audience=self.playbook.audience,
            training=self.training,
        )
        write_json(directory / STATE_FILE, content.model_dump(mode="json"))
        if self.examples:
            self.examples.save(directory)
            (directory / NOTICE_FILE).write_text(f"{TRAINING_TEXTS_NOTICE}\n", "utf-8")

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read what `save` wrote into `directory`."""
        content = _StateFile.model_validate_json((directory / STATE_FILE).read_bytes())
        return cls(
            ExampleIndex.load(directory, content.example_count) if content.example_count else None,
            Playbook(content.playbook, content.playbook_audience),
            content.calibration,
            content.training,
        )


def select_judge_role(settings: Settings, training: TrainingRecord, default_role: str) -> str:
    """Return the role of a loaded judge: that of `[models.NAME]` only if `settings` has the table.

    A saved name alone must not select a service, so `default_role` applies otherwise.
    """
    roles = (f"model:{name}" for name in settings.models)
    return next((role for role in roles if role in training.models), default_role)


def verify_models(context: Context, training: TrainingRecord, roles: Sequence[str]) -> None:
    """Check that `roles`, in the order of `training.models`, have the models of the training.

    Raises:
        InputError: A model's name differs. A difference in its other settings only adds a note.
    """
    for role, expected in zip(roles, training.models.values(), strict=True):
        actual = describe_model(context.settings, role)
        if actual.name != expected.name:
            raise InputError(
                f"This detector was trained and calibrated on the model '{expected.name}', but the "
                f"settings give '{actual.name}' for the role {role}. Pass a --config with "
                f"'{expected.name}', or train the detector again with '{actual.name}'."
            )
        if actual.settings_digest != expected.settings_digest:
            context.add_note(
                f"The settings temperature, structured, thinking_tokens or body of '{actual.name}' "
                "differ from those in training, so the detector's calibration may not hold."
            )
