"""The settings of the LLM detectors.

Every field is excluded from a detector's stored options, so that a saved detector names no file
and an untrained detector's identity does not depend on how it would be trained.
"""

from pathlib import Path

from pydantic import Field

from salf_async.detectors.evidence import DEFAULT_EVIDENCE_COUNT
from salf_async.settings import Options


class TrainingOptions(Options):
    """How an LLM detector is trained.

    Attributes:
        examples: The number of labelled training items in a prompt. 0 disables examples.
        learn: The maximum number of original training items, and of synthetic ones, that are
            scored to find errors.
        lessons: The maximum number of errors from which a playbook is learned. 0 disables it.
        validate_on: The maximum number of original validation items, and of synthetic ones.
    """

    examples: int = Field(3, ge=0, le=20, exclude=True)
    learn: int = Field(100, ge=0, exclude=True)
    lessons: int = Field(24, ge=0, exclude=True)
    validate_on: int = Field(400, ge=0, exclude=True)


class LlmOptions(TrainingOptions):
    """The table `[detectors.llm]`. The debate reads its evidence settings too.

    Attributes:
        evidence: A file of fact-checks.
        evidence_count: The number of fact-checks in a prompt.
    """

    evidence: Path | None = Field(None, exclude=True)
    evidence_count: int = Field(DEFAULT_EVIDENCE_COUNT, ge=1, le=50, exclude=True)


class DebateOptions(TrainingOptions):
    """The table `[detectors.debate]`. Its samples are smaller, since an item takes nine calls."""

    learn: int = Field(50, ge=0, exclude=True)
    validate_on: int = Field(200, ge=0, exclude=True)
