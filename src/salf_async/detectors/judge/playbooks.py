"""Playbooks, the instructions that an LLM detector has learned, and their files."""

import re
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from salf_async.errors import InputError
from salf_async.storage.atomic_files import write_atomically

ACCEPTED_PLAYBOOK_FILE = "playbook.md"
REJECTED_PLAYBOOK_FILE = "playbook-rejected.md"
_HEADER_COMMENT = re.compile(r"\A<!--.*?-->")


class PlaybookAudience(StrEnum):
    """The participants whose prompts include a playbook. The values are stored in its file."""

    JUDGE = "the judge alone"
    TEAM = 'the "fake" team alone'
    BOTH = 'the "fake" team and the judge'


class Playbook(NamedTuple):
    """Learned instructions, and the participants who receive them."""

    text: str
    audience: PlaybookAudience = PlaybookAudience.BOTH

    def get_text_for(self, reader: PlaybookAudience) -> str:
        """Return the text if the audience includes `reader`; otherwise an empty string."""
        return self.text if self.audience in (reader, PlaybookAudience.BOTH) else ""


def write_playbook(path: Path, playbook: Playbook, run_id: str) -> None:
    """Create `path`, unless it exists, with `playbook` under a header that names `run_id`."""
    if path.exists():  # the user may have edited it before repeating a finished run
        return
    header = f"<!-- synthetic: a model wrote this in run {run_id}, for {playbook.audience} -->"
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(f"{header}\n{playbook.text}\n", "utf-8")


def read_playbook(runs_dir: Path, source: str) -> Playbook:
    """Read a playbook. Without a header that names an audience, the audience is `BOTH`.

    Args:
        runs_dir: The directory in which a run id is looked up.
        source: A run id, a run directory or a text file.

    Raises:
        InputError: `source` has no playbook, or its file is not UTF-8.
    """
    candidate_paths = (
        runs_dir / source / ACCEPTED_PLAYBOOK_FILE,
        Path(source, ACCEPTED_PLAYBOOK_FILE),
        Path(source),
    )
    if (path := next(filter(Path.is_file, candidate_paths), None)) is None:
        raise InputError(
            f"The playbook source '{source}' is neither a text file nor a run with "
            f"{ACCEPTED_PLAYBOOK_FILE}. Use `debate` without an argument, or see the run's report "
            "for why no playbook was accepted."
        )
    try:
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"The playbook {path} is not UTF-8 text. Save it as UTF-8.") from None
    header = "".join(_HEADER_COMMENT.findall(content))
    audience = next((name for name in PlaybookAudience if name in header), PlaybookAudience.BOTH)
    return Playbook(content.removeprefix(header).strip(), audience)
