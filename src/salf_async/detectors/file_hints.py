"""Hints for a user who passed a file where a detector is expected."""

import shlex
from pathlib import Path

_PICKLE_SUFFIXES = (".joblib", ".pkl", ".pickle", ".sav")


def suggest_detector_spec(file: Path, object_name: str = "") -> str:
    """Return the sentences of an error message that show how to use `file` as a detector.

    `object_name` is what the user wrote after a colon, if anything.
    """
    suffix = file.suffix.lower()
    if suffix == ".py":
        spec = shlex.quote(f"python:{file}:{object_name or 'OBJECT'}")
        return f"To use a function or model that it defines, pass {spec}"
    if suffix == ".toml":
        return f"For the endpoint that it describes, pass {shlex.quote(f'http:{file}')}"
    if suffix in _PICKLE_SUFFIXES:
        return (
            "salf does not unpickle files, because that can run any code. If you trust this one, "
            "write my_detector.py with the lines\n"
            f"  import joblib\n  model = joblib.load({str(file)!r})\n"
            "and pass python:my_detector.py:model"
        )
    hint = (
        "To use a model file, load it in my_detector.py, define score(texts) there to return "
        "P(fake) for each text, and pass python:my_detector.py:score"
    )
    if file.with_name("detector.json").is_file():
        return f"{hint}\nFor the saved detector that contains it, pass {file.parent}"
    if file.with_name("config.json").is_file():
        return f"{hint}\nFor a Hugging Face model, pass hf:{file.parent}"
    return hint
